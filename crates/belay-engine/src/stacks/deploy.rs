//! Plans and deploys the stacks of one command, in their order. Each is a transaction of its own.

use async_trait::async_trait;
use belay_core::machine::{OperationResult, Report};
use belay_core::model::{OperationPolicy, Stack};
use belay_store::StackRecord;

use super::handle::Stacks;
use crate::context::{Diagnostics, EngineContext, Error, Progress, Result, RunControl, locate};

use crate::planning::{self, Plan};
use crate::recovery::{self, Recovery};
use crate::source::{DeploymentOrder, StackSource, cdk};

/// Whoever is shown each step of a command, and may say no with an error.
#[async_trait]
pub trait Reviewer: Sync {
    /// An earlier run has left the stack half way, which has to be finished first.
    async fn approve_recovery(&self, stack: &Stack) -> Result<()>;

    /// Not asked about a plan that does nothing. It may add consent to the plan's policy.
    async fn approve(&self, plan: &mut Plan) -> Result<()>;

    fn warn(&self, diagnostics: &Diagnostics);

    fn deployed(&self, deployed: &Deployed);
}

/// How the deployment of one stack has ended.
pub enum Deployed {
    Ran(Box<Report>),
    Unchanged(Box<Stack>),
}

pub struct DeploymentsReport {
    /// The operations that had to be finished first.
    pub recovered: Vec<Report>,
    /// The dependencies that keep their changes, whatever became of the later stacks.
    pub changed_first: Vec<String>,
    /// Of the last stack that was tried.
    pub result: Result<OperationResult>,
}

