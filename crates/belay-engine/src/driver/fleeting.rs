//! Keeps cloud resources out of a store that will be lost: the next job would not know them, and make them again.

use belay_core::change::{Change, ChangeKind};
use belay_core::model::SET_TYPE;

use crate::context::{EngineContext, Error, Result};
use crate::planning::Plan;

/// Terraform's types that make nothing beyond the host, by the start of their names.
const LOCAL_PARTS: [&str; 6] = ["terraform_data", "null_", "local_", "random_", "time_", "tls_"];

/// The refusal of work that would leave cloud resources that no store knows.
pub fn fleeting_store() -> Error {
    Error::refused(
        "`CI` is set and no store is named, so the record of the new cloud resources would be lost with this job",
        "set BELAY_STATE to a PostgreSQL URL, or to a path on a disk that outlasts the job",
    )
}

pub(super) fn check_store_lasts(cx: &EngineContext, plan: &Plan) -> Result<()> {
    // A nested stack's changes were judged in its parent's plan.
    let is_judged = cx.is_store_fleeting && plan.operation.policy.membership.parent.is_none();
    if is_judged && makes_cloud_resources(cx, &plan.summary.changes) { Err(fleeting_store()) } else { Ok(()) }
}

fn makes_cloud_resources(cx: &EngineContext, changes: &[Change]) -> bool {
    use ChangeKind::{Adopt, Create, Import, MayReplace, Replace};
    changes.iter().any(|Change { kind, type_name, parts, .. }| {
        if !parts.is_empty() && type_name != SET_TYPE {
            return makes_cloud_resources(cx, parts);
        }
        let is_local = match cx.catalog.provider(type_name) {
            Some(rules) => type_name.starts_with("Belay::") && !rules.traits().has_parts,
            None => LOCAL_PARTS.iter().any(|start| type_name.starts_with(start)),
        };
        (!is_local && matches!(kind, Create | Replace | MayReplace | Adopt | Import))
            || makes_cloud_resources(cx, parts)
    })
}
