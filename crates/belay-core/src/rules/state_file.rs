//! The state of a stack and of those nested in it, as a file, and the checks that guard a push.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rejection::Rejection;
use crate::ids::{Lineage, Place, Timestamp};
use crate::model::{
    Bindings, DesiredState, Disposition, Failure, Lifecycle, MOST_NESTING, Object, OrphanReason, Outputs,
    Parent, Pending, Revision, SET_TYPE, STACK_TYPE, Stack, Status, parse_stack_id,
};

pub const STATE_FILE_VERSION: i64 = 2;
/// Far beyond any real count, and safe to add to.
const LARGEST_SERIAL: u64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateFile {
    version: i64,
    /// A state with none is compatible with any.
    #[serde(default)]
    pub lineage: Option<Lineage>,
    pub serial: u64,
    pub name: String,
    pub place: Option<Place>,
    status: Status,
    pending: Option<Pending>,
    cause: Option<Failure>,
    created: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    outputs: Outputs,
    #[serde(rename = "goal")]
    desired: Option<Arc<DesiredState>>,
    bindings: Bindings,
    pub objects: Vec<Object>,
    /// The states of its nested stacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<StateFile>,
}

impl StateFile {
    /// With no children yet.
    pub fn of(stack: Stack, revision: Option<&Revision>, mut objects: Vec<Object>) -> StateFile {
        objects.retain(|object| !object.superseded);
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        let Stack { name, lineage, serial, place, status, outputs, pending, cause, created, parent, .. } =
            stack;
        StateFile {
            version: STATE_FILE_VERSION,
            lineage: Some(lineage),
            serial,
            name,
            place,
            status,
            pending,
            cause,
            created,
            parent,
            outputs,
            desired: revision.map(|revision| revision.desired.clone()),
            bindings: revision.map(|revision| revision.bindings.clone()).unwrap_or_default(),
            objects,
            children: Vec::new(),
        }
    }

    /// Puts a file that was just read in the form that [`StateFile::of`] gives, or says what is wrong with it.
    pub fn normalize(&mut self) -> Result<(), String> {
        self.normalize_at(0, &mut HashSet::new())
    }

    fn normalize_at(&mut self, depth: u32, names: &mut HashSet<String>) -> Result<(), String> {
        self.version = STATE_FILE_VERSION;
        self.lineage.take_if(|lineage| lineage.as_str().is_empty());
        self.objects.sort_by(|a, b| a.id.cmp(&b.id));
        self.check()?;
        if depth > MOST_NESTING || !names.insert(self.name.clone()) {
            return Err(format!("it has `{}` twice, or nested more than {MOST_NESTING} deep", self.name));
        }
        for child in &mut self.children {
            if child.place != self.place || !self.objects.iter().any(|object| child.is_stack_of(object)) {
                return Err(format!("its child `{}` is none of its resources", child.name));
            }
            child
                .normalize_at(depth + 1, names)
                .map_err(|problem| format!("in `{}`, {problem}", child.name))?;
        }
        Ok(())
    }

    fn is_stack_of(&self, object: &Object) -> bool {
        let own = self.lineage.as_ref().map(|lineage| (self.name.as_str(), lineage.as_str()));
        own.is_some() && object.nested_stack_id().as_deref().and_then(parse_stack_id) == own
    }

    /// Checks the invariants of a stack that has no open operation.
    fn check(&self) -> Result<(), String> {
        if self.serial > LARGEST_SERIAL {
            return Err(format!("its serial is above {LARGEST_SERIAL}"));
        }
        if self.status.is_in_progress() {
            return Err(format!("its status is {}, but an operation cannot be pushed", self.status));
        }
        let is_spent = matches!(self.status, Status::DeleteComplete | Status::RollbackComplete);
        let (mut ids, mut bound) = (HashSet::new(), HashSet::new());
        for object in &self.objects {
            let problem = match object.lifecycle {
                _ if !ids.insert(&object.id) => "is listed twice",
                _ if object.namespace.place().is_some_and(|place| Some(place) != self.place.as_ref()) => {
                    "is not in the stack's account and region"
                }
                Lifecycle::Bound if !bound.insert(object.logical_id()) => {
                    "shares its logical id with another"
                }
                lifecycle if is_spent && lifecycle != Lifecycle::Left => {
                    "is in a stack whose status says that it is empty"
                }
                Lifecycle::Left if object.orphan.is_none() => "is in neither the stack nor the orphan list",
                _ => continue,
            };
            return Err(format!("the object {} ({}) {problem}", object.id, object.logical_id()));
        }
        Ok(())
    }

