//! Refuses, before any change, the resources that the stack's account and region cannot have.

use std::collections::HashSet;

use belay_core::converge::PlanDiagnostic;
use belay_core::model::{DesiredState, Object};
use belay_core::plan::early_inputs;
use belay_core::{Value, companion};

use crate::context::{EngineContext, RunControl, in_parallel};

pub(super) async fn check_offered(
    cx: &EngineContext,
    desired: &DesiredState,
    objects: &[Object],
    control: &RunControl,
) -> Vec<PlanDiagnostic> {
    let in_use = objects.iter().filter(|object| object.is_in_use());
    let deployed: HashSet<_> = in_use
        .map(|object| (object.logical_id(), &object.type_name, companion::holds(&object.spec.inputs)))
        .collect();
    let resources = desired.bound_template.resources.iter();
    let is_held = |logical_id| desired.companion.resources.contains_key(logical_id);
    let new = resources.filter(|each| {
        !deployed.contains(&(each.logical_id.as_str(), &each.type_name, is_held(&each.logical_id)))
    });
    let is_first = !objects.iter().any(|object| companion::holds(&object.spec.inputs));
    let checks = new.map(|resource| async move {
        let provider = cx.catalog.provider(&resource.type_name).filter(|it| it.traits().scope.is_aws())?;
        // Properties that cannot be used are the planner's to report.
        let mut inputs = early_inputs(resource, &*provider, desired)?;
        if let (Value::Map(inputs), true) = (&mut inputs, is_first)
            && let Some(Value::Map(input)) = inputs.get_mut(companion::INPUT)
        {
            input.insert(companion::IS_FIRST.to_owned(), Value::Bool(true));
        }
        let fault =
            cx.catalog.provider_for(&resource.type_name, &inputs)?.check_offered(&inputs).await.err()?;
        let message = format!("`{}`: {fault}", resource.logical_id);
        Some(PlanDiagnostic::error(&["Resources", &resource.logical_id, "Type"], message, fault.detail))
    });
    in_parallel(checks.collect(), control.parallel).await.into_iter().flatten().collect()
}
