//! What a store needs from AWS: a bucket to live in, and a service that holds its key. Every call blocks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::Timestamp;
use crate::provider::Fault;

/// The objects under one prefix of a bucket. A read retries by itself. A transient fault means that no answer came.
pub trait StateBucket: Send + Sync {
    /// Its URL, for messages.
    fn name(&self) -> &str;
    /// `known` is an ETag that the caller has the content for.
    fn get(&self, key: &str, known: Option<&str>) -> Result<BucketRead, Fault>;
    /// Side by side, and in the order of `keys`.
    fn get_all(&self, keys: &[&str]) -> Result<Vec<BucketRead>, Fault>;
    /// One attempt. Gives the new ETag, or `None` if the condition did not hold. After a transient fault the
    /// write may have landed, or may yet.
    fn put(&self, key: &str, body: &[u8], condition: PutCondition<'_>) -> Result<Option<String>, Fault>;
    /// The first thousand keys under `folder`.
    fn list(&self, folder: &str) -> Result<Vec<String>, Fault>;
    fn delete_all(&self, keys: &[&str]) -> Result<(), Fault>;
    /// The service's clock, as of its last answer and the time that has passed since.
    fn now(&self) -> Timestamp;
    fn pause(&self, length: Duration);
    fn random(&self) -> u64;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BucketRead {
    Missing,
    Unchanged,
    Found { body: Vec<u8>, etag: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutCondition<'a> {
    Absent,
    Matches(&'a str),
}

/// A store's key, encrypted with a KMS key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrappedKey {
    /// The KMS key's ARN.
    pub kms_key: String,
    pub ciphertext: String,
}

pub trait KeyService: Send + Sync {
    /// `kms_key` is an id, an alias or the ARN of either.
    fn wrap(&self, kms_key: &str, key: &[u8]) -> Result<WrappedKey, Fault>;
    fn unwrap(&self, wrapped: &WrappedKey) -> Result<Vec<u8>, Fault>;
}
