//! A create, an update or a delete, as changes of the companion.
//!
//! An entry has the resource's own logical id, which the scripts on an instance name. So a replacement first takes the
//! original out, retaining it, and a rollback imports it again.

use belay_core::Value;
use belay_core::companion::{self, INPUT};
use belay_core::ids::ObjectId;
use belay_core::plain_template::import_identifier;
use belay_core::provider::{
    Context, Fault, FaultKind, Journaled, NameSeed, Observed, Outcome, OwnershipTags, Provider, Subject,
};
use belay_schema::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::need::dropped_property;
use super::stack::{ChangeCare, CompanionStack, FailedChange};
use super::template::{CompanionEntry, WAIT_CONDITION};
use crate::base::{AwsFailure, Result};

/// In a memo or a checkpoint, the key of a [`Holding`].
const KEY: &str = "Companion";

/// Where the companion has a resource.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Holding {
    stack_id: String,
    /// As CloudFormation lists it, which may not be as Cloud Control does.
    physical_id: String,
    /// The rest is what an import needs.
    logical_id: String,
    object: String,
    identifier: Option<Json>,
}

impl Holding {
    fn of(record: &Value) -> Option<Holding> {
        serde_json::from_value(record.get(KEY)?.expose()).ok()
    }

    fn record(&self) -> Value {
        json!({KEY: self}).into()
    }
}

pub(super) struct CompanionCall<'a> {
    pub stack: CompanionStack<'a>,
    pub schema: &'a Schema,
    /// The provider that the type has outside the companion.
    pub own: Option<&'a dyn Provider>,
    pub call: &'a Journaled,
    pub cx: &'a dyn Context,
}

impl<'a> CompanionCall<'a> {
    pub async fn create(&mut self, is_settling: bool) -> Result<Outcome> {
        let subject = &self.call.subject;
        let entry = self.entry(&subject.inputs);
        let logical_id = match self.marked() {
            Some(logical_id) => logical_id,
            None if is_settling => {
                let stack_id = self.stack.id().to_owned();
                return self
                    .after_failed_create(FailedChange {
                        fault: Fault::interrupted("it was interrupted"),
                        stack_id,
                    })
                    .await;
            }
            None => {
                self.cx.save(Holding::default().record()).await?;
                self.make_room(&entry).await?
            }
        };
        let may_cancel = entry.section("CreationPolicy").is_some() && !self.call.approval.undoing;
        match self.write(&logical_id, &entry, may_cancel).await? {
            Ok(()) => Ok(Outcome::Applied(self.observe(&logical_id, &entry, None)?)),
            Err(failed) => self.after_failed_create(failed).await,
        }
    }

    async fn after_failed_create(
        &mut self,
        FailedChange { fault, stack_id }: FailedChange,
    ) -> Result<Outcome> {
        if self.marked().is_some() {
            return Ok(Outcome::Partial(None, fault));
        }
        let marks = &self.call.subject.marks;
        let names = [marks.logical_id.clone(), self.spare_logical_id()];
        let events = if stack_id.is_empty() {
            Vec::new()
        } else {
            self.stack.cloudformation.events(&stack_id).await?
        };
        let last = events
            .iter()
            .find(|event| names.iter().any(|name| event.text_of("LogicalResourceId") == Some(name)));
        let left = last
            .filter(|event| event.text_of("ResourceStatus") == Some("DELETE_FAILED"))
            .and_then(|it| it.text_of("PhysicalResourceId"));
        let left =
            left.filter(|id| !id.is_empty() && self.siblings().all(|(_, held, _)| held.physical_id != *id));
        let left = left.map(|id| Observed {
            memo: Holding { stack_id, physical_id: id.into(), ..Holding::default() }.record(),
            ..Observed::new(id)
        });
        let put_back = self.put_back().await;
        Ok(match (left, put_back) {
            (None, Ok(())) => Outcome::Refused(fault),
            // The rollback's delete tries again.
            (left, _) => Outcome::Partial(left, fault),
        })
    }

