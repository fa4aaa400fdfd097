//! The snapshot that must exist before a database or volume is deleted.
//!
//! The snapshot's name follows from the call's token. So a call that is run again finds the snapshot that it
//! began, and a later delete never relies on an old one.

use std::time::Duration;

use belay_core::ids::{ObjectId, Token};
use belay_core::provider::{NameSeed, Note};

use super::quirks::{self, ByType};
use crate::base::{Api, AwsFailure, AwsSession, QueryClient, Result};

const READY_WITHIN: Duration = Duration::from_secs(24 * 3600);
const IDLE_WITHIN: Duration = Duration::from_secs(3600);
/// EC2 chooses a snapshot's id, so the name is a tag.
const NAME_TAG: &str = "belay:snapshot";

#[derive(Clone, Copy)]
enum SnapshotSource {
    /// RDS's words for the snapshot and for the resource.
    Database(&'static str, &'static str),
    Volume,
}

const SOURCES: ByType<SnapshotSource> = &[
    ("EC2::Volume", SnapshotSource::Volume),
    ("RDS::DBCluster", SnapshotSource::Database("DBClusterSnapshot", "DBCluster")),
    ("RDS::DBInstance", SnapshotSource::Database("DBSnapshot", "DBInstance")),
];

pub fn is_possible(type_name: &str) -> bool {
    quirks::of(SOURCES, type_name).is_some()
}

/// Returns once the snapshot can be restored from.
pub async fn take(s: &AwsSession<'_, QueryClient>, type_name: &str, token: &Token) -> Result<()> {
    let resource = s.subject.observed.as_ref().and_then(|observed| observed.physical_id.expose_text());
    let (Some(source), Some(resource)) = (quirks::of(SOURCES, type_name), resource) else {
        return Err(AwsFailure::permanent(format!("belay cannot take a snapshot of this {type_name}")));
    };
    if matches!(source, SnapshotSource::Database(_, "DBInstance"))
        && s.subject.inputs.get("DBClusterIdentifier").is_some()
    {
        s.cx.note(Note::Message(
            "its data is its cluster's and stays there, so it has no snapshot of its own".into(),
        ));
        return Ok(());
    }
    let name = name(s, token);
    if source.find(s, &name).await?.is_none() {
        source.begin(s, &resource, &name).await?;
    }
    let mut poll = s.poll(READY_WITHIN, "its snapshot");
    let mut rereads = s.rereads();
    loop {
        match source.find(s, &name).await? {
            Some((id, status)) if matches!(status.as_str(), "available" | "completed") => {
                s.cx.note(Note::Message(format!("its data is kept in the snapshot `{id}`")));
                return Ok(());
            }
            Some((_, status)) if matches!(status.as_str(), "creating" | "pending" | "copying") => {
                poll.pause().await?
            }
            None if rereads.again().await? => {}
            found => {
                let status = found.map_or("missing".to_owned(), |(_, status)| status);
                let message =
                    format!("its snapshot `{name}` is in the state `{status}`, so it was not deleted");
                return Err(AwsFailure::permanent(message));
            }
        }
    }
}

fn name(s: &AwsSession<'_, QueryClient>, token: &Token) -> String {
    let marks = &s.subject.marks;
    let seed = NameSeed {
        stack: &marks.stack,
        logical_id: &marks.logical_id,
        object: &ObjectId::new(token.as_str()),
    };
    let name = format!("final-{}", seed.standard(57).to_lowercase());
    Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())).join("-")
}

impl SnapshotSource {
    /// The snapshot's id and status.
    async fn find(self, s: &AwsSession<'_, QueryClient>, name: &str) -> Result<Option<(String, String)>> {
        match self {
            SnapshotSource::Database(snapshot, _) => {
                let (action, key) = (format!("Describe{snapshot}s"), format!("{snapshot}Identifier"));
                let missing = [format!("{snapshot}NotFound"), format!("{snapshot}NotFoundFault")];
                let parameters = [(key.as_str(), name)];
                let request = s.read(|| s.client.send(Api::RDS, &action, &parameters));
                let answer = request.unless(&[&missing[0], &missing[1]]).await?;
                let status = answer.as_ref().and_then(|answer| answer.find(snapshot)?.text_of("Status"));
                Ok(status.map(|status| (name.to_owned(), status.to_owned())))
            }
            SnapshotSource::Volume => {
                let filter = format!("tag:{NAME_TAG}");
                let parameters =
                    [("Owner.1", "self"), ("Filter.1.Name", &filter), ("Filter.1.Value.1", name)];
                let answer = s.read(|| s.client.send(Api::EC2, "DescribeSnapshots", &parameters)).await?;
                let found = answer.list("snapshotSet").first();
                Ok(found.and_then(|it| {
                    Some((it.text_of("snapshotId")?.to_owned(), it.text_of("status")?.to_owned()))
                }))
            }
        }
    }

    async fn begin(self, s: &AwsSession<'_, QueryClient>, resource: &str, name: &str) -> Result<()> {
        match self {
            SnapshotSource::Database(snapshot, database) => {
                let keys = [snapshot, database].map(|word| format!("{word}Identifier"));
                let (action, parameters) =
                    (format!("Create{snapshot}"), [(&*keys[0], name), (&*keys[1], resource)]);
                let begun = [format!("{snapshot}AlreadyExists"), format!("{snapshot}AlreadyExistsFault")];
                let is_busy = |failure: &AwsFailure| {
                    failure.is(&["InvalidDBClusterStateFault", "InvalidDBInstanceState"])
                        && !failure.mentions(&["stopped", "failed", "incompatible"])
                };
                let request = s.write(|| s.client.send(Api::RDS, &action, &parameters));
                let request = request.retry_while(is_busy, IDLE_WITHIN, "it to be available for a snapshot");
                request.unless(&[&begun[0], &begun[1]]).await?;
            }
            SnapshotSource::Volume => {
                let parameters = [
                    ("VolumeId", resource),
                    ("Description", name),
                    ("TagSpecification.1.ResourceType", "snapshot"),
                    ("TagSpecification.1.Tag.1.Key", NAME_TAG),
                    ("TagSpecification.1.Tag.1.Value", name),
                ];
                s.write(|| s.client.send(Api::EC2, "CreateSnapshot", &parameters)).await?;
            }
        }
        Ok(())
    }
}
