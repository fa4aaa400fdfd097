//! A stack's journals, told as CloudFormation tells its events.
//!
//! Each event depends only on the entries up to it, so a longer journal never changes an earlier event.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use belay_core::ids::{Digest, ObjectId, Timestamp};
use belay_core::machine::{Departure, Entry};
use belay_core::model::{Event, Status};
use belay_core::{Value, companion};
use belay_store::Recorded;
use serde::{Deserialize, Serialize};

pub(crate) const USER_INITIATED: &str = "User Initiated";
const REPLACING: &str =
    "Requested update requires the creation of a new physical resource; hence creating one.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackEvent {
    pub id: String,
    /// Later than that of the event before.
    pub time: Timestamp,
    pub serial: u64,
    pub logical_id: String,
    pub type_name: String,
    /// Empty while there is none.
    pub physical_id: String,
    pub status: Status,
    pub reason: Option<String>,
    /// As JSON, with secrets masked.
    pub properties: Option<String>,
    /// The caller's name for the operation.
    pub token: Option<String>,
    pub is_of_stack: bool,
}

/// All that the next event depends on. It is a stored format, as a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct EventBuilder {
    #[serde(skip)]
    pub stack_id: String,
    /// Those built since the checkpoint, oldest first.
    #[serde(skip)]
    pub events: Vec<StackEvent>,
    /// The event that says how each resource stands.
    pub resources: BTreeMap<String, StackEvent>,
    /// The stack's own last event.
    pub of_stack: Option<StackEvent>,
    last_time: Option<Timestamp>,
    /// The stack's status, and the operation that gave it.
    phase: Option<(Status, u64)>,
    /// The resources that have failed since the stack's last event, by the verb of the step.
    failed: BTreeMap<String, BTreeSet<String>>,
    /// The physical id that each resource had before the operation first touched it.
    original: HashMap<String, Option<String>>,
    creating: HashSet<ObjectId>,
    properties: HashMap<ObjectId, String>,
    #[serde(default)]
    generated_names: HashMap<ObjectId, String>,
}

impl EventBuilder {
    /// `token` is the caller's name for the entry's operation.
    pub fn add(&mut self, Recorded { serial, event, entry, .. }: Recorded, token: Option<String>) {
        let Event { time, logical_id, type_name, physical_id, status, reason, is_of_stack, is_cancellation } =
            event;
        let (id, physical_id, properties) = (String::new(), physical_id.unwrap_or_default(), None);
        let event = StackEvent {
            id,
            time,
            serial,
            logical_id,
            type_name,
            physical_id,
            status,
            reason,
            properties,
            token,
            is_of_stack,
        };
        match &entry {
            Entry::Resumed | Entry::Departed { how: Departure::Twin, .. } => {}
            _ if is_of_stack => self.add_of_stack(event, &entry, is_cancellation),
            _ => self.of_resource(event, &entry),
        }
        // So a checkpoint grows with the stack, and not with its history.
        if let (Entry::Ended { object, .. }, Status::DeleteComplete) = (&entry, status) {
            self.properties.remove(object);
            self.generated_names.remove(object);
        }
    }