    /// Whether pushing this changes the one stack whose state is `stored`, leaving aside the children.
    pub fn changes(&self, stored: &StateFile, is_forced: bool) -> Result<bool, Rejection> {
        let alone = |file: &StateFile| StateFile { lineage: None, children: Vec::new(), ..file.clone() };
        let problem = match (&self.lineage, &stored.lineage) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                format!("its lineage is {ours}, but the stack's is {theirs}, so it is another stack's state")
            }
            _ if self.serial < stored.serial => {
                format!("its serial is {}, which is older than the stack's, {}", self.serial, stored.serial)
            }
            _ if self.serial > stored.serial => return Ok(true),
            _ if alone(self) == alone(stored) => return Ok(false),
            _ => format!("it has the stack's serial, {}, but other content", self.serial),
        };
        let which = if self.parent.is_some() { format!("in `{}`, ", self.name) } else { String::new() };
        if is_forced || stored.objects.is_empty() {
            Ok(true)
        } else {
            Err(Rejection::Overwrite(which + &problem))
        }
    }

    /// The resources whose contents are recorded apart, and that the file does not bring along.
    pub fn needs(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| {
            [STACK_TYPE, SET_TYPE].contains(&object.type_name.as_str())
                && object.is_in_use()
                && object.physical_id().is_some()
                && !self.children.iter().any(|child| child.is_stack_of(object))
        })
    }

    /// Refuses a push to a store that lacks one of [`StateFile::needs`]: a destroy there would lose track of it.
    pub fn missing(object: &Object) -> Rejection {
        let (what, hint) = match object.type_name.as_str() {
            SET_TYPE => ("stack set", "move the whole store with `belay store copy`"),
            _ => (
                "nested stack",
                "pull the state again, which brings the nested stacks, or push each of them first",
            ),
        };
        let problem =
            format!("the {what} of `{}` is neither in the file nor in this store", object.logical_id());
        Rejection::IncompleteState { problem, hint: format!("{hint}; `--force` pushes the rest") }
    }

    /// The stack and the revision that a push makes of it. `fresh` is for a state with no lineage.
    pub fn pushed_as(
        &self,
        name: &str,
        stored: Option<&StateFile>,
        fresh: Lineage,
        now: Timestamp,
    ) -> (Stack, Option<Revision>) {
        // The serial always grows, so that no plan made before the push can apply after it.
        let serial = self.serial.max(stored.map_or(1, |stored| stored.serial + 1));
        let lineage = self.lineage.clone().or_else(|| stored?.lineage.clone()).unwrap_or(fresh);
        let stack = Stack {
            serial,
            place: self.place.clone().or_else(|| stored?.place.clone()),
            status: self.status,
            revision: self.desired.as_ref().map(|_| serial),
            outputs: self.outputs.clone(),
            pending: self.pending,
            cause: self.cause.clone(),
            changed: now,
            parent: self.parent.clone(),
            profile: self.desired.as_ref().map(|desired| desired.profile()).unwrap_or_default(),
            ..Stack::new(name.to_owned(), lineage, self.created)
        };
        (
            stack,
            self.desired.clone().map(|desired| Revision { serial, desired, bindings: self.bindings.clone() }),
        )
    }
}

/// Nothing is lost silently: an object that the pushed state lacks becomes an orphan.
pub fn orphaned_by_push(mut object: Object, now: Timestamp) -> Object {
    // The resource may be in use, so only `sweep --retained` deletes it.
    let was_leaving = object.lifecycle == Lifecycle::Leaving(Disposition::Delete) || !object.is_whole();
    let reason = if was_leaving { OrphanReason::DeleteFailed } else { OrphanReason::Retained };
    object.list_as_orphan(reason, "a pushed state dropped it", now);
    Object { lifecycle: Lifecycle::Left, adoption: None, ..object }
}
