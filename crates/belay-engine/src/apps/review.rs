//! Makes the plan of an app's record read as the plan of its stacks.

use std::collections::HashMap;

use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Difference, differences};
use belay_core::model::{AppName, Lifecycle, MEMBER_TYPE};

use super::address::{APP_TAGS, PLACE};
use crate::context::{EngineContext, MemberPlan, Progress, Result, RunControl, locate};
use crate::planning::Plan;

/// Any plan may be passed: that of a stack stays as it is.
pub(crate) fn finish_plan(cx: &EngineContext, plan: &mut Plan, control: &RunControl) -> Result<()> {
    let (Some(name), Some(desired)) = (AppName::parse(&plan.stack), plan.desired().cloned()) else {
        return Ok(());
    };
    let lasts = name.lasts();
    for resource in &desired.bound_template.resources {
        let member = plan.children.get_mut(&resource.logical_id).and_then(|child| child.member.take());
        plan.members.extend(member.map(|member| MemberPlan { needs: resource.depends_on.clone(), ..member }));
    }
    plan.members
        .iter()
        .flat_map(|member| &member.warnings)
        .for_each(|warning| control.tell(Progress::Warning(warning)));
    let members: HashMap<_, _> = plan.members.iter().map(|member| (member.key.as_str(), member)).collect();
    plan.summary.changes.retain(|change| {
        lasts || members.get(change.logical_id.as_str()).is_none_or(|member| !member.is_idle)
    });
    for change in plan.summary.changes.iter_mut().filter(|change| change.type_name == MEMBER_TYPE) {
        let is_joining = change.kind == ChangeKind::Import;
        change.properties.retain(|property| {
            let top = property.difference.path.first().map_or("", String::as_str);
            ["Name", "Source", "Parameters", "Tags", APP_TAGS, "Region", "RoleArn"].contains(&top)
                && !is_joining
                && lasts
                || (top == PLACE && property.forces_replacement)
        });
        if is_joining {
            change.kind = ChangeKind::Update;
            change.notes.remove(0);
            change.notes.extend(
                lasts.then(|| "it joins the app; a rollback leaves it as it was, on its own".to_owned()),
            );
        }
        change
            .notes
            .extend(members.get(change.logical_id.as_str()).into_iter().flat_map(|member| notes(member)));
    }
    plan.is_idle |= !lasts && plan.creates && plan.serial() == 0 && plan.summary.changes.is_empty();
    suggest_moves(cx, &members, &mut plan.summary.changes)
}

fn notes(member: &MemberPlan) -> Vec<String> {
    let kept = member
        .kept_parameters
        .iter()
        .map(|(name, value)| format!("it keeps the parameter {name}: {value:?}"));
    let protection = member
        .protection
        .map(|is_on| format!("termination protection is turned {}", if is_on { "on" } else { "off" }));
    kept.chain(protection)
        .chain(member.stack_policy.iter().map(|policy| format!("its stack policy becomes {policy}")))
        .collect()
}

/// What tells a resource from others of its type. Tags do not, since each stack adds its own.
fn likeness<'a>(type_name: &str, properties: impl Iterator<Item = &'a Difference>) -> String {
    let own = properties.filter(|property| !property.path.first().is_some_and(|top| top.ends_with("Tags")));
    own.fold(type_name.to_owned(), |text, property| {
        format!("{text} {:?}={}", property.path, property.new.expose())
    })
}

/// Tells of each resource that is deleted while one just like it is created, in any stack of the app.
fn suggest_moves(
    cx: &EngineContext,
    members: &HashMap<&str, &MemberPlan>,
    stacks: &mut [Change],
) -> Result<()> {
    let mut twins: HashMap<_, Vec<_>> = HashMap::new();
    for (stack, part) in stacks.iter().flat_map(|stack| stack.parts.iter().map(move |part| (stack, part))) {
        if part.kind == ChangeKind::Create && part.parts.is_empty() {
            let key = likeness(&part.type_name, part.properties.iter().map(|property| &property.difference));
            let place = members.get(stack.logical_id.as_str()).and_then(|member| member.place.as_ref());
            twins
                .entry((place.map(ToString::to_string), key))
                .or_default()
                .push(format!("{}.{}", stack.logical_id, part.logical_id));
        }
    }
    let is_removal = |part: &Change| matches!(part.kind, ChangeKind::Delete | ChangeKind::Retain);
    for stack in stacks.iter_mut().filter(|stack| stack.parts.iter().any(is_removal)) {
        let Some(record) = locate::by_id(cx, &stack.physical_id.to_string())? else { continue };
        let objects = cx.store(|store, _| store.contents(&record.key))?.1;
        let bound: HashMap<_, _> = objects
            .iter()
            .filter(|it| it.lifecycle == Lifecycle::Bound)
            .map(|it| (it.logical_id(), it))
            .collect();
        for part in stack.parts.iter_mut().filter(|part| is_removal(part)) {
            let Some(object) = bound.get(part.logical_id.as_str()) else { continue };
            let properties = differences(&Value::Map(Default::default()), &object.declared_inputs());
            let place = record.stack.place.as_ref().map(ToString::to_string);
            let Some(new) =
                twins.get_mut(&(place, likeness(&part.type_name, properties.iter()))).and_then(Vec::pop)
            else {
                continue;
            };
            let old = format!("{}.{}", stack.logical_id, part.logical_id);
            part.notes
                .push(format!("`{new}` is just like it; if it only moves there, pass `--move {old}={new}`"));
        }
    }
    Ok(())
}