    pub async fn update(&mut self, to: &Value) -> Result<Outcome> {
        let subject = &self.call.subject;
        let Some(recorded) = &subject.observed else { return Ok(Outcome::Gone) };
        if self.schema.type_name() == WAIT_CONDITION {
            return Ok(Outcome::Applied(recorded.clone()));
        }
        let (entry, began) = (self.entry(to), Holding::of(&self.cx.checkpoint()));
        let logical_id = match self.listed().or(began.as_ref().and_then(|_| self.marked())) {
            Some(logical_id) => logical_id,
            None => match self.inspect(recorded, &subject.inputs).await? {
                None => return Ok(Outcome::Gone),
                Some(found)
                    if !companion::holds(to)
                        && companion::properties(&subject.inputs).same_as(to)
                        && began.is_none() =>
                {
                    return Ok(Outcome::Applied(found));
                }
                Some(found) => self.bring_in(&found, &entry).await?,
            },
        };
        let before =
            began.filter(|held| !held.physical_id.is_empty()).unwrap_or_else(|| self.holding(&logical_id));
        self.cx.save(before.record()).await?;
        if let Err(FailedChange { fault, .. }) = self.write(&logical_id, &entry, false).await? {
            let fault = match fault.message.contains("denied by stack policy") {
                true => fault.with_detail("CloudFormation would replace it: give it a new logical id, so that the original stays until the commit"),
                false => fault,
            };
            let is_stuck = self.stack.described.as_ref().is_none_or(|it| it.status().ends_with("_FAILED"));
            let is_as_before = !is_stuck && Holding::of(&recorded.memo).is_some();
            return Ok(if is_as_before { Outcome::Refused(fault) } else { Outcome::Partial(None, fault) });
        }
        let is_same = self.holding(&logical_id).physical_id == before.physical_id;
        let mut observed = self.observe(&logical_id, &entry, is_same.then_some(recorded))?;
        if is_same && !companion::holds(to) {
            self.stack.take_out(&logical_id, "Retain").await?;
            let Some(found) = self.inspect(&observed, to).await? else { return Ok(Outcome::Gone) };
            observed = found;
        }
        Ok(if is_same { Outcome::Applied(observed) } else { Outcome::Replaced(observed) })
    }

    pub async fn delete(&mut self, is_settling: bool) -> Result<Outcome> {
        let (subject, wants_snapshot) = (&self.call.subject, self.call.approval.snapshot_first);
        let recorded = subject.observed.as_ref().and_then(|it| Holding::of(&it.memo));
        let mut began = Holding::of(&self.cx.checkpoint());
        // After a replacement by CloudFormation, the entry that has this object's mark is its successor.
        let mut logical_id =
            self.listed().or(self.marked().filter(|_| recorded.is_none() || began.is_some()));
        if let (None, None, Some(observed)) = (&logical_id, &began, &subject.observed) {
            match self.own {
                _ if self.schema.type_name() == WAIT_CONDITION => {}
                Some(own) if !wants_snapshot && dropped_property(own, &subject.inputs).is_none() => {
                    let outcome = if is_settling {
                        own.settle(self.call, self.cx).await
                    } else {
                        own.perform(self.call, self.cx).await
                    };
                    return if outcome == Outcome::Gone {
                        self.put_back().await.map(|()| outcome)
                    } else {
                        Ok(outcome)
                    };
                }
                Some(_) => {
                    if let Some(found) = self.inspect(observed, &subject.inputs).await? {
                        logical_id = Some(self.import(self.spare_logical_id(), &found).await?);
                    }
                }
                None if self
                    .last_status(&recorded.unwrap_or_default())
                    .await?
                    .is_some_and(|(status, _)| status == "DELETE_COMPLETE") => {}
                None => return Ok(Outcome::Refused(out_of_reach())),
            }
        }
        if let Some(logical_id) = logical_id {
            let held = began.insert(self.holding(&logical_id));
            self.cx.save(held.record()).await?;
            self.stack.take_out(&logical_id, if wants_snapshot { "Snapshot" } else { "Delete" }).await?;
        }
        // An update counts as complete even if CloudFormation could not delete what it dropped.
        if let Some((_, reason)) = self
            .last_status(&began.unwrap_or_default())
            .await?
            .filter(|(status, _)| status == "DELETE_FAILED")
        {
            self.cx.save(Value::Null).await?;
            return Ok(Outcome::Partial(None, Fault::permanent(format!("in the companion stack: {reason}"))));
        }
        self.put_back().await.map(|()| Outcome::Gone)
    }