    fn add_of_stack(&mut self, mut event: StackEvent, entry: &Entry, is_cancellation: bool) {
        use Status::*;
        let failed = std::mem::take(&mut self.failed);
        let list = |(verb, names): (&String, &BTreeSet<String>)| {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            format!("The following resource(s) failed to {verb}: [{}]. ", names.join(", "))
        };
        let summary = Some(failed.iter().map(list).collect::<String>()).filter(|summary| !summary.is_empty());
        let cause = summary.or(event
            .reason
            .take()
            .map(|reason| if reason.ends_with(';') { reason } else { format!("{reason}. ") }));
        event.reason = match (event.status, entry) {
            (_, Entry::Began) => Some(USER_INITIATED.to_owned()),
            (_, Entry::TurnedBack) if is_cancellation && failed.is_empty() => Some(USER_INITIATED.to_owned()),
            (RollbackInProgress | DeleteInProgress, _) => {
                cause.map(|cause| cause + "Rollback requested by user.")
            }
            (status, _) if status.is_failed() || *entry == Entry::TurnedBack => cause,
            (UpdateComplete, _) if failed.contains_key("delete") => {
                Some("Update successful. One or more resources could not be deleted.".to_owned())
            }
            // A destroy that was called off says why.
            _ if failed.is_empty() => cause.map(|cause| cause.trim_end_matches(". ").to_owned()),
            _ => None,
        };
        match event.status {
            UpdateRollbackCompleteCleanupInProgress => {
                self.report_undone(&event, UpdateFailed, UpdateComplete)
            }
            RollbackComplete | UpdateRollbackComplete | DeleteComplete => {
                self.report_undone(&event, CreateFailed, DeleteComplete)
            }
            _ => {}
        }
        if matches!(
            event.status,
            CreateComplete
                | UpdateComplete
                | UpdateRollbackComplete
                | ImportComplete
                | ImportRollbackComplete
        ) {
            let has_left = |status| {
                matches!(status, DeleteComplete | DeleteSkipped | DeleteFailed | ImportRollbackComplete)
            };
            self.resources.retain(|_, last| !has_left(last.status));
            self.original.clear();
        }
        self.phase = Some((event.status, event.serial));
        self.push(StackEvent { physical_id: self.stack_id.to_owned(), ..event }, false);
    }

    /// A call that changed nothing needs no undoing, but CloudFormation reports it undone.
    fn report_undone(&mut self, at: &StackEvent, failed: Status, mended: Status) {
        for last in self.resources.values().filter(|last| last.status == failed).cloned().collect::<Vec<_>>()
        {
            let physical_id =
                self.original.get(&last.logical_id).cloned().flatten().unwrap_or(last.physical_id);
            let (time, serial, token) = (at.time, at.serial, at.token.clone());
            self.push(
                StackEvent { time, serial, token, physical_id, status: mended, reason: None, ..last },
                true,
            );
        }
    }

    fn of_resource(&mut self, mut event: StackEvent, entry: &Entry) {
        use Status::*;
        let last = self.resources.get(&event.logical_id).map(|last| (last.status, last.physical_id.clone()));
        let serving = last
            .as_ref()
            .filter(|(status, _)| matches!(status, CreateComplete | UpdateComplete | ImportComplete));
        let serving = serving.map(|(_, id)| id.clone());
        let is_new = self.original.entry(event.logical_id.clone()).or_insert(serving.clone()).is_none();
        let is_forward = matches!(self.phase, Some((CreateInProgress | UpdateInProgress, _)));
        if !event.status.is_failed() && !matches!(entry, Entry::Noted { .. }) {
            event.reason = None;
        }
        // A module's inputs are mostly its files.
        event.properties =
            if event.type_name.starts_with("Belay::Terraform::") { None } else { self.properties_in(entry) };
        match entry {
            Entry::Create(object) => {
                self.creating.insert(object.id.clone());
                if let Some((_, old)) = last.filter(|_| event.status == UpdateInProgress) {
                    (event.physical_id, event.reason) = (old, Some(REPLACING.to_owned()));
                }
            }
            Entry::Ended { object, .. } if self.creating.remove(object) && !event.physical_id.is_empty() => {
                let status = if matches!(event.status, CreateComplete | CreateFailed) {
                    CreateInProgress
                } else {
                    UpdateInProgress
                };
                self.push(
                    StackEvent {
                        status,
                        reason: Some("Resource creation Initiated".into()),
                        ..event.clone()
                    },
                    true,
                );
            }
            Entry::Bound { .. } if is_forward && serving.is_some() => {
                self.push(StackEvent { status: UpdateInProgress, ..event.clone() }, true);
            }
            Entry::Failed(_) | Entry::Invalid { .. } | Entry::Answered { .. } => {
                let status = if event.status == CreateFailed { CreateInProgress } else { UpdateInProgress };
                self.push(StackEvent { status, reason: None, ..event.clone() }, true);
            }
            Entry::Adopted { object, .. } => {
                self.properties.insert(object.clone(), "{}".to_owned());
                (event.status, event.reason) =
                    (CreateInProgress, Some("Taking back what this stack retained".into()));
            }
            _ => {}
        }
        // An adopted resource is updated, but is new to the stack.
        if is_new
            && is_forward
            && self.resources.get(&event.logical_id).is_some_and(|last| last.status == CreateInProgress)
        {
            event.status = match event.status {
                UpdateInProgress => CreateInProgress,
                UpdateComplete => CreateComplete,
                UpdateFailed => CreateFailed,
                other => other,
            };
        }
        let verb = match event.status {
            CreateFailed => Some("create"),
            UpdateFailed => Some("update"),
            DeleteFailed => Some("delete"),
            ImportFailed | ImportRollbackFailed => Some("import"),
            _ => None,
        };
        if let Some(verb) = verb {
            self.failed.entry(verb.to_owned()).or_default().insert(event.logical_id.clone());
        }
        let is_deletion = is_deletion(event.status);
        let is_displaced = is_deletion && serving.is_some_and(|id| id != event.physical_id);
        event.properties.take_if(|_| is_displaced || (is_deletion && self.is_cleaning_up()));
        let is_underway =
            self.phase.is_some_and(|(status, serial)| status.is_in_progress() && serial <= event.serial);
        self.push(event, is_underway && !is_displaced);
    }

