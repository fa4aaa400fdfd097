//! Which resources move, within a stack of an app or from one to another.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::converge::{PlanDiagnostic, declared_move};
use belay_core::model::{AppState, Arrival, Lifecycle, Object};

use super::members::FoundMember;
use crate::context::{EngineContext, Result};

/// A stack's place among the members, and a logical id.
type Position = (usize, String);

struct AskedMove {
    from: Position,
    to: Position,
    /// A note in a template may outlive its move, or name what never was. An option may not.
    is_option: bool,
}

/// `options` has the former place of each resource, as `Stack.LogicalId`. `named` is the stack that needs no prefix.
pub(super) fn arrange(
    cx: &EngineContext,
    members: &mut [FoundMember],
    options: BTreeMap<String, String>,
    named: Option<&str>,
    in_force: Option<&AppState>,
) -> Result<Vec<PlanDiagnostic>> {
    let (mut asked, mut issues) = (Vec::new(), Vec::new());
    let default = members.iter().position(|member| Some(member.key.as_str()) == named || members.len() == 1);
    for (new, old) in options {
        let to = position(members, &new, default);
        match to.clone().zip(origin(members, &old, default.or(to.map(|(stack, _)| stack)))) {
            Some((to, from)) => asked.push(AskedMove { from, to, is_option: true }),
            None => {
                let keys = Vec::from_iter(members.iter().map(|member| member.key.as_str())).join("`, `");
                let hint = format!("write each as STACK.LOGICAL_ID; the stacks are `{keys}`");
                issues.push(PlanDiagnostic::error(
                    &[],
                    format!("cannot move `{old}` to `{new}`: that names no stack of this deployment"),
                    Some(hint),
                ));
            }
        }
    }
    for stack in 0..members.len() {
        asked.extend(declared(cx, members, stack, &mut issues)?);
        asked.extend(half_made(cx, members, stack)?);
        asked.extend(in_force.into_iter().flat_map(|app| reversed(members, stack, app)));
    }
    let mut taken = BTreeSet::new();
    for each in asked {
        if !taken.insert(each.to.clone()) {
            continue;
        }
        if let Some(problem) = record(cx, members, &each)? {
            let [old, new] = [&each.from, &each.to]
                .map(|(stack, logical_id)| format!("{}.{logical_id}", members[*stack].key));
            let path = ["Resources", members[each.to.0].key.as_str()];
            let is_begun =
                bound(cx, &members[each.to.0], &each.to.1)?.is_some_and(|it| it.moved_from().is_some());
            let hint = "a failed deployment began that move and was kept; `belay app rollback` takes it back";
            issues.push(PlanDiagnostic::error(
                &path,
                format!("cannot move `{old}` to `{new}`: {problem}"),
                is_begun.then(|| hint.to_owned()),
            ));
        }
    }
    Ok(issues)
}

fn position(members: &[FoundMember], text: &str, default: Option<usize>) -> Option<Position> {
    let Some((stack, logical_id)) = text.split_once('.') else { return Some((default?, text.to_owned())) };
    let by_key = members.iter().position(|member| member.key == stack);
    Some((by_key.or_else(|| members.iter().position(|member| member.name == stack))?, logical_id.to_owned()))
}

/// A stack that is replaced shares its key with its successor, and comes after it.
fn origin(members: &[FoundMember], text: &str, default: Option<usize>) -> Option<Position> {
    let (stack, logical_id) = position(members, text, default)?;
    let replaced = members.iter().rposition(|member| member.key == members[stack].key)?;
    Some((replaced, logical_id))
}

/// The moves to the stack that a kept failure has begun. Each goes on, unless the templates are as they were.
fn half_made(cx: &EngineContext, members: &[FoundMember], stack: usize) -> Result<Vec<AskedMove>> {
    let mut moves = Vec::new();
    let is_unfinished = members[stack].record.as_ref().is_some_and(|record| record.stack.pending.is_some());
    for arrived in if is_unfinished { objects(cx, &members[stack])? } else { Vec::new() } {
        let Some(moved) = arrived.moved_from() else { continue };
        for (source, member) in members.iter().enumerate().filter(|(_, member)| member.name == moved.stack) {
            let Some(original) = objects(cx, member)?.into_iter().find(|it| it.id == moved.object) else {
                continue;
            };
            let (old, new) = (original.logical_id().to_owned(), arrived.logical_id().to_owned());
            if declares(&members[stack], &new) || !declares(member, &old) {
                moves.push(AskedMove { from: (source, old), to: (stack, new), is_option: true });
            }
        }
    }
    Ok(moves)
}

/// The last deployment's moves to the stack, backwards, where the templates are again as they were before it.
fn reversed(members: &[FoundMember], stack: usize, in_force: &AppState) -> Vec<AskedMove> {
    let member = &members[stack];
    let back = |(new, arrival): (&String, &Arrival)| {
        let is_it =
            |it: &FoundMember| it.record.as_ref().is_some_and(|it| it.stack.id(None) == arrival.stack_id);
        let to = (members.iter().position(is_it)?, arrival.logical_id.clone());
        (declares(&members[to.0], &to.1) && !declares(member, new)).then(|| AskedMove {
            from: (stack, new.clone()),
            to,
            is_option: false,
        })
    };
    in_force.stacks.get(&member.key).into_iter().flat_map(|it| &it.arrivals).filter_map(back).collect()
}

