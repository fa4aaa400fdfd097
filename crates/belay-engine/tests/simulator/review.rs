//! What a reviewer was told would happen. It is all that the judge knows of what may be changed or lost.

use std::collections::BTreeSet;

use belay_core::Value;
use belay_core::change::{Change, ChangeKind, Grade};
use belay_core::machine::OrphanView;
use belay_core::model::MEMBER_TYPE;

use crate::cloud::{Action, CloudResource, Effect, Properties};
use crate::design::Kind;
use crate::engine::{Planned, StackView};
use crate::expected::is_under;
use crate::layout::design_key;
use crate::snapshot::{Snapshot, ids_of};

/// One line of a plan, at any depth.
#[derive(Clone, Debug)]
pub struct Line {
    pub address: String,
    pub kind: ChangeKind,
    pub grade: Grade,
    /// Of the resource that exists now.
    id: Option<String>,
    /// The chosen name that it is about to take.
    new_name: Option<String>,
    /// These two tell what a `may-delete` does if the resource stays.
    is_updated: bool,
    is_replaced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Review {
    pub lines: Vec<Line>,
    /// The physical ids that a sweep or a dismissal listed.
    pub swept: BTreeSet<String>,
    /// The paths under which everything was to be deleted, with no plan to list it.
    pub destroyed: Vec<String>,
}

impl Line {
    /// Whether it is about this resource, or has to take its place.
    fn concerns(&self, id: &str, resource: &CloudResource) -> bool {
        let is_earlier_try = resource.kind == Kind::Scripted && resource.properties.address == self.address;
        self.id.as_deref() == Some(id) || self.new_name.as_deref() == Some(id) || is_earlier_try
    }
}

impl Review {
    /// `path` is that of the stack that was planned.
    pub fn add(&mut self, path: &str, planned: &Planned) {
        let is_destroy = matches!(planned, Planned::Destroy(_));
        for (instance, changes) in planned.changes() {
            self.add_changes(instance.as_deref().unwrap_or(path), changes, is_destroy);
        }
    }

    /// The grades of a destroy say that nothing undoes it, and excuse nothing in a rollback.
    fn add_changes(&mut self, path: &str, changes: &[Change], is_destroy: bool) {
        let text = |value: &Value| value.expose_text().map(String::from);
        for change in changes {
            let address = match change.type_name.as_str() {
                MEMBER_TYPE => path.to_owned(),
                _ => format!("{path}/{}", design_key(&change.logical_id)),
            };
            self.add_changes(&address, &change.parts, change.kind == ChangeKind::Delete);
            let name = change.properties.iter().find(|property| property.difference.path == ["Name"]);
            self.lines.push(Line {
                address,
                kind: change.kind,
                is_updated: !change.properties.is_empty(),
                is_replaced: change.properties.iter().any(|property| property.forces_replacement)
                    || change.notes.iter().any(|note| note.starts_with("its type was")),
                grade: if is_destroy { Grade::Reversible } else { change.grade },
                id: text(&change.physical_id),
                new_name: name.and_then(|name| text(&name.difference.new)),
            });
        }
    }

    /// A retained stack is one orphan, and all that it holds goes with it.
    pub fn add_sweep(&mut self, orphans: &[OrphanView], stacks: &[StackView]) {
        let mut ids: Vec<_> = orphans.iter().filter_map(|orphan| orphan.physical_id.as_ref()).collect();
        while let Some(id) = ids.pop() {
            self.swept.insert(id.clone());
            ids.extend(stacks.iter().filter(|stack| stack.arn == *id).flat_map(ids_of).map(|(_, id)| id));
        }
    }

    pub fn has(&self, kind: ChangeKind) -> bool {
        self.lines.iter().any(|line| line.kind == kind)
    }

