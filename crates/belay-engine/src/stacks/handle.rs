//! Planning, applying and destroying one stack.

use std::collections::BTreeSet;

use belay_core::machine::Report;
use belay_core::model::{OperationPolicy, Task};

use crate::context::{Diagnostics, EngineContext, Error, Result, RunControl, locate};
use crate::driver;
use crate::planning::{self, DestroyPlan, Plan, plan_file};
use crate::source::Source;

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
        let located = planning::prepare(&self.cx, name, source, control).await?;
        planning::plan(&self.cx, located, policy, control).await
    }

    /// Runs a plan if its stack is still as it was planned from. `None` if there was nothing to do.
    pub async fn apply(&self, plan: Plan, control: &RunControl) -> Result<Option<Report>> {
        driver::apply(&self.cx, plan, control).await
    }

    /// Its secrets are encrypted with the store's key.
    pub fn write_plan(&self, plan: &Plan) -> Result<String> {
        plan_file::write_plan(&self.cx, plan)
    }

    pub fn read_plan(&self, bytes: &[u8]) -> Result<Plan> {
        plan_file::read_plan(&self.cx, bytes)
    }

    /// `None` if there is no such stack.
    pub async fn plan_destroy(&self, name: &str, policy: OperationPolicy) -> Result<Option<DestroyPlan>> {
        match locate::locate_live(&self.cx, name).await {
            Err(Error::NoSuchStack(_)) => Ok(None),
            found => planning::plan_destroy(&self.cx, found?, policy).map(Some),
        }
    }

    pub async fn destroy(&self, plan: DestroyPlan, control: &RunControl) -> Result<Report> {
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
                    "`belay history {name}` lists its revisions; an operation that failed made none, and `belay store prune` removes old ones"
                ),
            )
        })?;
        let mut source = Source::desired(format!("revision {serial}"), revision.desired);
        source.extras.is_earlier_revision = true;
        Ok(source)
    }
}
