//! Plans and deploys the stacks of one command.

use async_trait::async_trait;
use belay_core::machine::{OperationResult, Report};
use belay_core::model::{AppName, OperationPolicy, Pending, Stack};
use belay_core::rules::LeaseState;
use belay_store::StackRecord;

use super::handle::Stacks;
use crate::context::{Diagnostics, EngineContext, Error, Result, RunControl, locate};

use crate::planning::Plan;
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
    /// Under `--each`, the stacks that keep their changes, whatever became of the later stacks.
    pub changed_first: Vec<String>,
    /// Of the last stack that was tried.
    pub result: Result<OperationResult>,
}

struct DeployStep {
    /// `None` if nothing had to change.
    result: Option<OperationResult>,
    /// Under `--each`, the stack whose turn it was, unless that was the last.
    turn_of: Option<String>,
}

impl Stacks {
    /// The plans of the dependencies if none of them changes, and then the one plan that there is to run.
    pub async fn plan_all(
        &self,
        order: DeploymentOrder,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> Result<Vec<Plan>> {
        control.unless_stopped(self.check_all(&order)).await?;
        let (mut plans, stack) = control.unless_stopped(self.gather(order, policy, control)).await?;
        let (plan, warnings) = control.unless_stopped(self.plan_one(stack, policy, control)).await?;
        reviewer.warn(&warnings);
        plans.push(plan);
        Ok(plans)
    }

    /// Deploys the stacks as one transaction.
    pub async fn deploy_all(
        &self,
        order: DeploymentOrder,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> DeploymentsReport {
        let mut recovered = Vec::new();
        let deploy = async {
            control.unless_stopped(self.check_all(&order)).await?;
            for stack in order.dependencies.iter().chain([&order.named]) {
                let groups = recovery::unfinished_groups(&self.cx, &stack.name)?;
                let due = Vec::from_iter(groups.into_iter().filter(is_finishable));
                recovered.extend(finish_first(&self.cx, &due, policy, reviewer, &sparing(control)).await?);
            }
            for stack in
                order.dependencies.iter().chain([&order.named]).filter(|_| !order.dependencies.is_empty())
            {
                let cx = &self.reach(stack).await?;
                let due = recovery::blocking_operations(&locate::locate(cx, &stack.name, false).await?);
                recovered.extend(finish_first(cx, &due, policy, reviewer, &sparing(control)).await?);
            }
            let (unchanged, stack) = control.unless_stopped(self.gather(order, policy, control)).await?;
            for plan in unchanged {
                let record = locate::by_id(&self.cx, &plan.stack_id())?;
                record
                    .into_iter()
                    .for_each(|record| reviewer.deployed(&Deployed::Unchanged(Box::new(record.stack))));
            }
            self.deploy_one(stack, policy, reviewer, &mut recovered, control).await
        };
        let result = deploy.await.map(|step| step.result.unwrap_or(OperationResult::Succeeded));
        DeploymentsReport { recovered, changed_first: Vec::new(), result }
    }

    /// Deploys the stacks of an app one by one, and stops at the first that does not succeed.
    pub async fn deploy_each(
        &self,
        app: StackSource,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        control: &RunControl,
    ) -> DeploymentsReport {
        let (mut recovered, mut changed_first) = (Vec::new(), Vec::new());
        let deploy = async {
            for turn in 0.. {
                let mut app = app.clone();
                app.source.extras.app.iter_mut().for_each(|app| app.only = Some(turn));
                match self.deploy_one(app, policy, reviewer, &mut recovered, control).await? {
                    DeployStep { result: None | Some(OperationResult::Succeeded), turn_of: None } => break,
                    DeployStep { result: None, .. } => {}
                    DeployStep { result: Some(OperationResult::Succeeded), turn_of } => {
                        changed_first.extend(turn_of)
                    }
                    DeployStep { result: Some(result), .. } => return Ok(result),
                }
            }
            Ok(OperationResult::Succeeded)
        };
        let result = deploy.await;
        DeploymentsReport { recovered, changed_first, result }
    }

    /// The named stack with the plans of its dependencies, if none of those changes. Otherwise all as one app.
    async fn gather(
        &self,
        mut order: DeploymentOrder,
        policy: &OperationPolicy,
        control: &RunControl,
    ) -> Result<(Vec<Plan>, StackSource)> {
        let name = order.named.name.clone();
        let unfinished = recovery::unfinished_groups(&self.cx, &name)?;
        if let Some(stuck) = unfinished.iter().find(|group| group.stack.revision.is_some()) {
            let hint = format!("run `belay recover {}` first", stuck.stack.name);
            return Err(Error::refused(
                format!("the last deployment of `{name}` has not finished its cleanup"),
                hint,
            ));
        }
        let is_resumed =
            unfinished.iter().any(|group| group.stack.app_name() == Some(AppName::WithDependencies(&name)));
        let mut unchanged = Vec::new();
        for stack in order.dependencies.iter().filter(|_| !is_resumed) {
            // A plan may fail by itself for what the others do, as by dropping an import.
            match self.plan_one(stack.clone(), &unverified(policy), control).await {
                Ok((plan, _)) if plan.is_idle => unchanged.push(plan),
                _ => break,
            }
        }
        if unchanged.len() == order.dependencies.len() && !is_resumed {
            return Ok((unchanged, order.named));
        }
        // The app is in the named stack's region, where its alarms and its checks are expected.
        let region = order.named.region.clone();
        for stack in order.dependencies.iter_mut().filter(|stack| stack.region.is_none() && region.is_some())
        {
            stack.region = Some(self.cx.cloud().accounts.region().await?.1);
        }
        Ok((Vec::new(), StackSource { region, ..order.into_app(AppName::WithDependencies(&name)).named }))
    }

    async fn plan_one(
        &self,
        stack: StackSource,
        policy: &OperationPolicy,
        control: &RunControl,
    ) -> Result<(Plan, Diagnostics)> {
        let stacks = Stacks { cx: self.reach(&stack).await? };
        stacks
            .plan(&stack.name, stack.source, under_roles(policy, &stacks.cx), control)
            .await
            .map_err(cdk::advise_bootstrap)
    }

    /// Runs a plan that has been reviewed.
    pub async fn deploy(&self, plan: Plan, control: &RunControl) -> Result<Deployed> {
        let name = plan.stack.clone();
        // An app that has nothing to do for one deployment leaves no record.
        let name = AppName::parse(&name).filter(|app| !app.lasts()).map_or(name.as_str(), AppName::bare);
        Ok(match self.apply(plan, control).await? {
            Some(report) => Deployed::Ran(Box::new(report)),
            None => Deployed::Unchanged(Box::new(locate::find(&self.cx, name).await?.stack)),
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
        let groups =
            Vec::from_iter(recovery::unfinished_groups(&self.cx, name)?.into_iter().filter(is_finishable));
        let mut reports = finish_first(&self.cx, &groups, policy, reviewer, control).await?;
        let records = recovery::interrupted(&locate::locate(&self.cx, name, false).await?);
        reports.extend(finish_first(&self.cx, &records, policy, reviewer, control).await?);
        Ok(reports)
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

    /// What had to be finished first is added to `recovered`.
    async fn deploy_one(
        &self,
        stack: StackSource,
        policy: &OperationPolicy,
        reviewer: &dyn Reviewer,
        recovered: &mut Vec<Report>,
        control: &RunControl,
    ) -> Result<DeployStep> {
        let stacks = Stacks { cx: self.reach(&stack).await? };
        let (StackSource { name, source, .. }, policy) = (stack, &under_roles(policy, &stacks.cx));
        let (stacks, located) = control.unless_stopped(stacks.prepare(&name, source, control)).await?;
        let (cx, sparing) = (&stacks.cx, sparing(control));
        let mut blocking = recovery::interrupted_sweeps_in(cx, &name)?;
        blocking.retain(|record| located.located.is_here(record));
        blocking.extend(recovery::blocking_operations(&located.located));
        let earlier = finish_first(cx, &blocking, policy, reviewer, &sparing).await?;
        // The resources of a failed creation must be gone before the stack is created again.
        if let Some(stuck) = earlier.iter().find(|report| report.stack.blocks_deployment()) {
            reviewer.deployed(&Deployed::Ran(Box::new(stuck.clone())));
            return Ok(DeployStep { result: Some(stuck.verdict), turn_of: None });
        }
        recovered.extend(earlier);
        let planned = control.unless_stopped(stacks.plan_located(located, policy.clone(), control)).await;
        let (mut plan, warnings) = planned.map_err(cdk::advise_bootstrap)?;
        reviewer.warn(&warnings);
        let is_early_turn =
            plan.desired().and_then(|desired| desired.app.as_ref()).is_some_and(|app| app.only.is_some());
        let turn_of = plan.members.first().filter(|_| is_early_turn).map(|member| member.stack.clone());
        if is_early_turn && plan.summary.changes.is_empty() {
            return Ok(DeployStep { result: None, turn_of });
        }
        if !plan.is_idle {
            reviewer.approve(&mut plan).await?;
        }
        let deployed = stacks.deploy(plan, control).await?;
        reviewer.deployed(&deployed);
        Ok(DeployStep {
            result: if let Deployed::Ran(report) = deployed { Some(report.verdict) } else { None },
            turn_of,
        })
    }
}

/// Whether it needs nobody's decision to go on.
fn is_finishable(StackRecord { stack, work, .. }: &StackRecord) -> bool {
    *work == LeaseState::Interrupted
        || (*work == LeaseState::Idle && matches!(stack.pending, Some(Pending::Rollback | Pending::Cleanup)))
}

/// The deployment that waits for earlier work may want the data that it would delete.
fn sparing(control: &RunControl) -> RunControl {
    RunControl { withdraws_consent: true, ..control.clone() }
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
