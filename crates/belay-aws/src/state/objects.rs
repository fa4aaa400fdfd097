//! A store's objects in S3.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use aws_config::Region;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use belay_core::ids::Timestamp;
use belay_core::provider::Fault;
use belay_core::state_services::{BucketRead, PutCondition, StateBucket};
use futures_util::future::try_join_all;

use super::runtime::{connect, wait_for};
use super::url::BucketUrl;
use crate::base::{AwsFailure, Connection, Result, Settings};

/// A write that hangs is sent again, well before a lease runs out.
const PATIENCE: Duration = Duration::from_secs(4);
const LARGEST_LAG_MILLIS: i64 = 6000;
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;

#[derive(Clone)]
pub struct S3State {
    pub(super) url: Arc<BucketUrl>,
    name: Arc<str>,
    /// The custom endpoint, if there is one.
    pub endpoint: Option<String>,
    pub partition: String,
    pub(super) connection: Arc<Connection>,
    client: Arc<Mutex<Client>>,
    heard: Heard,
}

/// What the service's answers have said, besides their content.
#[derive(Clone, Debug, Default)]
struct Heard(Arc<Mutex<Headers>>);

#[derive(Debug, Default)]
struct Headers {
    /// A reading of the service's clock, and when it came.
    clock: Option<(i64, Instant)>,
    region: Option<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Headers {
    fn now(&self) -> Option<i64> {
        self.clock.map(|(millis, at)| millis + at.elapsed().as_millis() as i64)
    }
}

impl Intercept for Heard {
    fn name(&self) -> &'static str {
        "belay-store"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        let (headers, mut heard) = (context.response().headers(), lock(&self.0));
        // `Date` is cut to the second, so the latest reading is the best, unless that was plainly wrong.
        let date = headers
            .get("date")
            .and_then(|date| DateTime::from_str(date, Format::HttpDate).ok()?.to_millis().ok());
        let is_better =
            |date: i64| heard.now().is_none_or(|now| !(now - LARGEST_LAG_MILLIS..=now).contains(&date));
        if date.is_some_and(is_better) {
            heard.clock = date.zip(Some(Instant::now()));
        }
        heard.region = headers.get("x-amz-bucket-region").map(String::from).or(heard.region.take());
        Ok(())
    }
}

impl S3State {
    /// Nothing is sent yet.
    pub fn new(url: &BucketUrl, settings: Settings) -> std::result::Result<S3State, Fault> {
        let (url, heard) = (Arc::new(url.clone()), Heard::default());
        wait_for(async move {
            let connection = connect(&settings).await;
            let mut config =
                connection.client::<Client>().await?.config().to_builder().interceptor(heard.clone());
            if let Some(endpoint) = &url.endpoint {
                config = config.endpoint_url(endpoint).force_path_style(true);
            }
            Ok(S3State {
                name: url.to_string().into(),
                endpoint: url.endpoint.clone().or(connection.endpoint("S3").await?),
                partition: connection.region().await?.0,
                client: Arc::new(Mutex::new(Client::from_conf(config.build()))),
                connection,
                url,
                heard,
            })
        })
    }

    pub(super) fn client(&self) -> Client {
        lock(&self.client).clone()
    }

    /// Makes the call, and makes it again in the bucket's region if S3 says that that is another.
    async fn at_home<T, F: Future<Output = Result<T>>>(&self, call: impl Fn(Client) -> F) -> Result<T> {
        let client = self.client();
        let answer = call(client.clone()).await;
        let home = lock(&self.heard.0).region.clone().map(Region::new);
        match answer {
            Err(failure)
                if matches!(failure.status(), Some(301 | 307 | 400))
                    && home.is_some()
                    && home.as_ref() != client.config().region() =>
            {
                *lock(&self.client) = Client::from_conf(client.config().to_builder().region(home).build());
                call(self.client()).await
            }
            answer => answer,
        }
    }

    async fn fetch(&self, key: &str, known: Option<&str>) -> Result<BucketRead> {
        let BucketUrl { bucket, prefix, owner, .. } = &*self.url;
        let attempt = |s3: Client| async move {
            let request = s3.get_object().bucket(bucket).key(format!("{prefix}{key}"));
            let request =
                request.set_expected_bucket_owner(owner.clone()).set_if_none_match(known.map(String::from));
            let found = in_time("GetObject", 0, request.send()).await?;
            let body =
                found.body.collect().await.map_err(|error| AwsFailure::broken_off("GetObject", &error))?;
            Ok(BucketRead::Found { body: body.to_vec(), etag: found.e_tag.unwrap_or_default() })
        };
        match briefly(|| self.at_home(attempt)).await {
            Err(failure) if failure.status() == Some(304) => Ok(BucketRead::Unchanged),
            Err(failure) if failure.is(&["NoSuchKey"]) => Ok(BucketRead::Missing),
            answer => answer,
        }
    }

