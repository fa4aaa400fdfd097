//! `--each`: a series of deployments of the app, each of which changes one stack.

use belay_core::converge::PlanDiagnostic;
use belay_core::model::{AppState, MemberSettings};
use belay_template::{BoundOutput, Expr, Resource};

use super::members::FoundMember;
use crate::context::AppDraft;

/// Leaves every stack as it is but the one whose turn it is. The last one's turn is the whole app's.
pub(super) fn narrow(
    draft: &mut AppDraft<'_>,
    app: &mut AppState,
    members: &[FoundMember],
) -> Option<PlanDiagnostic> {
    let turn = app.only?;
    if members.iter().any(|member| !member.settings.arrivals.is_empty()) {
        let message = "a resource cannot move between stacks that commit one by one";
        return Some(PlanDiagnostic::error(&[], message, Some("leave out `--each`".into())));
    }
    // An importer would have the old value until its own turn, by when that may be deleted.
    app.peers.clear();
    let template = &mut draft.desired.bound_template;
    if turn + 1 >= template.resources.len() {
        app.only = None;
        return None;
    }
    template.resources.truncate(turn + 1);
    let (live, taken) = (template.resources[turn].logical_id.clone(), template.resources.clone());
    draft.joins.retain(|object| object.logical_id() == live);
    let name_of = |key: &str| {
        members.iter().find(|member| member.key == key).map(|member| (&member.name, &member.place))
    };
    let revision = draft.revision.cloned().unwrap_or_default();
    let is_taken = |old: &&Resource| {
        taken
            .iter()
            .any(|it| it.logical_id == old.logical_id || name_of(&it.logical_id) == name_of(&old.logical_id))
    };
    template
        .resources
        .extend(revision.desired.bound_template.resources.iter().filter(|old| !is_taken(old)).cloned());
    let keys = Vec::from_iter(template.resources.iter().map(|it| it.logical_id.clone()));
    for resource in template.resources.iter_mut().filter(|it| it.logical_id != live) {
        let key = &resource.logical_id;
        let Some(object) = draft.objects.iter().find(|it| it.is_in_use() && it.logical_id() == key) else {
            continue;
        };
        resource.properties = Expr::Value(object.spec.inputs.clone());
        resource.depends_on.retain(|key| keys.contains(key));
        let earlier =
            revision.desired.app.as_ref().and_then(|app| app.stacks.get(key)).cloned().unwrap_or_default();
        app.stacks.insert(key.clone(), MemberSettings { is_frozen: true, ..earlier });
        draft
            .desired
            .members
            .insert(key.clone(), revision.desired.members.get(key).cloned().unwrap_or_default());
    }
    let constant = |(name, output): (&String, &belay_core::model::Output)| BoundOutput {
        name: name.clone(),
        value: Expr::Value(output.value.clone()),
        description: output.description.clone(),
        export_name: Some(Expr::Value(output.export_name.clone())).filter(|_| !output.export_name.is_null()),
    };
    template.outputs = draft.stack.outputs.iter().map(constant).collect();
    (template.verify, draft.policy.verification) = Default::default();
    None
}
