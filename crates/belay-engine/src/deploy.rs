//! Starting operations: applying a plan, destroying, and going back.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_core::change::{Change, ChangeKind, Summary};
use belay_core::machine::Report;
use belay_core::model::{Operation, OperationPolicy, Pending, STACK_TYPE, Site, Stack, Task};
use belay_core::plan::{Planner, PriorState};
use belay_store::{AttachmentKind, Begin, LeaseState, StackRecord};

use crate::control::RunControl;
use crate::drafting::in_parallel;
use crate::driver::OpenOperation;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::guards::confined;
use crate::planning::Plan;
use crate::source::Source;

/// What destroying a stack will do.
pub struct DestroyPlan {
    pub record: StackRecord,
    pub summary: Summary,
    policy: OperationPolicy,
}

impl Engine {
    /// Runs a plan if its stack is still as it was planned from. `None` if there was nothing to do.
    pub async fn apply(&self, plan: Plan, control: &RunControl) -> Result<Option<Report>> {
        plan.check_consent()?;
        self.require_place(&plan.stack, plan.place()).await?;
        let uses_host = self.uses_host(&plan.summary.changes);
        let Plan { stack: name, is_idle, basis, lineage, mut operation, .. } = plan;
        if is_idle {
            self.store(|store, host| store.check_plan(&name, basis.as_ref(), &operation, host))?;
            self.deliver_notices(Some(&name), control).await;
            return Ok(None);
        }
        let uploads = operation.task.desired().into_iter().flat_map(|desired| &desired.uploads);
        let uploads: Vec<_> = uploads.map(|upload| self.cloud.publisher.upload(upload)).collect();
        in_parallel(uploads, control.parallel.min(8)).await.into_iter().try_for_each(|uploaded| uploaded)?;
        // A saved plan may have come from another machine.
        operation.site = Site { uses_host, ..self.site(operation.site.place) };
        let begin = Begin::Deployment { name: &name, basis: basis.as_ref(), lineage: &lineage };
        self.start(begin, Arc::new(operation), control).await.map(Some)
    }

    /// `None` if there is no such stack.
    pub async fn plan_destroy(&self, name: &str, policy: OperationPolicy) -> Result<Option<DestroyPlan>> {
        let record = match self.locate_live(name).await {
            Err(Error::NoSuchStack(_)) => return Ok(None),
            found => found?,
        };
        self.require_independent(&record.stack)?;
        self.store(|store, _| store.check_unimported(&record.key, &record.stack))?;
        if self.store(|store, _| store.attachment::<()>(&record.key, AttachmentKind::Protection))?.is_some() {
            return Err(belay_store::Error::Protected { stack: name.to_owned() }.into());
        }
        let snapshot = self.store(|store, host| store.snapshot(name, record.stack.place.as_ref(), host))?;
        let prior =
            PriorState { revision: snapshot.revision, objects: snapshot.objects, ..PriorState::default() };
        let id = self.fresh_id();
        let mut changes =
            Planner::new(&id, prior, Arc::default(), &policy, &*self.catalog, self.host.now()).destruction();
        self.add_nested(&mut changes, &policy)?;
        Ok(Some(DestroyPlan { record, summary: Summary { changes, outputs: Vec::new() }, policy }))
    }

    /// While it is on, the stack cannot be destroyed.
    pub async fn set_termination_protection(&self, name: &str, is_on: bool) -> Result<()> {
        let key = self.locate_live(name).await?.key;
        Ok(self.store(|store, _| store.protect(&key, is_on))?)
    }

    /// Shows what goes with each nested stack that is deleted.
    pub(crate) fn add_nested(&self, changes: &mut [Change], policy: &OperationPolicy) -> Result<()> {
        for change in
            changes.iter_mut().filter(|each| each.kind == ChangeKind::Delete && each.type_name == STACK_TYPE)
        {
            let Some(child) = self.by_id(&change.physical_id.to_string())? else { continue };
            if !policy.fails_late {
                self.store(|store, _| store.check_unimported_outside(&child.key, &child.stack))?;
            }
            let Stack { name, place, .. } = &child.stack;
            let snapshot = self.store(|store, host| store.snapshot(name, place.as_ref(), host))?;
            let prior = PriorState {
                revision: snapshot.revision,
                objects: snapshot.objects,
                ..PriorState::default()
            };
            let id = self.fresh_id();
            change.parts = Planner::new(&id, prior, Arc::default(), policy, &*self.catalog, self.host.now())
                .destruction();
            self.add_nested(&mut change.parts, policy)?;
        }
        Ok(())
    }