    /// `prefix` is the whole of it, and so are the keys.
    pub(super) async fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let attempt = |s3: Client| async move {
            let request = s3.list_objects_v2().bucket(&self.url.bucket).prefix(prefix);
            in_time("ListObjectsV2", 0, request.set_expected_bucket_owner(self.url.owner.clone()).send())
                .await
        };
        let listed = briefly(|| self.at_home(attempt)).await?;
        Ok(listed.contents.into_iter().flatten().filter_map(|object| object.key).collect())
    }

    pub(super) fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(S3State) -> F,
    ) -> std::result::Result<T, Fault> {
        let work = work(self.clone());
        wait_for(async move {
            work.await.map_err(|failure| match failure.is(&["NoSuchBucket"]) {
                true => Fault::permanent("there is no such bucket")
                    .with_detail("check `--state` and BELAY_STATE; `belay store init` makes a store"),

                false => failure.into(),
            })
        })
    }
}

/// The engine waits out a store that is away, and must know that it is. So a call is not retried for long here.
async fn briefly<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
    loop {
        match call().await {
            Err(failure) if failure.may_pass() && began.elapsed() < PATIENCE / 2 => {
                tokio::time::sleep(pause).await
            }
            answer => return answer,
        }
        pause *= 2;
    }
}

async fn in_time<T, E: Into<AwsFailure>>(
    action: &str,
    bytes: usize,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    let limit = PATIENCE + Duration::from_secs(bytes as u64 / SLOWEST_BYTES_A_SECOND);
    let answer =
        tokio::time::timeout(limit, call).await.map_err(|late| AwsFailure::broken_off(action, &late))?;
    answer.map_err(Into::into)
}

fn owned(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|key| (*key).to_owned()).collect()
}

impl StateBucket for S3State {
    fn name(&self) -> &str {
        &self.name
    }

    fn get(&self, key: &str, known: Option<&str>) -> std::result::Result<BucketRead, Fault> {
        let (key, known) = (key.to_owned(), known.map(String::from));
        self.run(|state| async move { state.fetch(&key, known.as_deref()).await })
    }

    fn get_all(&self, keys: &[&str]) -> std::result::Result<Vec<BucketRead>, Fault> {
        let keys = owned(keys);
        self.run(|state| async move {
            try_join_all(Vec::from_iter(keys.iter().map(|key| state.fetch(key, None)))).await
        })
    }

    fn put(
        &self,
        key: &str,
        body: &[u8],
        condition: PutCondition<'_>,
    ) -> std::result::Result<Option<String>, Fault> {
        let (key, body) = (format!("{}{key}", self.url.prefix), body.to_vec());
        let (absent, etag) = match condition {
            PutCondition::Absent => (Some("*".to_owned()), None),
            PutCondition::Matches(etag) => (None, Some(etag.to_owned())),
        };
        self.run(|state| async move {
            let attempt = |s3: Client| {
                let request = s3.put_object().bucket(&state.url.bucket).key(&key).body(body.clone().into());
                let request = request.set_if_none_match(absent.clone()).set_if_match(etag.clone());
                in_time(
                    "PutObject",
                    body.len(),
                    request.set_expected_bucket_owner(state.url.owner.clone()).send(),
                )
            };
            match state.at_home(attempt).await {
                Ok(answer) => Ok(Some(answer.e_tag.unwrap_or_default())),
                Err(failure) if failure.status() == Some(412) || failure.is(&["NoSuchKey"]) => Ok(None),
                // S3 asks for these to be sent again.
                Err(failure) if failure.status() == Some(409) || failure.is(&["RequestTimeout"]) => {
                    Err(Fault::transient(Fault::from(failure).message).into())
                }
                Err(failure) => Err(failure),
            }
        })
    }

    fn list(&self, folder: &str) -> std::result::Result<Vec<String>, Fault> {
        let (whole, prefix) = (format!("{}{folder}", self.url.prefix), &self.url.prefix);
        let keys = self.run(|state| async move { state.keys(&whole).await })?;
        Ok(keys.iter().filter_map(|key| key.strip_prefix(prefix).map(String::from)).collect())
    }

    fn delete_all(&self, keys: &[&str]) -> std::result::Result<(), Fault> {
        let keys = owned(keys);
        self.run(|state| async move {
            let (BucketUrl { bucket, prefix, owner, .. }, s3) = (&*state.url, state.client());
            let delete = |key: &String| {
                let request = s3.delete_object().bucket(bucket).key(format!("{prefix}{key}"));
                let request = request.set_expected_bucket_owner(owner.clone());
                briefly(move || in_time("DeleteObject", 0, request.clone().send()))
            };
            for some in keys.chunks(32) {
                try_join_all(Vec::from_iter(some.iter().map(delete))).await?;
            }
            Ok(())
        })
    }

    fn now(&self) -> Timestamp {
        let own = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Timestamp(lock(&self.heard.0).now().unwrap_or_else(own))
    }

    fn pause(&self, length: Duration) {
        std::thread::sleep(length);
    }

    fn random(&self) -> u64 {
        // Its keys come from the system, where a generator that is seeded by the clock could repeat on two runners.
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), Instant::now())
    }
}
