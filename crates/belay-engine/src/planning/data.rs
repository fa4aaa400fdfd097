//! Looks into the resources that a plan would delete, and lists the losses that need consent.

use belay_core::change::{Change, Grade};
use belay_core::data_loss::DataLoss;
use belay_core::ids::Place;
use belay_core::provider::Subject;

use crate::context::{EngineContext, ReadOnlyContext, RunControl, in_parallel};

/// Clears the risk of each change whose resource is seen to be empty. Only those at `place` can be seen.
pub(super) async fn clear_empty(
    cx: &EngineContext,
    changes: &mut [Change],
    place: Option<&Place>,
    control: &RunControl,
) {
    let mut holders = Vec::new();
    visit(changes, &mut |change| holders.extend(change.risk.iter().filter_map(|risk| risk.holder.clone())));
    let is_empty = |(type_name, subject): (String, Subject)| async move {
        let Some(provider) = cx.catalog.provider(&type_name).filter(|_| subject.place.as_ref() == place)
        else {
            return false;
        };
        // A resource that cannot be looked into counts as full.
        provider.is_empty(&subject, &ReadOnlyContext::new(cx)).await == Ok(Some(true))
    };
    let mut answers =
        in_parallel(holders.into_iter().map(is_empty).collect(), control.parallel).await.into_iter();
    visit(changes, &mut |change| {
        if change.risk.as_mut().and_then(|risk| risk.holder.take()).and_then(|_| answers.next()) == Some(true)
        {
            (change.risk, change.deletes_data) = (None, false);
            change.notes.push("it is empty now, and is looked at again when its turn comes".into());
        }
    });
}

fn visit(changes: &mut [Change], each: &mut dyn FnMut(&mut Change)) {
    for change in changes {
        each(change);
        visit(&mut change.parts, each);
    }
}

/// Grades the changes that are still at risk, and those that they are in. `prefix` leads to `changes`.
pub(super) fn grade_losses(changes: &mut [Change], prefix: &str) -> Vec<DataLoss> {
    let mut losses = Vec::new();
    for change in changes {
        let path = format!("{prefix}{}", change.logical_id);
        losses.extend(change.risk.iter().filter_map(|risk| risk.loss(&path)));
        losses.extend(grade_losses(&mut change.parts, &format!("{path}/")));
        change.deletes_data |= change.risk.is_some() || change.parts.iter().any(|part| part.deletes_data);
        if change.deletes_data {
            change.grade = Grade::LosesData;
        }
    }
    losses
}
