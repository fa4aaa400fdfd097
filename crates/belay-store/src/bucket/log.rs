//! Reading the bucket's log, adding to it, and keeping it short.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use belay_core::provider::Fault;
use belay_core::state_services::{BucketRead, PutCondition, StateBucket};

use super::head::{Blob, HEAD, Head, LOG, blob_key, checksum};
use super::mirror::Written;
use super::proof::{Landing, PROBE, back_off, prove_conditions, put};
use super::witness::{IF_INTENDED, Sighting};
use crate::error::{Error, Result};

const MOST_LOSSES: u32 = 400;
const LONGEST_BACKOFF: Duration = Duration::from_millis(600);
/// After this many commits with no gap, a writer leaves one. A rival needs a read and a write to get in.
const LONGEST_RUN: u32 = 32;

/// Others renew their leases well within the rest of the time.
const LONGEST_TURN_MILLIS: i64 = 8000;
const TURN_LOOK_MILLIS: i64 = 200;
/// Each loss of a whole store costs an upload.
const MOST_WHOLE_LOSSES: u32 = 6;

#[derive(Clone)]
pub struct BucketOptions {
    /// The file in which this host notes what it has seen of the store.
    pub witness: Option<PathBuf>,
    /// How long a read may go by what was last heard from the bucket. A write is always checked.
    pub freshness: Duration,
    /// How much of the latest commits `head` holds, and how many segments call for a snapshot.
    pub inline_bytes: usize,
    pub segments: usize,
    /// Hears of upkeep that has failed. No transaction fails for that.
    pub warn: fn(&str),
}

impl BucketOptions {
    pub fn new(warn: fn(&str)) -> BucketOptions {
        BucketOptions {
            witness: None,
            freshness: Duration::from_secs(1),
            inline_bytes: 64 << 10,
            segments: 16,
            warn,
        }
    }
}

/// What brings a mirror to the commit `seq`.
pub(super) struct CatchUp {
    pub seq: u64,
    pub snapshot: Option<Vec<u8>>,
    pub changes: Vec<u8>,
}

pub(super) struct Log {
    bucket: Arc<dyn StateBucket>,
    pub options: BucketOptions,
    /// The latest that is known. It has no ETag until it has been read.
    head: Head,
    etag: Option<String>,
    seen: Option<Sighting>,
    /// A write on this head got no answer, and may yet land.
    is_unsettled: bool,
    /// The key of the snapshot that this process is to make, of the head's commit.
    pub duty: Option<String>,
    losses: u32,
    /// The commit by which this process has asked for a turn.
    own_turn: Option<u64>,
    /// How many commits have followed each other closely, and when the last ended.
    run: (u32, i64),
}

impl Log {
    pub fn new(bucket: Arc<dyn StateBucket>, options: BucketOptions) -> Log {
        // Read before the bucket, or another process's later sighting would make the store look old.
        let seen = options.witness.as_deref().map(Sighting::read).transpose().unwrap_or_else(|error| {
            (options.warn)(&format!(
                "cannot tell whether the store is older than this host has seen: {error}"
            ));
            None
        });
        let (head, seen) = (Head::default(), seen.flatten());
        Log {
            bucket,
            options,
            head,
            etag: None,
            seen,
            is_unsettled: false,
            duty: None,
            losses: 0,
            own_turn: None,
            run: (0, 0),
        }
    }

    fn failed(&self, fault: &Fault) -> Error {
        Error::of_bucket(self.bucket.name(), fault)
    }

    /// Makes an empty store unless there is one. Says whether it did.
    pub fn create(&mut self) -> Result<bool> {
        prove_conditions(&*self.bucket)?;
        if self.has_store()? {
            return Ok(false);
        }
        let id = format!("{:016x}", self.bucket.random());
        put(&*self.bucket, HEAD, &Head::new(id.clone()).encode()?, PutCondition::Absent)?;
        self.fetch().map(|_| self.head.id == id)
    }

