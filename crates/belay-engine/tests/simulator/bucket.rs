//! A model of S3 whose writes lose their answers, fail, and land long after they were sent.

use std::cell::Cell as Flag;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay_core::ids::{Digest, Timestamp};
use belay_core::provider::Fault;
use belay_core::state_services::{BucketRead, PutCondition, StateBucket};
use belay_store::{Access, BucketDialect, BucketOptions, Cell, Dialect, Error};
use fastrand::Rng;

use crate::process::lock;

thread_local! {
    static IS_WANTED: Flag<bool> = const { Flag::new(false) };
}

/// Every world that `work` makes keeps its store in a bucket.
pub fn in_a_bucket<T>(work: impl FnOnce() -> T) -> T {
    IS_WANTED.set(true);
    let result = work();
    IS_WANTED.set(false);
    result
}

pub struct ModelBucket {
    contents: Mutex<Contents>,
    /// Runs before each call, but for the calls that it makes itself.
    meanwhile: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

struct Contents {
    objects: BTreeMap<String, (Vec<u8>, String)>,
    /// The writes that are still on their way, each with the ETag that it needs, if it needs an object.
    late: Vec<(String, Vec<u8>, Option<String>)>,
    rng: Rng,
    /// Of a hundred writes, how many get no answer.
    mishaps: u8,
    seen: BTreeSet<&'static str>,
}

impl Contents {
    fn write(&mut self, key: &str, body: &[u8], needs: Option<&str>) -> Option<String> {
        if self.objects.get(key).map(|(_, etag)| etag.as_str()) != needs {
            return None;
        }
        // As in S3, the same content has the same ETag.
        let etag = Digest::of(&[&String::from_utf8_lossy(body)]).to_string();
        self.objects.insert(key.to_owned(), (body.to_vec(), etag.clone()));
        Some(etag)
    }

    fn read(&self, key: &str, known: Option<&str>) -> BucketRead {
        match self.objects.get(key) {
            None => BucketRead::Missing,
            Some((_, etag)) if Some(etag.as_str()) == known => BucketRead::Unchanged,
            Some((body, etag)) => BucketRead::Found { body: body.clone(), etag: etag.clone() },
        }
    }
}

impl ModelBucket {
    pub fn if_wanted(rng: &Rng) -> Option<Arc<ModelBucket>> {
        IS_WANTED.get().then(|| ModelBucket::new(rng.clone(), 15))
    }

    fn new(rng: Rng, mishaps: u8) -> Arc<ModelBucket> {
        let (objects, late, seen) = Default::default();
        let contents = Mutex::new(Contents { objects, late, rng, mishaps: 0, seen });
        let bucket = Arc::new(ModelBucket { contents, meanwhile: Mutex::default() });
        bucket.start_anew();
        lock(&bucket.contents).mishaps = mishaps;
        bucket
    }

    pub fn start_anew(self: &Arc<Self>) {
        let mut contents = lock(&self.contents);
        (contents.objects, contents.late) = Default::default();
        drop(contents);
        BucketDialect::create(self.clone(), options()).expect("the model honours both conditions");
    }

    pub fn connect(self: &Arc<Self>) -> BucketDialect {
        BucketDialect::new(self.clone(), options()).expect("SQLite opens")
    }

    /// The contents, once time has passed for others.
    fn arrive(&self) -> std::sync::MutexGuard<'_, Contents> {
        let meanwhile = lock(&self.meanwhile).take();
        if let Some(mut others) = meanwhile {
            others();
            *lock(&self.meanwhile) = Some(others);
        }
        let mut contents = lock(&self.contents);
        while !contents.late.is_empty() && contents.rng.u8(..3) == 0 {
            let count = contents.late.len();
            let position = contents.rng.usize(..count);
            let (key, body, needs) = contents.late.swap_remove(position);
            let has_landed = contents.write(&key, &body, needs.as_deref()).is_some();
            contents.seen.insert(if has_landed { "a late write landed" } else { "a late write lost" });
        }
        contents
    }
}

/// Small limits, so that a short life spills, compacts and collects. No read goes by the real clock.
fn options() -> BucketOptions {
    BucketOptions { freshness: Duration::ZERO, inline_bytes: 2000, segments: 4, ..BucketOptions::new(|_| ()) }
}

impl StateBucket for ModelBucket {
    fn name(&self) -> &str {
        "s3://model"
    }

    fn get(&self, key: &str, known: Option<&str>) -> Result<BucketRead, Fault> {
        Ok(self.arrive().read(key, known))
    }

    fn get_all(&self, keys: &[&str]) -> Result<Vec<BucketRead>, Fault> {
        let mut contents = self.arrive();
        let all = Vec::from_iter(keys.iter().map(|key| contents.read(key, None)));
        contents.seen.extend(all.contains(&BucketRead::Missing).then_some("a reader missed a blob"));
        Ok(all)
    }

