//! Planning, applying and destroying one stack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use belay_core::machine::{OperationResult, Report};
use belay_core::model::{Lifecycle, Object, OperationPolicy, Revision, Task};
use belay_core::review::Approved;

use super::hosts;
use crate::context::aws_home::check_home;
use crate::context::{Diagnostics, EngineContext, Error, Progress, Result, RunControl, locate};
use crate::planning::{self, DestroyPlan, LocatedSource, Plan, check_replaced, plan_file};
use crate::source::Source;
use crate::{apps, driver};

/// The stacks that the credentials lead to.
#[derive(Clone)]
pub struct Stacks {
    pub(crate) cx: EngineContext,
}

impl Stacks {
    /// Makes a plan, changing nothing. The diagnostics are its warnings.
    pub async fn plan(
        &self,
        name: &str,
        source: Source,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<(Plan, Diagnostics)> {
        let (stacks, located) = self.prepare(name, source, control).await?;
        stacks.plan_located(located, policy, control).await
    }

    /// With the stacks of the region that an app is planned in.
    pub(super) async fn prepare(
        &self,
        name: &str,
        mut source: Source,
        control: &RunControl,
    ) -> Result<(Stacks, LocatedSource)> {
        let cx =
            if source.is_app() { apps::place(&self.cx, &mut source, control).await } else { self.cx.clone() };
        let located = planning::prepare(&cx, name, source, control).await?;
        Ok((Stacks { cx }, located))
    }

    pub(super) async fn plan_located(
        &self,
        located: LocatedSource,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<(Plan, Diagnostics)> {
        let (mut plan, warnings) = planning::plan(&self.cx, located, policy, control).await?;
        check_replaced(&plan.summary.changes, &plan.operation.policy.replace)?;
        apps::finish_plan(&self.cx, &mut plan, control)?;
        Ok((plan, warnings))
    }

    /// Runs a plan if its stack is still as it was planned from. `None` if there was nothing to do.
    pub async fn apply(&self, plan: Plan, control: &RunControl) -> Result<Option<Report>> {
        let cx = &match plan.place().filter(|_| !plan.members.is_empty()) {
            Some(place) => self.cx.in_region(&place.region),
            None => self.cx.trying(&plan.operation.policy.request.assembly_roles).await,
        };
        let (name, protection) = (plan.stack.clone(), plan.protection);
        if let Some(home) = plan.desired().and_then(|desired| desired.aws_home.as_ref()) {
            check_home(cx, &name, home, None).await?;
        }
        let lives = cx.store(|store, host| store.stacks(Some(&name), host))?;
        let record = lives
            .into_iter()
            .find(|record| record.stack.lineage == plan.lineage && !record.stack.is_deleted());
        if let Some((record, deployment)) = record.as_ref().zip(plan.deployment()) {
            hosts::check_children(cx, &record.key, Some(&deployment.approved))?;
        }
        let mut report = driver::apply(cx, plan, control).await?;
        // Protection is set as the deployment begins, but lifted only once it has succeeded.
        if let (Some(false), Some(record), Some(report)) = (protection, record, &mut report)
            && report.verdict == OperationResult::Succeeded
            && let Err(error) = cx.store(|store, host| store.protect(&record.key, false, None, host))
        {
            control
                .tell(Progress::Warning(&format!("`{name}` is deployed, but is still protected: {error}")));
            report.verdict = OperationResult::NeedsAttention;
        }
        Ok(report)
    }

    /// Its secrets are encrypted with the store's key.
    pub fn write_plan(&self, plan: &Plan) -> Result<String> {
        let mut plan = plan.clone();
        plan.operation.policy.request.author = self.cx.known_author();
        plan_file::write_plan(&self.cx, &plan)
    }

    pub fn read_plan(&self, bytes: &[u8]) -> Result<Plan> {
        plan_file::read_plan(&self.cx, bytes)
    }

    /// `None` if there is no such stack.
    pub async fn plan_destroy(&self, name: &str, policy: OperationPolicy) -> Result<Option<DestroyPlan>> {
        match locate::locate_live(&self.cx, name).await {
            Err(Error::NoSuchStack(_)) => Ok(None),
            found => planning::plan_destroy(&self.cx, found?, policy).await.map(Some),
        }
    }

    pub async fn destroy(&self, plan: DestroyPlan, control: &RunControl) -> Result<Report> {
        if !plan.policy.hand_over {
            hosts::check_children(&self.cx, &plan.record.key, None)?;
        }
        driver::run(&self.cx, &plan.record, Task::Destroy { skip: BTreeSet::new() }, plan.policy, control)
            .await
    }

    /// An earlier revision, with all that its nested stacks read then, to be deployed like any other source.
    pub async fn earlier_revision(&self, name: &str, serial: u64) -> Result<Source> {
        let record = locate::locate_live(&self.cx, name).await?;
        let revision = self.cx.store(|store, _| store.revision(&record.key, serial))?.ok_or_else(|| {
            Error::refused(
                format!("the stack `{name}` has no revision {serial}"),
                format!(
                    "`belay history {name}` lists its revisions; an operation that failed made none, and old ones may be pruned"
                ),
            )
        })?;
        let moves = renamed_since(&revision, &self.cx.store(|store, _| store.objects(&record.key))?);
        let mut desired = revision.desired;
        // Its secrets may have been rotated since.
        std::sync::Arc::make_mut(&mut desired).forget_secrets(&Approved::anything());
        let app = desired.app.as_deref().map(|app| belay_core::model::AppState { only: None, ..app.clone() });
        let mut source = Source::desired(format!("revision {serial}"), desired);
        source.extras.app = app;
        source.extras.is_earlier_revision = true;
        source.extras.moves = if source.is_app() { BTreeMap::new() } else { moves };
        Ok(source)
    }
}

/// For each logical id of the revision that is free now, the one that its resource has been given since.
fn renamed_since(revision: &Revision, objects: &[Object]) -> BTreeMap<String, String> {
    let bound = objects.iter().filter(|object| object.lifecycle == Lifecycle::Bound);
    let now: HashMap<_, _> = bound.map(|object| (&object.id, object.logical_id())).collect();
    let then = revision.desired.bound_template.resources.iter().map(|resource| resource.logical_id.as_str());
    let (then, taken): (HashSet<_>, HashSet<_>) = (then.collect(), now.values().copied().collect());
    let renamed = |(old, id): (&String, _)| {
        let new = now.get(id).filter(|new| !then.contains(**new) && !taken.contains(old.as_str()))?;
        Some((old.clone(), (*new).to_owned()))
    };
    revision.bindings.iter().filter_map(renamed).collect()
}