    /// Fails unless the prefix holds a sound head, or is free for a new store.
    pub fn has_store(&mut self) -> Result<bool> {
        let (name, keys) = (self.bucket.name(), self.bucket.list("").map_err(|fault| self.failed(&fault))?);
        match keys.iter().find(|key| !key.starts_with(PROBE) && !key.is_empty()) {
            None if self.seen.is_none() => Ok(false),
            Some(key) if !key.starts_with(LOG) && !keys.iter().any(|key| key == HEAD) => Err(Error::bucket(
                format!("{name} holds `{key}`, which is not belay's"),
                "give the store a prefix of its own",
            )),
            _ => self.fetch().map(|_| true),
        }
    }

    /// Reads the head, and says whether it has changed.
    pub fn fetch(&mut self) -> Result<bool> {
        if self.is_unsettled {
            // Whether this wins or loses, the earlier write can no longer land.
            let mut next = self.head.next(self.bucket.random());
            next.push(&[]);
            let when = PutCondition::Matches(self.etag.as_deref().unwrap_or_default());
            put(&*self.bucket, HEAD, &next.encode()?, when)?;
            self.is_unsettled = false;
        }
        match self.bucket.get(HEAD, self.etag.as_deref()).map_err(|fault| self.failed(&fault))? {
            BucketRead::Unchanged => Ok(false),
            BucketRead::Missing => Err(self.missing()),
            BucketRead::Found { body, etag } => {
                let head = Head::decode(self.bucket.name(), &body)?;
                self.seen.iter().try_for_each(|seen| seen.check(self.bucket.name(), &head))?;
                let has_changed = self.etag.as_ref() != Some(&etag);
                self.adopt(head, etag);
                Ok(has_changed)
            }
        }
    }

    fn missing(&self) -> Error {
        let name = self.bucket.name();
        let restore = format!("put back the last version of the object `{HEAD}`");
        match (self.bucket.list(LOG).is_ok_and(|blobs| !blobs.is_empty()), &self.seen) {
            (true, _) => {
                Error::bucket(format!("the store at {name} is damaged: its `{HEAD}` is missing"), restore)
            }
            (false, Some(_)) => Error::bucket(
                format!("the store that this host has seen at {name} is missing"),
                format!("put back its objects; {IF_INTENDED}"),
            ),
            (false, None) => Error::bucket(
                format!("there is no store at {name}"),
                "check `--state` and BELAY_STATE; `belay store init` makes a store",
            ),
        }
    }

    fn adopt(&mut self, head: Head, etag: String) {
        let seen = self.seen.insert(Sighting::of(&head));
        if let Some(Err(error)) = self.options.witness.as_deref().map(|path| seen.write(path)) {
            (self.options.warn)(&format!("cannot note what this host has seen of the store: {error}"));
            self.options.witness = None;
        }
        (self.head, self.etag) = (head, Some(etag));
    }

    /// For a mirror that has the commit `applied`.
    pub fn since(&mut self, applied: u64) -> Result<CatchUp> {
        loop {
            match self.download(applied) {
                // The blob may have been collected since the head was read.
                Err(_) if self.fetch()? => {}
                result => return result,
            }
        }
    }

