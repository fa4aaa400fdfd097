//! What belay itself keeps in S3, or reads from it: code, responses, signals and documents.

pub(crate) mod archive;
mod bucket;
pub(crate) mod document;
mod inbox;
mod location;
mod object;
mod own_files;
mod owned_bucket;

pub(crate) use bucket::{CODE, Staging, fill_in, owner_of};
pub(crate) use inbox::{Inbox, InboxMessage};
pub(crate) use location::is_bucket_name;
pub(crate) use owned_bucket::{OwnedBucket, step};
