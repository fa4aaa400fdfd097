//! Checks the moves that a deployment asks for, and suggests those that it may have missed.

use std::collections::HashMap;

use belay_template::Value;

use super::Planner;
use crate::change::{Change, ChangeKind};
use crate::companion;
use crate::converge::{MOVED_FROM, PlanDiagnostic, former_id};

impl Planner<'_> {
    /// A move that cannot be made would delete the resource, so each is an error.
    pub(super) fn check_moves(&self) -> Vec<PlanDiagnostic> {
        let strays = self.policy.moves.iter().filter(|(new, _)| self.pass.resource(new).is_none());
        let stray = |(new, old)| {
            PlanDiagnostic::error(
                &[],
                format!("cannot move `{old}` to `{new}`: the template has no `{new}`"),
                None,
            )
        };
        let (mut issues, mut taken) = (Vec::from_iter(strays.map(stray)), HashMap::new());
        for resource in &self.pass.desired.bound_template.resources {
            let new = resource.logical_id.as_str();
            let Some(old) = former_id(resource, self.policy).or(self.pass.moved_from.get(new)) else {
                continue;
            };
            let (object, is_option) = (self.objects.bound(old), self.policy.moves.contains_key(new));
            let problem = match object {
                // The move has been made, and its note may stay in the template.
                _ if self.objects.bound(new).is_some() && (object.is_none() || !is_option) => continue,
                // The app has made the move, or has nothing to move.
                _ if old.contains('.')
                    && self.policy.membership.parent.as_ref().is_some_and(|it| it.app().is_some()) =>
                {
                    continue;
                }
                _ if old.contains('.') => {
                    "a resource moves only between the stacks of one deployment; use `belay app deploy`"
                        .to_owned()
                }
                None if !is_option => continue,
                None => format!("the stack has no `{old}`"),
                Some(_) if self.objects.bound(new).is_some() => format!("the stack has a `{new}` already"),
                Some(_) if self.pass.resource(old).is_some() => format!("the template still has `{old}`"),
                Some(object) if object.type_name != resource.type_name => {
                    format!("it is a {}", object.type_name)
                }
                Some(_) if self.policy.api.pins_names => {
                    "CloudFormation's API has no way to show a move, so make it with belay's CLI".to_owned()
                }
                Some(object) if companion::holds(&object.spec.inputs) => {
                    "the companion stack knows it by its logical id".to_owned()
                }
                Some(_) => match taken.insert(old, new) {
                    Some(other) => format!("it also moves to `{other}`"),
                    None => continue,
                },
            };
            issues.push(PlanDiagnostic::error(
                &["Resources", new],
                format!("cannot move `{old}` to `{new}`: {problem}"),
                None,
            ));
        }
        issues
    }

    /// Tells of each resource that is deleted while one just like it is created.
    pub(super) fn suggest_moves<'a>(
        &self,
        removals: &mut [Change],
        created: impl Iterator<Item = (&'a str, &'a str, &'a Value)>,
    ) {
        // An app looks across its stacks, and suggests by itself.
        if removals.is_empty() || self.policy.membership.parent.as_ref().is_some_and(|it| it.app().is_some())
        {
            return;
        }
        let mut twins: HashMap<_, Vec<_>> = HashMap::new();
        for (logical_id, type_name, inputs) in created {
            twins.entry((type_name.to_owned(), inputs.expose().to_string())).or_default().push(logical_id);
        }
        for removal in removals {
            let old = &removal.logical_id;
            let Some(object) = self
                .objects
                .bound(old)
                .filter(|_| matches!(removal.kind, ChangeKind::Delete | ChangeKind::Retain))
            else {
                continue;
            };
            let key = (object.type_name.clone(), object.declared_inputs().expose().to_string());
            let Some(new) = twins.get_mut(&key).and_then(Vec::pop) else { continue };
            let way = match self.policy.membership.holder() {
                None => format!("pass `--move {old}={new}`"),
                Some(_) => format!("give `{new}` the metadata `{MOVED_FROM}: {old}`"),
            };
            removal.notes.push(format!("`{new}` is just like it; if that is only a new name, {way}"));
        }
    }
}