    fn download(&self, applied: u64) -> Result<CatchUp> {
        let Head { snapshot, segments, seq, .. } = &self.head;
        let wanted = Vec::from_iter(snapshot.iter().chain(segments).filter(|blob| blob.through > applied));
        let keys = Vec::from_iter(wanted.iter().map(|blob| blob.key.as_str()));
        let fetched = if keys.is_empty() { Ok(Vec::new()) } else { self.bucket.get_all(&keys) };
        let mut catch_up = CatchUp { seq: *seq, snapshot: None, changes: Vec::new() };
        for (blob, fetched) in wanted.into_iter().zip(fetched.map_err(|fault| self.failed(&fault))?) {
            let problem =
                if fetched == BucketRead::Missing { "is missing" } else { "does not match its checksum" };
            match fetched {
                BucketRead::Found { body, .. } if checksum(&body) == blob.sha256 => {
                    match Some(blob) == snapshot.as_ref() {
                        true => catch_up.snapshot = Some(body),
                        false => catch_up.changes.extend(body),
                    }
                }
                _ => {
                    return Err(Error::bucket(
                        format!("the store at {} is damaged: `{}` {problem}", self.bucket.name(), blob.key),
                        "put back that object's first version",
                    ));
                }
            }
        }
        catch_up.changes.extend(self.head.recent_after(applied)?);
        Ok(catch_up)
    }

    /// Commits on the head that was last read, or fails with [`Error::Overtaken`].
    pub fn append(&mut self, written: &Written) -> Result<()> {
        if !matches!(written, Written::Nothing) {
            self.await_turn()?;
        }
        let (mut next, began) = (self.head.next(self.bucket.random()), self.bucket.now().0);
        let (key, mut duty) = (blob_key(next.seq, self.bucket.random()), None);
        match written {
            // With nothing to write, only a read can tell whether the answer came from the present state.
            Written::Nothing => return self.fetch().and_then(|has_changed| self.count(!has_changed)),
            Written::Whole(snapshot) => {
                next.snapshot = Some(self.upload(key, snapshot, next.seq)?);
                (next.reserved, next.segments, next.recent) = Default::default();
            }
            Written::Rows(changes) => {
                if next.recent.iter().map(String::len).sum::<usize>() > self.options.inline_bytes {
                    next.segments.push(self.upload(key, &self.head.recent_after(0)?, self.head.seq)?);
                    next.recent.clear();
                    // If a snapshot never comes, the duty passes on after as many segments again.
                    if next.segments.len().is_multiple_of(self.options.segments) {
                        duty = Some(blob_key(next.seq, self.bucket.random()));
                        next.reserved.clone_from(&duty);
                    }
                }
                next.push(changes);
            }
        }
        let seq = next.seq;
        let has_won = self.replace_head(next)?;
        if !has_won && matches!(written, Written::Whole(_)) {
            return self.ask_for_turn(self.bucket.now().0 - began).and(Err(Error::Overtaken));
        }
        self.count(has_won)?;
        self.duty = duty.filter(|_| self.head.seq == seq);
        if let Written::Whole(_) = written {
            self.upkeep(|log| log.collect());
        }
        self.give_way(began);
        Ok(())
    }

    fn await_turn(&mut self) -> Result<()> {
        let until = self.head.turn_until.filter(|_| self.own_turn != Some(self.head.seq));
        for _ in 0..LONGEST_TURN_MILLIS / TURN_LOOK_MILLIS {
            if until.is_none_or(|until| until <= self.bucket.now().0) {
                break;
            }
            self.bucket.pause(Duration::from_millis(TURN_LOOK_MILLIS.unsigned_abs()));
            if self.fetch()? {
                return Err(Error::Overtaken);
            }
        }
        Ok(())
    }

    /// Without this, any heartbeat would beat a write whose upload takes `millis`, again and again.
    fn ask_for_turn(&mut self, millis: i64) -> Result<()> {
        self.losses += 1;
        if self.losses > MOST_WHOLE_LOSSES {
            self.losses = 0;
            return Err(Error::Unreachable(format!(
                "{} is too busy for so large a write",
                self.bucket.name()
            )));
        }
        for attempt in 0..MOST_WHOLE_LOSSES {
            self.fetch()?;
            // Two who kept asking at once would keep beating each other.
            match self.await_turn() {
                Err(Error::Overtaken) => continue,
                result => result?,
            }
            let mut next = self.head.next(self.bucket.random());
            next.push(&[]);
            next.turn_until = Some(self.bucket.now().0 + (3 * millis + 2000).min(LONGEST_TURN_MILLIS));
            let seq = next.seq;
            if self.replace_head(next)? {
                self.own_turn = Some(seq);
                break;
            }
            back_off(&*self.bucket, attempt, LONGEST_BACKOFF);
        }
        Ok(())
    }

