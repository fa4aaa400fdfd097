//! The services that a store uses, under credentials that may be other than the stacks'.

mod kms;
mod objects;
mod runtime;
mod setup;
mod url;

pub use self::url::BucketUrl;
pub use kms::Kms;
pub use objects::S3State;
pub use setup::BucketSetup;