impl Stacks {
    /// The plans of the dependencies, and then that of the named stack.
    pub async fn plan_all(
        &self,
        order: DeploymentOrder,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<Vec<Plan>> {
        control.unless_stopped(self.check_all(&order)).await?;
        let mut plans: Vec<Plan> = Vec::new();
        let earlier = order.dependencies.into_iter().map(|stack| (stack, unverified(policy)));
        for (stack, policy) in earlier.chain([(order.named, policy.clone())]) {
            let stacks = Stacks { cx: self.reach(&stack).await? };
            let (StackSource { name, source, .. }, policy) = (stack, under_roles(&policy, &stacks.cx));
            // The earlier plans have not run, so the exports that they would make may be missing.
            let source = if plans.iter().any(|plan| !plan.is_idle) { source.previewing() } else { source };
            let planned = control.unless_stopped(stacks.plan(&name, source, policy, control)).await;
            let (plan, warnings) = planned.map_err(cdk::advise_bootstrap)?;
            reviewer.warn(&warnings);
            plans.push(plan);
        }
        Ok(plans)
    }

    /// Deploys one stack after another, and stops at the first that does not succeed.
    pub async fn deploy_all(
        &self,
        order: DeploymentOrder,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> DeploymentsReport {
        let (mut recovered, mut changed_first) = (Vec::new(), Vec::new());
        let deploy = async {
            control.unless_stopped(self.check_all(&order)).await?;
            for stack in order.dependencies {
                let name = stack.name.clone();
                match self.deploy_one(stack, &unverified(policy), reviewer, &mut recovered, control).await? {
                    None => {}
                    Some(OperationResult::Succeeded) => changed_first.push(name),
                    Some(result) => {
                        let warning =
                            format!("`{}` was not deployed, since it needs that stack", order.named.name);
                        control.tell(Progress::Warning(&warning));
                        return Ok(result);
                    }
                }
            }
            let result = self.deploy_one(order.named, policy, reviewer, &mut recovered, control).await?;
            Ok(result.unwrap_or(OperationResult::Succeeded))
        };
        let result = deploy.await;
        DeploymentsReport { recovered, changed_first, result }
    }

    /// Runs a plan that has been reviewed.
    pub async fn deploy(&self, plan: Plan, control: &RunControl) -> Result<Deployed> {
        let name = plan.stack.clone();
        Ok(match self.apply(plan, control).await? {
            Some(report) => Deployed::Ran(Box::new(report)),
            None => Deployed::Unchanged(Box::new(locate::find(&self.cx, &name).await?.stack)),
        })
    }

    /// Finishes the stack's interrupted operations, which any other work on it must wait for.
    pub async fn finish_interrupted(
        &self,
        name: &str,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<Vec<Report>> {
        let records = recovery::interrupted(&locate::locate(&self.cx, name, false).await?);
        finish_first(&self.cx, &records, policy, reviewer, control).await
    }

    /// In the stack's region, and under its assembly's roles.
    async fn reach(&self, StackSource { region, roles, .. }: &StackSource) -> Result<EngineContext> {
        roles
            .assume(&region.as_ref().map_or_else(|| self.cx.clone(), |region| self.cx.in_region(region)))
            .await
    }

    /// Finds what it can before the first stack is touched.
    async fn check_all(&self, DeploymentOrder { dependencies, named }: &DeploymentOrder) -> Result<()> {
        for stack @ StackSource { name, source, account, .. } in dependencies.iter().chain([named]) {
            let findings = (!dependencies.is_empty()).then(|| source.check(self.cx.catalog.clone()).findings);
            if let Some(findings) = findings.filter(Diagnostics::has_errors) {
                return Err(Error::Template(Box::new(findings)));
            }
            if let Some(account) = account {
                locate::require_account(&self.reach(stack).await?, name, account).await?;
            }
        }
        Ok(())
    }

    /// `None` if nothing had to change. What had to be finished first is added to `recovered`.
    async fn deploy_one(
        &self,
        stack: StackSource,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        recovered: &mut Vec<Report>,
        control: &RunControl,
    ) -> Result<Option<OperationResult>> {
        let cx = &self.reach(&stack).await?;
        let (StackSource { name, source, .. }, policy) = (stack, &under_roles(policy, cx));
        let located = control.unless_stopped(planning::prepare(cx, &name, source, control)).await?;
        let sparing = RunControl { withdraws_consent: true, ..control.clone() };
        let mut blocking = recovery::interrupted_sweeps_in(cx, &name)?;
        blocking.retain(|record| located.located.is_here(record));
        blocking.extend(recovery::blocking_operations(&located.located));
        let earlier = finish_first(cx, &blocking, policy, reviewer, &sparing).await?;
        // The resources of a failed creation must be gone before the stack is created again.
        if let Some(stuck) = earlier.iter().find(|report| report.stack.blocks_deployment()) {
            reviewer.deployed(&Deployed::Ran(Box::new(stuck.clone())));
            return Ok(Some(stuck.verdict));
        }
        recovered.extend(earlier);
        let planned = control.unless_stopped(planning::plan(cx, located, policy.clone(), control)).await;
        let (mut plan, warnings) = planned.map_err(cdk::advise_bootstrap)?;
        reviewer.warn(&warnings);
        if !plan.is_idle {
            reviewer.approve(&mut plan).await?;
        }
        let deployed = Stacks { cx: cx.clone() }.deploy(plan, control).await?;
        reviewer.deployed(&deployed);
        Ok(if let Deployed::Ran(report) = deployed { Some(report.verdict) } else { None })
    }
}

/// The options' checks are about the stack that was named.
fn unverified(policy: &OperationPolicy) -> OperationPolicy {
    OperationPolicy { verification: Default::default(), ..policy.clone() }
}

/// The operation records its roles, so that later commands on the stack can assume them too.
fn under_roles(policy: &OperationPolicy, cx: &EngineContext) -> OperationPolicy {
    let mut policy = policy.clone();
    policy.request.assembly_roles.clone_from(&cx.credentials.via);
    policy
}

pub(super) async fn finish_first(
    cx: &EngineContext,
    records: &[StackRecord],
    policy: &OperationPolicy,
    reviewer: &dyn Reviewer,
    control: &RunControl,
) -> Result<Vec<Report>> {
    let recovery = Recovery { recipients: policy.recipients.clone(), ..Recovery::default() };
    let mut reports = Vec::new();
    for record in records {
        reviewer.approve_recovery(&record.stack).await?;
        reports.extend(recovery::recover(cx, record, &recovery, control).await?);
    }
    Ok(reports)
}