    fn count(&mut self, has_won: bool) -> Result<()> {
        self.losses = if has_won { 0 } else { self.losses + 1 };
        if has_won {
            return Ok(());
        }
        if self.losses.is_multiple_of(MOST_LOSSES) {
            return Err(Error::Unreachable(format!("{} has too many writers at once", self.bucket.name())));
        }
        // The first loss most often means only that the mirror was old.
        if self.losses > 1 {
            back_off(&*self.bucket, self.losses, LONGEST_BACKOFF);
        }
        Err(Error::Overtaken)
    }

    fn give_way(&mut self, began: i64) {
        let (ended, (count, last)) = (self.bucket.now().0, self.run);
        let gap = (3 * (ended - began)).min(LONGEST_BACKOFF.as_millis() as i64);
        self.run = (if began - last < gap { count + 1 } else { 0 }, ended);
        if self.run.0 >= LONGEST_RUN {
            self.bucket.pause(Duration::from_millis(gap.unsigned_abs()));
            self.run.0 = 0;
        }
    }

    fn upload(&self, key: String, body: &[u8], through: u64) -> Result<Blob> {
        // The key is random, so whatever has it is an earlier attempt of this very write.
        put(&*self.bucket, &key, body, PutCondition::Absent)?;
        Ok(Blob { key, sha256: checksum(body), through })
    }

    /// Says whether `next` has become part of the log.
    fn replace_head(&mut self, next: Head) -> Result<bool> {
        let when = PutCondition::Matches(self.etag.as_deref().unwrap_or_default());
        let landing = put(&*self.bucket, HEAD, &next.encode()?, when);
        self.is_unsettled = matches!(landing, Err(Error::Unreachable(_)));
        match landing? {
            Landing::Landed { etag } => self.adopt(next, etag),
            Landing::Lost => return Ok(false),
            Landing::Unclear => {
                let unclear =
                    |why: String| Error::Unreachable(format!("the answer to a write was lost, and {why}"));
                self.fetch().map_err(|error| unclear(error.to_string()))?;
                let id = self
                    .head
                    .id_of(next.seq)
                    .ok_or_else(|| unclear("the log has moved on too far".into()))?;
                return Ok(Some(id) == next.id_of(next.seq));
            }
        }
        Ok(true)
    }

    pub fn upkeep(&mut self, work: impl FnOnce(&mut Log) -> Result<()>) {
        if let Err(error) = work(self) {
            (self.options.warn)(&format!(
                "the store was not compacted, and a later write will try again: {error}"
            ));
        }
    }

    /// Puts a snapshot of the head's commit in the place of the segments.
    pub fn compact(&mut self, key: String, snapshot: &[u8]) -> Result<()> {
        let blob = self.upload(key, snapshot, self.head.seq)?;
        while self.head.reserved.as_ref() == Some(&blob.key) {
            let mut next = self.head.next(self.bucket.random());
            next.segments.retain(|segment| segment.through > blob.through);
            (next.snapshot, next.reserved) = (Some(blob.clone()), None);
            next.push(&[]);
            let has_won = self.replace_head(next)?;
            match self.count(has_won) {
                Err(Error::Overtaken) => drop(self.fetch()?),
                result => result?,
            }
        }
        self.collect()
    }

    fn collect(&self) -> Result<()> {
        let keys = self.bucket.list(LOG).map_err(|fault| self.failed(&fault))?;
        let garbage = Vec::from_iter(keys.iter().map(String::as_str).filter(|key| self.head.is_garbage(key)));
        self.bucket.delete_all(&garbage).map_err(|fault| self.failed(&fault))
    }
}