    fn entry<'e>(&self, inputs: &'e Value) -> CompanionEntry<'e>
    where
        'a: 'e,
    {
        let subject = &self.call.subject;
        CompanionEntry { schema: self.schema, inputs, marks: &subject.marks, stack_id: &subject.stack_id }
    }

    /// The entry that was written for this object.
    fn marked(&self) -> Option<String> {
        let (template, object) = (&self.stack.template, self.call.subject.marks.object.as_str());
        template.logical_ids().find(|name| template.owner(name) == Some(object)).cloned()
    }

    /// The entry that has the recorded resource.
    fn listed(&self) -> Option<String> {
        let observed = self.call.subject.observed.as_ref()?;
        self.logical_id_of(
            &Holding::of(&observed.memo)
                .map(|held| held.physical_id)
                .or(observed.physical_id.expose_text().map(String::from))?,
        )
    }

    fn logical_id_of(&self, physical_id: &str) -> Option<String> {
        let mut all = self.stack.resources.iter().filter(|(name, _)| self.stack.template.has(name));
        all.find(|(_, it)| it.physical_id == physical_id && it.type_name == self.schema.type_name())
            .map(|(name, _)| name.clone())
    }

    fn holding(&self, logical_id: &str) -> Holding {
        let marks = &self.call.subject.marks;
        Holding {
            stack_id: self.stack.id().to_owned(),
            physical_id: self
                .stack
                .resources
                .get(logical_id)
                .map(|it| it.physical_id.clone())
                .unwrap_or_default(),
            logical_id: marks.logical_id.clone(),
            object: marks.object.as_str().to_owned(),
            identifier: None,
        }
    }

    /// The other objects with this logical id that have been in the companion, and whether each is in use.
    fn siblings(&self) -> impl Iterator<Item = (&'a Value, Holding, bool)> + use<'a> {
        let subject = &self.call.subject;
        let held =
            subject.siblings.iter().filter_map(|it| Some((&it.inputs, Holding::of(&it.memo)?, it.is_in_use)));
        held.filter(|(_, held, _)| held.logical_id == subject.marks.logical_id)
    }

    fn spare_logical_id(&self) -> String {
        let OwnershipTags { stack, logical_id, object, .. } = &self.call.subject.marks;
        format!("{logical_id:.200}{}", NameSeed { stack, logical_id, object }.suffix())
    }

    /// The logical id for a new entry.
    async fn make_room(&mut self, entry: &CompanionEntry<'_>) -> Result<String> {
        let logical_id = &self.call.subject.marks.logical_id;
        let is_named_by_scripts = self.own.is_some()
            && ["CreationPolicy", "Metadata", "UpdatePolicy"]
                .iter()
                .any(|name| entry.section(name).is_some());
        if !self.stack.template.has(logical_id) {
            return Ok(logical_id.clone());
        } else if !is_named_by_scripts {
            return Ok(self.spare_logical_id());
        }
        // One that was retained may since have been dismissed, and loses nothing by leaving.
        if !self.stack.template.retains(logical_id)
            && !self
                .siblings()
                .any(|(_, held, _)| self.logical_id_of(&held.physical_id).as_ref() == Some(logical_id))
        {
            let message =
                format!("the companion stack has another resource as `{logical_id}`, which was left alone");
            return Err(Fault::new(FaultKind::NotOurs, message)
                .with_detail("give this one another logical id")
                .into());
        }
        self.stack
            .take_out(logical_id, if self.schema.type_name() == WAIT_CONDITION { "Delete" } else { "Retain" })
            .await?;
        Ok(logical_id.clone())
    }

    async fn bring_in(&mut self, found: &Observed, entry: &CompanionEntry<'_>) -> Result<String> {
        self.cx.save(Holding::default().record()).await?;
        let logical_id = self.make_room(entry).await?;
        self.import(logical_id, found).await
    }

    async fn import(&mut self, logical_id: String, found: &Observed) -> Result<String> {
        let identifier = import_identifier(self.schema.type_name(), found).ok_or_else(out_of_reach)?;
        self.stack.import(&logical_id, &self.entry(&self.call.subject.inputs), &identifier).await?;
        Ok(logical_id)
    }

    /// Gives the logical id back to the resource that a replacement took it from, if that one stays.
    async fn put_back(&mut self) -> Result<()> {
        for (inputs, held, _) in
            self.siblings().filter(|(inputs, _, is_in_use)| *is_in_use && inputs.get(INPUT).is_some())
        {
            let is_out =
                !self.stack.template.has(&held.logical_id) && self.logical_id_of(&held.physical_id).is_none();
            if let Some(identifier) = held.identifier.as_ref().filter(|_| is_out) {
                let marks =
                    OwnershipTags { object: ObjectId::new(held.object), ..self.call.subject.marks.clone() };
                self.stack
                    .import(
                        &held.logical_id,
                        &CompanionEntry { marks: &marks, ..self.entry(inputs) },
                        identifier,
                    )
                    .await?;
            }
        }
        Ok(())
    }

    async fn write(
        &mut self,
        logical_id: &str,
        entry: &CompanionEntry<'_>,
        may_cancel: bool,
    ) -> Result<std::result::Result<(), FailedChange>> {
        let mut template = self.stack.template.clone();
        template.put(logical_id, entry);
        template.ask_about(logical_id, entry);
        self.stack
            .change(
                &template,
                &ChangeCare { may_cancel, irreplaceable: self.own.is_none().then_some(logical_id) },
            )
            .await
    }

    /// `earlier` is the record of the same resource.
    fn observe(
        &self,
        logical_id: &str,
        entry: &CompanionEntry<'_>,
        earlier: Option<&Observed>,
    ) -> Result<Observed> {
        let mut held = self.holding(logical_id);
        let Some(described) = self.stack.described.as_ref().filter(|_| !held.physical_id.is_empty()) else {
            return Err(AwsFailure::permanent(format!(
                "CloudFormation reports success, but lists no `{logical_id}` in the companion stack"
            )));
        };
        let (reference, attributes) = entry.results(described.outputs());
        let physical_id =
            earlier.map_or_else(|| held.physical_id.as_str().into(), |it| it.physical_id.clone());
        let observed = Observed { reference, attributes, ..Observed::new(physical_id) };
        held.identifier = import_identifier(self.schema.type_name(), &observed);
        Ok(Observed { memo: held.record(), ..observed })
    }

    /// The resource as the type's own provider sees it.
    async fn inspect(&self, recorded: &Observed, inputs: &Value) -> Result<Option<Observed>> {
        let observed = Some(Observed { memo: Value::Null, ..recorded.clone() });
        let subject =
            Subject { observed, inputs: companion::properties(inputs), ..self.call.subject.clone() };
        let Some(found) = self.own.ok_or_else(out_of_reach)?.inspect(&subject, self.cx).await? else {
            return Ok(None);
        };
        match found.ownership {
            belay_core::provider::Ownership::Marked(_) => {
                Err(Fault::not_ours(&recorded.physical_id.to_string(), &found.ownership).into())
            }
            _ => Ok(Some(found.observed)),
        }
    }

    /// The status and reason of a resource's latest event.
    async fn last_status(&self, held: &Holding) -> Result<Option<(String, String)>> {
        if held.stack_id.is_empty() {
            return Ok(None);
        }
        let events = self.stack.cloudformation.events(&held.stack_id).await?;
        let last = events.iter().find(|event| event.text_of("PhysicalResourceId") == Some(&held.physical_id));
        Ok(last.map(|event| {
            ["ResourceStatus", "ResourceStatusReason"]
                .map(|name| event.text_of(name).unwrap_or_default().to_owned())
                .into()
        }))
    }
}

fn out_of_reach() -> Fault {
    Fault::permanent("the companion stack no longer has it, and CloudFormation cannot import its type")
        .with_detail("delete it with its service's own tools, and then have belay forget it")
}
