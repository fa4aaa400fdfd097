//! Reading stacks. Only a desired state needs the key: elsewhere secrets come masked.

use std::sync::Arc;

use belay_core::drift::Drift;
use belay_core::model::{DesiredState, Event, Lifecycle, MOST_NESTING, Object, Status};
use belay_store::StackRecord;

use crate::context::{EngineContext, Error, Result, RunControl, locate};
use crate::planning::drift::{ResourceDrift, drift};

pub struct Description {
    pub record: StackRecord,
    /// The resources that belong to the stack, or have yet to leave it, by logical id.
    pub resources: Vec<Object>,
}

/// What the store knows of the stacks in every account.
#[derive(Clone)]
pub struct Records {
    pub(crate) cx: EngineContext,
}

impl Records {
    /// Every stack that is not deleted, by name.
    pub fn list(&self) -> Result<Vec<StackRecord>> {
        let mut records = self.cx.store(|store, host| store.stacks(None, host))?;
        // The deployment of a stack with its dependencies shows for as long as it is unfinished.
        records.retain(|StackRecord { stack, .. }| {
            stack.app_name().map_or(!stack.is_deleted(), |app| !app.lasts() && !stack.is_spent())
        });
        Ok(records)
    }

    /// What is wrong with each stack that [`Records::list`] and other work on the whole store leave out.
    pub fn damaged(&self) -> Result<Vec<Error>> {
        Ok(self.cx.store(|store, host| store.damaged_stacks(host))?.into_iter().map(Error::from).collect())
    }

    /// The stack that an ARN names, deleted or not.
    pub fn by_id(&self, id: &str) -> Result<Option<StackRecord>> {
        locate::by_id(&self.cx, id)
    }

    /// How each resource differs from its record, with each nested stack's own in its place, as `Child/LogicalId`.
    pub async fn drift(&self, name: &str, control: &RunControl) -> Result<Vec<ResourceDrift>> {
        self.family_drift(&locate::find(&self.cx, name).await?, 0, control).await
    }

    async fn family_drift(
        &self,
        record: &StackRecord,
        depth: u32,
        control: &RunControl,
    ) -> Result<Vec<ResourceDrift>> {
        let mut all = Vec::new();
        for ResourceDrift { object, drift, parts } in drift(&self.cx, record, control).await? {
            let Some(id) = object.nested_stack_id().filter(|_| depth < MOST_NESTING) else {
                all.push(ResourceDrift { object, drift, parts });
                continue;
            };
            let Some(child) = self.by_id(&id)?.filter(|child| !child.stack.is_deleted()) else {
                all.push(ResourceDrift { object, drift: Drift::Deleted, parts });
                continue;
            };
            let cx = if record.stack.app_name().is_some() {
                self.cx.reaching_member(&child.stack).await
            } else {
                self.cx.clone()
            };
            match Box::pin(Records { cx }.family_drift(&child, depth + 1, control)).await {
                Ok(inside) => all.extend(inside.into_iter().map(|mut inner| {
                    inner.object.spec.logical_id =
                        format!("{}/{}", object.logical_id(), inner.object.logical_id());
                    for (part, _) in &mut inner.parts {
                        part.address = format!("{}/{}", object.logical_id(), part.address);
                    }
                    inner
                })),
                Err(error) => {
                    all.push(ResourceDrift { object, drift: Drift::failure(&error.to_string()), parts })
                }
            }
        }
        Ok(all)
    }

    pub async fn describe(&self, name: &str) -> Result<Description> {
        let record = locate::find(&self.cx, name).await?;
        if record.stack.is_deleted() {
            return Err(Error::NoSuchStack(name.to_owned()));
        }
        self.description(record)
    }

    pub fn description(&self, record: StackRecord) -> Result<Description> {
        let mut resources = self.cx.store(|store, _| store.objects(&record.key))?;
        resources.retain(|object| object.lifecycle != Lifecycle::Left);
        resources.sort_by_cached_key(|object| {
            (object.logical_id().to_owned(), object.lifecycle != Lifecycle::Bound)
        });
        Ok(Description { record, resources })
    }

    /// Of one life of a stack, oldest first.
    pub fn events_of(&self, record: &StackRecord) -> Result<Vec<Event>> {
        Ok(self.cx.store(|store, _| store.events(&record.key))?)
    }

    /// The stack that a name means, or else the last that had it.
    pub async fn find(&self, name: &str) -> Result<StackRecord> {
        locate::find(&self.cx, name).await
    }

    /// The stack's outputs with their secrets, which needs the key.
    pub fn secret_outputs(&self, record: &StackRecord) -> Result<belay_core::model::Outputs> {
        Ok(self.cx.store(|store, _| store.stack(&record.key))?.outputs)
    }

    /// Every stack that is inside no other, and every app.
    pub fn outermost(&self) -> Result<Vec<StackRecord>> {
        let mut found = Vec::new();
        for record in self.cx.store(|store, host| store.stacks(None, host))? {
            let StackRecord { stack, .. } = &record;
            if !stack.is_spent()
                && !stack.is_deleted()
                && self.cx.store(|store, host| store.managing_parent(stack, host))?.is_none()
            {
                found.push(record);
            }
        }
        Ok(found)
    }

    /// As [`Records::drift`], in the stack's own region, and under the roles that it was deployed with.
    pub async fn drift_where_it_is(
        &self,
        record: &StackRecord,
        control: &RunControl,
    ) -> Result<Vec<ResourceDrift>> {
        Records { cx: self.cx.reaching_member(&record.stack).await }.family_drift(record, 0, control).await
    }

    /// What the stack is on its way to, or else what it has. Its secrets are marked, not masked.
    pub fn current_desired_state(&self, record: &StackRecord) -> Result<Option<Arc<DesiredState>>> {
        use Status::{ImportInProgress, UpdateFailed, UpdateInProgress};
        let is_advancing = matches!(record.stack.status, UpdateInProgress | UpdateFailed | ImportInProgress);
        Ok(self.cx.store(|store, _| match record.stack.revision.filter(|_| !is_advancing) {
            Some(serial) => Ok(store.revision(&record.key, serial)?.map(|revision| revision.desired)),
            None => store.last_desired_state(&record.key),
        })?)
    }

    /// What the stack's deployment verifies, while that has not committed.
    pub fn checks(&self, record: &StackRecord) -> Result<Vec<String>> {
        let is_open = record.work != belay_core::rules::LeaseState::Idle || record.stack.held.is_some();
        let policy = is_open.then(|| self.cx.store(|store, _| store.last_policy(&record.key))).transpose()?;
        Ok(policy.map(|policy| policy.verification.steps()).unwrap_or_default())
    }

    /// Oldest first, with those of earlier stacks of the name.
    pub async fn events(&self, name: &str) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for record in self.lives(name).await? {
            events.extend(self.cx.store(|store, _| store.events(&record.key))?);
        }
        Ok(events)
    }

    /// The deleted stacks that had the name at the same place, oldest first, and then the stack that it means now.
    pub(super) async fn lives(&self, name: &str) -> Result<Vec<StackRecord>> {
        let last = locate::find(&self.cx, name).await?;
        let mut lives = self.cx.store(|store, host| store.stacks(Some(name), host))?;
        lives.retain(|StackRecord { key, stack, .. }| {
            let is_elsewhere =
                stack.place.as_ref().zip(last.stack.place.as_ref()).is_some_and(|(a, b)| a != b);
            stack.is_deleted() && *key != last.key && !is_elsewhere
        });
        Ok(lives.into_iter().rev().chain([last]).collect())
    }
}