    fn is_cleaning_up(&self) -> bool {
        use Status::*;
        matches!(
            self.phase,
            Some((UpdateCompleteCleanupInProgress | UpdateRollbackCompleteCleanupInProgress, _))
        )
    }

    fn properties_in(&mut self, entry: &Entry) -> Option<String> {
        let (object, inputs) = match entry {
            Entry::Invalid { properties, .. } => return as_written(properties, None),
            Entry::Create(object) => {
                self.generated_names
                    .extend(object.generated_name.clone().map(|name| (object.id.clone(), name)));
                (&object.id, Some(&object.spec.inputs))
            }
            Entry::Update { object, spec, .. } | Entry::Bound { object, spec } => {
                (object, Some(&spec.inputs))
            }
            Entry::Ended { object, .. } | Entry::Departed { object, .. } | Entry::Noted { object, .. } => {
                (object, None)
            }
            other => (other.opens()?, None),
        };
        if let Some(written) = inputs.and_then(|inputs| as_written(inputs, self.generated_names.get(object)))
        {
            self.properties.insert(object.clone(), written);
        }
        self.properties.get(object).cloned()
    }

    fn push(&mut self, mut event: StackEvent, sets_status: bool) {
        event.time = self.last_time.map_or(event.time, |last| event.time.max(Timestamp(last.0 + 1)));
        self.last_time = Some(event.time);
        let uuid = || Digest::of(&[&self.stack_id, &event.time.to_string()]).as_uuid();
        event.id = match event.is_of_stack {
            true => uuid(),
            false if self.is_cleaning_up() && is_deletion(event.status) => {
                format!("{}-{}", event.logical_id, uuid())
            }
            false => format!("{}-{}-{}", event.logical_id, event.status, event.time),
        };
        if sets_status {
            self.resources.insert(event.logical_id.clone(), event.clone());
        }
        if event.is_of_stack {
            self.of_stack = Some(event.clone());
        }
        self.events.push(event);
    }
}

fn is_deletion(status: Status) -> bool {
    matches!(
        status,
        Status::DeleteInProgress | Status::DeleteComplete | Status::DeleteFailed | Status::DeleteSkipped
    )
}

/// The properties that the template sets, as JSON, without what belay has added to them.
fn as_written(inputs: &Value, generated_name: Option<&String>) -> Option<String> {
    let mut inputs = inputs.as_map()?.clone();
    if inputs.contains_key("TemplateURL") {
        inputs.remove("Template");
    }
    inputs.remove(companion::INPUT);
    inputs.retain(|_, value| generated_name.is_none_or(|name| !value.same_as(&name.as_str().into())));
    Some(Value::Map(inputs).into_text().masked().to_string())
}
