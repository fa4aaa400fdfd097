//! The dialect for an S3 bucket.
//!
//! SQL runs on a private SQLite copy in memory. A commit is one conditional write of the bucket's `head`, which
//! succeeds only if nobody has committed since the copy was brought up to date. If somebody has, the transaction
//! is run again. So transactions are serializable, and no lock can outlive a crash.

mod changes;
mod dialect;
mod head;
mod log;
mod mirror;
mod proof;
mod replica;
mod witness;

pub use dialect::BucketDialect;
pub use log::BucketOptions;
