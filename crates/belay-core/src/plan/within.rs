//! Holds a fresh plan to the one that was reviewed.

use crate::change::{Change, ChangeKind};
use crate::model::{Deployment, Failure, Inventory};
use crate::review::{Approved, ApprovedAction, Step};

/// A step that is certain to go beyond the review fails the deployment before anything has changed.
/// One that only may is checked when its turn comes. `objects` are those that it was planned from.
pub(super) fn keep_within(
    deployment: &mut Deployment,
    changes: &[Change],
    objects: &Inventory,
    reviewed: &Approved,
) {
    let planned = &deployment.approved;
    let removed: Vec<_> = (objects.iter())
        .filter(|object| {
            object.is_in_use() && object.is_whole() && planned.permits(Step::Delete(&object.review_key()))
        })
        .filter(|object| !reviewed.permits(Step::Delete(&object.review_key())))
        .collect();
    let excess = changes.iter().find_map(|change| {
        let logical_id = change.logical_id.as_str();
        let checked = match change.kind {
            ChangeKind::Create | ChangeKind::Adopt => reviewed.check(Step::Create(logical_id)),
            ChangeKind::Import => reviewed.check(Step::Import(logical_id)),
            ChangeKind::Replace => reviewed.check(Step::Change(logical_id, ApprovedAction::Replace)),
            ChangeKind::Delete => {
                let object = removed.iter().find(|object| object.logical_id() == logical_id)?;
                reviewed.check(Step::Delete(&object.review_key()))
            }
            _ => Ok(()),
        };
        Some(Failure { logical_id: Some(logical_id.to_owned()), fault: checked.err()? })
    });
    deployment.preflight_failure = deployment.preflight_failure.take().or(excess);
    deployment.approved.narrow_to(reviewed);
}
