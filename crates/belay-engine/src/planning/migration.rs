//! What planning does otherwise for a stack that is taken over from CloudFormation.

use std::collections::HashSet;

use belay_core::companion::HeldResource;
use belay_core::converge::PlanDiagnostic;
use belay_core::ids::Lineage;
use belay_core::model::{DesiredState, Migration, parse_stack_id};
use belay_core::provider::Scope;

use crate::context::{EngineContext, Result, locate};

/// The one that gives the stack the ARN that it has now, so that `AWS::StackId` keeps its value.
pub(super) fn lineage(cx: &EngineContext, migration: &Migration) -> Result<Option<Lineage>> {
    let is_free = locate::by_id(cx, &migration.stack_id)?.is_none();
    Ok(parse_stack_id(&migration.stack_id).filter(|_| is_free).map(|(_, lineage)| Lineage::new(lineage)))
}

/// Each logical id with its physical id, but for the resources that are only records.
pub(super) fn imports<'a>(
    cx: &EngineContext,
    migration: &'a Migration,
    desired: &DesiredState,
) -> Vec<(&'a String, &'a String)> {
    let is_record =
        |name: &str| cx.catalog.provider(name).is_some_and(|rules| rules.traits().scope == Scope::Record);
    let resources = desired.bound_template.resources.iter();
    let records: HashSet<_> =
        resources.filter(|it| is_record(&it.type_name)).map(|it| &it.logical_id).collect();
    migration.resources.iter().filter(|(logical_id, _)| !records.contains(logical_id)).collect()
}

/// A companion would need the very name that the stack is giving up.
pub(super) fn check_routes(desired: &DesiredState) -> Vec<PlanDiagnostic> {
    let issue = |(logical_id, held): (&String, &HeldResource)| {
        let message = format!("`{logical_id}` cannot leave CloudFormation, since {}", held.reason);
        PlanDiagnostic::error(
            &["Resources", logical_id],
            message,
            Some("move it to another stack first".into()),
        )
    };
    desired.companion.resources.iter().map(issue).collect()
}