    pub fn may_delete(&self, id: &str) -> bool {
        use ChangeKind::{Delete, MayDelete, MayReplace, Replace};
        let deletes = |line: &Line| matches!(line.kind, Delete | MayDelete | MayReplace | Replace);
        let is_about = |line: &Line| [&line.id, &line.new_name].into_iter().flatten().any(|each| each == id);
        self.lines.iter().any(|line| is_about(line) && (deletes(line) || line.grade != Grade::Reversible))
    }

    /// How well the plan said that a rollback could bring this resource back.
    pub fn grade_of(&self, id: &str, resource: &CloudResource) -> Grade {
        let lines = self.lines.iter().filter(|line| line.concerns(id, resource));
        lines.map(|line| line.grade).max().unwrap_or(Grade::Reversible)
    }

    pub fn is_graded(&self, address: &str) -> bool {
        let mut lines = self.lines.iter().filter(|line| line.address == address);
        lines.any(|line| line.grade != Grade::Reversible)
    }

    /// A nested stack that is given a new id by a rollback is graded as a whole.
    pub fn grades_stack_of(&self, address: &str) -> bool {
        self.lines.iter().any(|line| line.grade == Grade::LosesData && is_under(address, &line.address))
    }

    /// Whether it is what a rollback must do to a resource because another has come back under a new id.
    fn follows_a_new_id(&self, effect: &Effect, before: &Snapshot) -> bool {
        let now = &effect.resource.properties;
        let Some(was) = before.at(&now.address).or(before.resources.get(&effect.id)) else { return false };
        let is_remade = |id: &String| {
            before.resources.get(id).is_some_and(|used| {
                self.grade_of(id, used) != Grade::Reversible || self.grades_stack_of(&used.properties.address)
            })
        };
        match effect.action {
            Action::Update => {
                let old = &was.properties;
                *now == Properties { uses: now.uses.clone(), ..old.clone() } && old.uses.iter().any(is_remade)
            }
            Action::Create | Action::Delete => {
                let is_graded = self.grade_of(before.id_at(&now.address), was) != Grade::Reversible;
                was.properties.parent.as_ref().is_some_and(is_remade)
                    && (is_graded || self.grades_stack_of(&now.address))
            }
        }
    }

    /// Whether the plan named this change to the cloud. Undoing a change that it named is named too.
    pub fn names(&self, effect: &Effect, before: &Snapshot) -> bool {
        use ChangeKind::{Adopt, Create, Delete, Import, MayDelete, MayReplace, Replace, Update};
        let Effect { action, id, resource, .. } = effect;
        let address = &resource.properties.address;
        let old = before.resources.get(id).filter(|old| old.incarnation == resource.incarnation);
        // Only a script knows whether its update makes a new resource, so a plan cannot say.
        let replaces = |line: &Line| match line.kind {
            Replace | MayReplace => true,
            MayDelete if line.is_replaced => true,
            Update | Adopt | MayDelete => resource.kind == Kind::Scripted,
            _ => false,
        };
        if *action == Action::Delete
            && (self.swept.contains(id) || self.destroyed.iter().any(|path| is_under(address, path)))
        {
            return true;
        }
        self.follows_a_new_id(effect, before)
            || self.lines.iter().any(|line| match (action, old) {
                // It is new, or a rollback has made it again.
                (_, None) => {
                    (line.address == *address && (line.kind == Create || replaces(line)))
                        || (line.grade != Grade::Reversible && line.new_name.as_ref() == Some(id))
                }
                (Action::Delete, Some(old)) if line.id.as_ref() != Some(id) => {
                    line.grade != Grade::Reversible && line.concerns(id, old)
                }
                (Action::Delete, Some(_)) => matches!(line.kind, Delete | MayDelete) || replaces(line),
                (_, Some(_)) => {
                    line.id.as_ref() == Some(id)
                        && (matches!(line.kind, Update | Adopt | Import | MayReplace)
                            || (line.kind == MayDelete && line.is_updated))
                }
            })
    }
}