/// The moves that the stack's template notes, and the reverse of each that only its revision in force does.
fn declared(
    cx: &EngineContext,
    members: &[FoundMember],
    stack: usize,
    issues: &mut Vec<PlanDiagnostic>,
) -> Result<Vec<AskedMove>> {
    let (member, mut moves) = (&members[stack], Vec::new());
    for resource in member.survey.iter().flat_map(|survey| &survey.desired.bound_template.resources) {
        let Some(old) = declared_move(resource).filter(|old| old.contains('.')) else { continue };
        let to = (stack, resource.logical_id.clone());
        match origin(members, old, None) {
            Some(from) => moves.push(AskedMove { from, to, is_option: false }),
            None if bound(cx, member, &to.1)?.is_none() && is_elsewhere(cx, old)? => {
                let message = format!(
                    "cannot move `{old}` to `{}.{}`: its stack is no part of this deployment",
                    member.key, to.1
                );
                let hint = "deploy both stacks as one app, with `belay app deploy`".to_owned();
                issues.push(PlanDiagnostic::error(&["Resources", &member.key], message, Some(hint)));
            }
            None => {}
        }
    }
    let in_force = member.record.as_ref().and_then(|record| Some((&record.key, record.stack.revision?)));
    let revision =
        in_force.map(|(key, serial)| cx.store(|store, _| store.revision(key, serial))).transpose()?.flatten();
    for resource in revision.iter().flat_map(|revision| &revision.desired.bound_template.resources) {
        let back = declared_move(resource)
            .filter(|old| old.contains('.'))
            .and_then(|old| position(members, old, None));
        let from = (stack, resource.logical_id.clone());
        let back = back.filter(|to| declares(&members[to.0], &to.1) && !declares(member, &from.1));
        moves.extend(back.map(|to| AskedMove { from, to, is_option: false }));
    }
    Ok(moves)
}

/// Whether some stack of the store has the resource `Stack.LogicalId`.
fn is_elsewhere(cx: &EngineContext, text: &str) -> Result<bool> {
    let (stack, logical_id) = text.split_once('.').unwrap_or_default();
    for record in cx.store(|store, host| store.stacks(Some(stack), host))? {
        if cx
            .store(|store, _| store.objects(&record.key))?
            .iter()
            .any(|it| it.is_in_use() && it.logical_id() == logical_id)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn declares(member: &FoundMember, logical_id: &str) -> bool {
    member
        .survey
        .iter()
        .flat_map(|survey| &survey.desired.bound_template.resources)
        .any(|it| it.logical_id == logical_id)
}

/// Those that stand for the member's resources.
fn objects(cx: &EngineContext, member: &FoundMember) -> Result<Vec<Object>> {
    let objects =
        member.record.as_ref().map(|record| cx.store(|store, _| store.objects(&record.key))).transpose()?;
    Ok(objects.into_iter().flatten().filter(|it| it.lifecycle == Lifecycle::Bound).collect())
}

fn bound(cx: &EngineContext, member: &FoundMember, logical_id: &str) -> Result<Option<Object>> {
    Ok(objects(cx, member)?.into_iter().find(|it| it.logical_id() == logical_id))
}

/// Tells both stacks of the move, or says why it cannot be made.
fn record(cx: &EngineContext, members: &mut [FoundMember], asked: &AskedMove) -> Result<Option<String>> {
    let AskedMove { from: (source, old), to: (target, new), is_option } = asked;
    let has_old = bound(cx, &members[*source], old)?.is_some();
    let has_new = bound(cx, &members[*target], new)?.is_some_and(|object| object.moved_from().is_none());
    if source == target {
        members[*target]
            .settings
            .moves
            .extend((*is_option || (has_old && !has_new)).then(|| (new.clone(), old.clone())));
        return Ok(None);
    }
    let (from, to) = (&members[*source], &members[*target]);
    let problem = match &from.record {
        // The move has been made, or there was never anything to move.
        _ if (has_new && !has_old) || (!is_option && (has_new || !has_old)) => return Ok(None),
        Some(_) if has_new => format!("`{}` has a `{new}` already", to.key),
        Some(_) if has_old && from.is_retained => {
            format!("`{}` is retained as it is; move it first, and then take the stack out", from.key)
        }
        Some(_) if has_old && declares(from, old) => {
            format!("the template of `{}` still has `{old}`", from.key)
        }
        Some(_) if has_old && !declares(to, new) => format!("the template of `{}` has no `{new}`", to.key),
        Some(_) if let Some(other) = from.settings.departures.get(old) => {
            format!("it also moves to `{other}`")
        }
        Some(record) if has_old => {
            let arrival = Arrival { stack_id: record.stack.id(None), logical_id: old.clone() };
            let destination = format!("{}.{new}", to.key);
            members[*target].settings.arrivals.insert(new.clone(), arrival);
            members[*source].settings.departures.insert(old.clone(), destination);
            return Ok(None);
        }
        _ => format!("`{}` has no `{old}`", from.key),
    };
    Ok(Some(problem))
}
