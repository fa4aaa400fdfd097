//! Deletes all that a bucket holds, for `--empty-buckets`.

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use belay_core::provider::Note;

use crate::base::{AwsFailure, AwsSession, Result};

/// With the versions and the delete markers. No lock on an object is bypassed.
pub(crate) async fn empty(s: &AwsSession<'_, Client>, bucket: &str) -> Result<()> {
    let mut count = 0;
    loop {
        let listing = s.read(|| s.client.list_object_versions().bucket(bucket).send()).await?;
        let versions = listing.versions().iter().map(|it| (&it.key, &it.version_id));
        let all = versions.chain(listing.delete_markers().iter().map(|it| (&it.key, &it.version_id)));
        let all = all.map(|(key, version)| {
            ObjectIdentifier::builder().set_key(key.clone()).set_version_id(version.clone()).build()
        });
        let all = all.collect::<std::result::Result<Vec<_>, _>>()?;
        if all.is_empty() {
            break;
        }
        for some in all.chunks(1000) {
            let delete = Delete::builder().set_objects(Some(some.to_vec())).quiet(true).build()?;
            let request = s.client.delete_objects().bucket(bucket).delete(delete);
            if let Some(error) = s.write(|| request.clone().send()).await?.errors().first() {
                let (key, why) =
                    (error.key().unwrap_or_default(), error.message().or(error.code()).unwrap_or_default());
                return Err(AwsFailure::permanent(format!("the object `{key}` cannot be deleted: {why}")));
            }
        }
        count += all.len();
    }
    if count > 0 {
        s.cx.note(Note::Message(format!("emptied it; objects and versions deleted: {count}")));
    }
    Ok(())
}