    pub async fn destroy(&self, destruction: DestroyPlan, control: &RunControl) -> Result<Report> {
        self.run(&destruction.record, Task::Destroy { skip: BTreeSet::new() }, destruction.policy, control)
            .await
    }

    /// The stack, if it has a failure or an open operation to undo.
    pub async fn find_failure(&self, name: &str) -> Result<StackRecord> {
        let record = self.locate_live(name).await?;
        self.require_independent(&record.stack)?;
        if record.work != LeaseState::Idle
            || matches!(record.stack.pending, Some(Pending::Decision | Pending::Verdict | Pending::Rollback))
        {
            return Ok(record);
        }
        let hint = format!(
            "to return to an earlier revision, pass `--to SERIAL`; `belay history {name}` lists them"
        );
        Err(Error::refused(format!("the stack `{name}` has no failure to undo"), hint))
    }

    /// An earlier revision, to be deployed like any other source.
    pub async fn earlier_revision(&self, name: &str, serial: u64) -> Result<Source> {
        let record = self.locate_live(name).await?;
        match self.store(|store, _| store.revision(&record.key, serial))? {
            Some(revision) => Ok(Source::desired(format!("revision {serial}"), revision.desired)),
            None => Err(Error::refused(
                format!("the stack `{name}` has no revision {serial}"),
                format!(
                    "`belay history {name}` lists its revisions; an operation that failed made none, and `belay store prune` removes old ones"
                ),
            )),
        }
    }

    /// Starts a task on a stack that must still be as `record` has it.
    pub(crate) async fn run(
        &self,
        record: &StackRecord,
        task: Task,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<Report> {
        if !matches!(task, Task::Dismiss { .. }) {
            self.require_place(&record.stack.name, record.stack.place.as_ref()).await?;
        }
        let is_active = !matches!(task, Task::Dismiss { .. } | Task::Decline { .. }) && !policy.hand_over;
        let site = Site {
            uses_host: is_active && self.has_things_on_a_host(record)?,
            ..self.site(record.stack.place.clone())
        };
        self.start(
            Begin::On(record),
            Arc::new(Operation { id: self.fresh_id(), task, policy, site }),
            control,
        )
        .await
    }

    fn uses_host(&self, changes: &[Change]) -> bool {
        changes.iter().any(|change| {
            (change.kind != ChangeKind::Record && self.is_of_a_host(&change.type_name))
                || self.uses_host(&change.parts)
        })
    }

    pub(crate) fn has_things_on_a_host(&self, record: &StackRecord) -> Result<bool> {
        for object in self.store(|store, _| store.objects(&record.key))? {
            let child = object
                .physical_id()
                .filter(|_| object.type_name == STACK_TYPE)
                .map(|id| self.by_id(&id))
                .transpose()?
                .flatten();
            if self.is_of_a_host(&object.type_name)
                || child.map_or(Ok(false), |child| self.has_things_on_a_host(&child))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn start(
        &self,
        begin: Begin<'_>,
        operation: Arc<Operation>,
        control: &RunControl,
    ) -> Result<Report> {
        if control.stop.is_cancelled() {
            return Err(Error::Refused { message: "stopped before the operation began".into(), hint: None });
        }
        if operation.site.uses_host && operation.policy.is_confined {
            return Err(confined());
        }
        let begun = self.retry_store(control, |store, host, is_again| {
            match is_again.then(|| store.find_begun(&operation, host)) {
                Some(Ok(None)) | None => {
                    store.begin(begin, operation.clone(), control.claim.as_ref(), host).map(Some)
                }
                Some(found) => found,
            }
        });
        let (lease, start) = begun.await?.ok_or(belay_store::Error::PlanUsed)?;
        self.drive(
            OpenOperation { lease, start, entries: Vec::new(), turn_back: false, recipients: Vec::new() },
            control,
        )
        .await
    }
}