    fn put(&self, key: &str, body: &[u8], condition: PutCondition<'_>) -> Result<Option<String>, Fault> {
        let mut contents = self.arrive();
        let needs = if let PutCondition::Matches(etag) = condition { Some(etag) } else { None };
        if contents.rng.u8(..100) >= contents.mishaps {
            return Ok(contents.write(key, body, needs));
        }
        match contents.rng.u8(..3) {
            0 => drop(contents.write(key, body, needs)),
            1 => contents.late.push((key.to_owned(), body.to_vec(), needs.map(String::from))),
            _ => {}
        }
        Err(Fault::transient("no answer came"))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Fault> {
        Ok(self.arrive().objects.keys().filter(|key| key.starts_with(folder)).cloned().collect())
    }

    fn delete_all(&self, keys: &[&str]) -> Result<(), Fault> {
        let mut contents = self.arrive();
        contents.objects.retain(|key, _| !keys.contains(&key.as_str()));
        contents.seen.extend((!keys.is_empty()).then_some("blobs were collected"));
        Ok(())
    }

    fn now(&self) -> Timestamp {
        Timestamp(0)
    }

    fn pause(&self, _length: Duration) {}

    fn random(&self) -> u64 {
        lock(&self.contents).rng.u64(..)
    }
}

/// Runs `work` as the store does: again for as long as another writer comes first.
fn transact<T>(
    db: &mut BucketDialect,
    work: impl Fn(&mut BucketDialect) -> Result<T, Error>,
) -> Result<T, Error> {
    loop {
        db.begin(Access::Write)?;
        let answer = work(db).expect("the statements are sound");
        match db.commit() {
            Err(Error::Overtaken) => {}
            committed => return committed.map(|()| answer),
        }
    }
}

fn tickets(db: &mut BucketDialect) -> Result<Vec<i64>, Error> {
    let mut all = Vec::new();
    db.query("SELECT ticket FROM line ORDER BY place", &[], &mut |row| {
        row.integer(0).map(|it| all.push(it))
    })?;
    Ok(all)
}

/// Puts the next ticket at the end of a table, as often as it takes to be sure. One that is written twice shows.
fn queue_up(db: &mut BucketDialect, count: &Mutex<i64>) {
    let ticket = {
        let mut count = lock(count);
        *count += 1;
        *count
    };
    let filler =
        (0..8).map(|salt| Digest::of(&[&format!("{ticket} {salt}")]).to_string()).collect::<String>();
    let sql = "INSERT INTO line VALUES ((SELECT count(*) FROM line), $1, $2)";
    while let Err(error) = transact(db, |db| db.execute(sql, &[Cell::Integer(ticket), Cell::Text(&filler)])) {
        assert!(matches!(error, Error::Unreachable(_)), "{error}");
        let known = std::iter::repeat_with(|| transact(db, tickets)).find_map(Result::ok);
        if known.is_some_and(|known| known.contains(&ticket)) {
            return;
        }
    }
}

/// One writer is stalled at any of its calls, for as long as it takes two others to write, compact and collect.
pub fn race_writers(seed: u64) -> BTreeSet<&'static str> {
    let (bucket, count) = (ModelBucket::new(Rng::with_seed(seed), 0), Arc::new(Mutex::new(0)));
    let table = "CREATE TABLE line (place BIGINT PRIMARY KEY, ticket BIGINT, filler TEXT)";
    transact(&mut bucket.connect(), |db| db.set_version(1).and_then(|()| db.execute(table, &[])))
        .expect("no fault yet");
    lock(&bucket.contents).mishaps = if seed.is_multiple_of(2) { 30 } else { 70 };

    let (mut others, mut rng, shared) =
        ([bucket.connect(), bucket.connect()], Rng::with_seed(!seed), count.clone());
    *lock(&bucket.meanwhile) = Some(Box::new(move || {
        let turns = match rng.u8(..40) {
            0 => 40,
            1..8 => 1,
            _ => 0,
        };
        (0..turns).for_each(|_| queue_up(&mut others[rng.usize(..2)], &shared));
    }));
    let mut slow = bucket.connect();
    for turn in 0..20 {
        if turn % 4 == 0 {
            slow = bucket.connect();
        }
        queue_up(&mut slow, &count);
    }
    *lock(&bucket.meanwhile) = None;

    let mut written = transact(&mut bucket.connect(), tickets).expect("a fresh runner reads the store");
    written.sort_unstable();
    assert_eq!(written, Vec::from_iter(1..=*lock(&count)), "each ticket is written exactly once");
    lock(&bucket.contents).seen.clone()
}
