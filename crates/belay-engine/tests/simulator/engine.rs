//! Every call into belay's engine, as the commands that a user has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use belay_core::Value;
use belay_core::change::Change;
use belay_core::group::Verdict;
use belay_core::ids::Place;
use belay_core::machine::{OperationResult, OrphanView, Report};
use belay_core::model::{AppName, OperationPolicy, Pending, Recipient, Stack};
use belay_core::organization::AccountSelection;
use belay_core::outside::{Accounts, AssumeTarget};
use belay_core::sets::{InstanceKey, InstanceStatus, Rollout, RolloutStatus, TargetState, WaveSpec};
use belay_engine::source::DeploymentOrder;
pub use belay_engine::stack_sets::RolloutOptions;
use belay_engine::stack_sets::{DeploymentTargets, RolloutStaging, SetPlan, SetRequest};
use belay_engine::stacks::{Recovered, Sweep};
use belay_engine::{
    DestroyPlan, Engine, Error, LeaseState, Plan, Progress, Recovery, RunControl, Source, StackRecord,
};
use belay_store::{KeySource, SecretCipher, Store};

use crate::accounts::{ACCOUNTS, Credentials, REGIONS, home};
use crate::design::SECRET;
use crate::layout::SHOP;
use crate::process::{Connection, Process};
use crate::seeds::trace;
use crate::template::instance_path;

pub const SET: &str = "base";

#[derive(Clone, Debug)]
pub enum Command {
    Deploy { stack: String, template: String, imports: BTreeMap<String, String> },
    DeployApp { file: String, folder: PathBuf, moves: BTreeMap<String, String> },
    RollBackTo { stack: String, revision: u64 },
    Destroy { stack: String },
    Sweep { stack: Option<String>, retained: bool },
    Dismiss { stack: String, orphan: String },
    Push { stack: String, state: String },
    DeploySet { template: String, options: RolloutOptions, waves: Vec<WaveSpec> },
    DestroySet,
}

/// A command that has been planned, and that another process may apply.
pub enum Planned {
    Deploy(Box<Plan>),
    File(String),
    Destroy(Option<Box<DestroyPlan>>),
    Sweep(Vec<Sweep>),
    Dismiss(Vec<Sweep>),
    Push { stack: String, state: String },
    DeploySet(Box<(SetPlan, OperationPolicy, RolloutOptions)>),
    DestroySet,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    NothingToDo,
    Succeeded,
    RolledBack,
    /// A rollout has closed. Its record tells how.
    RolledOut,
    /// It waits for a person.
    Held,
    NeedsAttention,
    /// belay says that it changed nothing.
    Refused(String),
    Interrupted(String),
}

/// What `belay list` and `belay show` tell of a stack.
#[derive(Clone, Debug)]
pub struct StackView {
    pub name: String,
    pub arn: String,
    pub place: Place,
    pub outputs: BTreeMap<String, String>,
    pub revision: Option<u64>,
    pub has_open_operation: bool,
    /// It has gone as far as it may, and waits for its parent's or its rollout's verdict.
    pub is_prepared: bool,
    pub is_being_destroyed: bool,
    pub is_unfinished: bool,
    pub has_parent: bool,
    /// It is the record of an app, and no stack.
    pub is_app: bool,
}

/// The newest rollout of the set, with each instance under its path.
#[derive(Debug)]
pub struct RolloutView {
    pub number: u64,
    pub status: RolloutStatus,
    pub targets: BTreeMap<String, TargetState>,
    pub current_instances: Vec<String>,
}

pub struct Belay {
    process: Arc<Process>,
    engine: Engine,
    control: RunControl,
}

impl Planned {
    /// The changes that the reviewer is shown, with the instance's path if they are for one.
    pub fn changes(&self) -> Vec<(Option<String>, &[Change])> {
        match self {
            Planned::Deploy(plan) => vec![(None, &plan.summary.changes)],
            Planned::Destroy(Some(plan)) => vec![(None, &plan.summary.changes)],
            Planned::DeploySet(plan) => (plan.0.plans.iter())
                .filter_map(|(key, summary)| Some((Some(path_of(key)), &summary.as_ref().ok()?.changes[..])))
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn orphans(&self) -> Vec<OrphanView> {
        match self {
            Planned::Sweep(sweeps) | Planned::Dismiss(sweeps) => {
                sweeps.iter().flat_map(|sweep| sweep.orphans.clone()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Belay {
    pub fn new(process: &Arc<Process>, place: Place, parallel: usize) -> Belay {
        Belay {
            process: process.clone(),
            engine: engine_at(process, place).expect("the store opens"),
            control: RunControl { parallel, observer: Arc::new(observe), ..RunControl::default() },
        }
    }

    pub fn on_any_host(self) -> Belay {
        Belay { engine: self.engine.on_any_host(true), ..self }
    }

    /// As Ctrl-C does.
    pub fn stopper(&self) -> impl FnOnce() + use<> {
        let stop = self.control.stop.clone();
        move || stop.cancel()
    }

    /// An error is a refusal.
    pub async fn plan(&self, command: Command, policy: &OperationPolicy) -> Result<Planned, String> {
        self.try_plan(command, notifying(policy)).await.map_err(|error| error.summary())
    }

    async fn try_plan(&self, command: Command, policy: OperationPolicy) -> Result<Planned, Error> {
        let Belay { engine, control, .. } = self;
        let deployment = async |stack: &str, source, policy| {
            Ok::<_, Error>(Planned::Deploy(Box::new(
                engine.stacks().plan(stack, source, policy, control).await?.0,
            )))
        };
        Ok(match command {
            Command::Deploy { stack, template, imports } => {
                deployment(&stack, source(&template)?.with_imports(imports), policy).await?
            }
            Command::DeployApp { file, folder, moves } => {
                let source = Source::app_file("app".into(), file.as_bytes(), folder, BTreeMap::new());
                let order = DeploymentOrder::single(&app_record(), source.map_err(Error::Template)?);
                deployment(&app_record(), order.with_moves(moves).named.source, policy).await?
            }
            Command::RollBackTo { stack, revision } => {
                deployment(&stack, engine.stacks().earlier_revision(&stack, revision).await?, policy).await?
            }
            Command::Destroy { stack } => {
                Planned::Destroy(engine.stacks().plan_destroy(&stack, policy).await?.map(Box::new))
            }
            Command::Sweep { stack, retained } => {
                Planned::Sweep(engine.orphans().plan_sweep(stack.as_deref(), retained)?)
            }
            Command::Dismiss { stack, orphan } => {
                Planned::Dismiss(engine.orphans().plan_dismissal(&stack, &[orphan])?)
            }
            Command::Push { stack, state } => Planned::Push { stack, state },
            Command::DeploySet { template, options, waves } => {
                let staging = RolloutStaging { waves, ..RolloutStaging::default() };
                let request = SetRequest { source: Some(source(&template)?), ..SetRequest::default() };
                let accounts = ACCOUNTS.map(String::from).into();
                let targets = DeploymentTargets {
                    selection: AccountSelection { accounts, ..AccountSelection::default() },
                    regions: REGIONS.map(String::from).into(),
                };
                let plan = engine
                    .stack_sets(policy.clone())
                    .await?
                    .preview(SET, &request, targets, &staging, control)
                    .await?;
                if let Some(error) = plan.plans.iter().find_map(|(_, summary)| summary.as_ref().err()) {
                    return Err(Error::invalid(error.summary()));
                }
                Planned::DeploySet(Box::new((plan, policy, options)))
            }
            Command::DestroySet => Planned::DestroySet,
        })
    }

    /// As `belay plan --out` does. Only a deployment has a plan file.
    pub fn save(&self, planned: Planned) -> Planned {
        match planned {
            Planned::Deploy(plan) => {
                Planned::File(self.engine.stacks().write_plan(&plan).expect("the plan is written"))
            }
            other => other,
        }
    }

    pub async fn apply(&self, planned: Planned) -> Outcome {
        self.try_apply(planned).await.unwrap_or_else(Outcome::from)
    }

    async fn try_apply(&self, planned: Planned) -> Result<Outcome, Error> {
        let Belay { engine, control, .. } = self;
        let mut reports = Vec::new();
        match planned {
            Planned::Deploy(plan) => reports.extend(engine.stacks().apply(*plan, control).await?),
            Planned::File(text) => reports
                .extend(engine.stacks().apply(engine.stacks().read_plan(text.as_bytes())?, control).await?),
            Planned::Destroy(None) => {}
            Planned::Destroy(Some(plan)) => reports.push(engine.stacks().destroy(*plan, control).await?),
            Planned::Sweep(sweeps) => {
                for sweep in sweeps {
                    let engine = engine_at(&self.process, place_of(&sweep.record.stack))?;
                    reports.extend(
                        engine
                            .orphans()
                            .sweep(&sweep, notifying(&OperationPolicy::default()), control)
                            .await?,
                    );
                }
            }
            Planned::Dismiss(dismissals) => {
                for dismissal in dismissals {
                    reports.push(engine.orphans().dismiss(&dismissal, control).await?);
                }
            }
            Planned::Push { stack, state } => {
                engine.states().push(&stack, &engine.states().read_state(&state)?, true)?;
                return Ok(Outcome::Succeeded);
            }
            Planned::DeploySet(plan) => {
                let (plan, policy, options) = *plan;
                let rollout = engine.stack_sets(policy).await?.deploy(plan, &options).await?;
                return Ok(rolled_out(&engine.rollouts().run_rollout(&rollout, control).await?));
            }
            Planned::DestroySet => {
                let sets = engine.stack_sets(OperationPolicy::default()).await?;
                if sets.find(SET)?.is_some() {
                    let (everywhere, options) = (DeploymentTargets::default(), RolloutOptions::default());
                    let rollout = sets.delete_instances(SET, &everywhere, false, &options).await?;
                    engine.rollouts().run_rollout(&rollout, control).await?;
                    return Ok(Outcome::RolledOut);
                }
            }
        }
        Ok(worst(&reports))
    }

    /// As `belay recover` does with no stack named. An instance that someone has changed with credentials
    /// of their own is then recovered by name, with those, as the error tells the user to.
    pub async fn recover(&self, rollback: bool) -> Outcome {
        self.try_recover(&Recovery { rollback, ..Recovery::default() }).await.unwrap_or_else(Outcome::from)
    }

    async fn try_recover(&self, recovery: &Recovery) -> Result<Outcome, Error> {
        let unfinished_elsewhere = || {
            let mut records = self.engine.records().list()?;
            records.retain(|StackRecord { stack, work, .. }| {
                let is_unfinished = stack.pending.is_some() || *work == LeaseState::Interrupted;
                is_unfinished && stack.holder.is_none() && stack.parent.is_none() && place_of(stack) != home()
            });
            Ok::<_, Error>(records)
        };
        let had_any = !unfinished_elsewhere()?.is_empty();
        let mut all = self.engine.stacks().recover(None, recovery, &(), &self.control).await?;
        let elsewhere = unfinished_elsewhere()?;
        if had_any || !elsewhere.is_empty() {
            all.retain(|recovered| !matches!(recovered, Recovered::StackFailed(_)));
        }
        for StackRecord { stack, .. } in elsewhere {
            let stacks = engine_at(&self.process, place_of(&stack))?.stacks();
            all.extend(stacks.recover(Some(&stack.name), recovery, &(), &self.control).await?);
        }
        let outcome = |recovered| match recovered {
            Recovered::Stack(report) => worst(&[*report]),
            Recovered::Rollout(rollout) => rolled_out(&rollout),
            Recovered::Held(_) => Outcome::Held,
            Recovered::Kept(_) => Outcome::NeedsAttention,
            Recovered::Done | Recovered::Running(..) | Recovered::Skipped => Outcome::NothingToDo,
            Recovered::StackFailed(error) | Recovered::RolloutFailed(error) => error.into(),
        };
        Ok(all.into_iter().map(outcome).max().unwrap_or(Outcome::NothingToDo))
    }

    /// As `belay commit` and `belay rollback` do, or their like for an app or a set.
    pub async fn decide(&self, verdict: Verdict) -> Outcome {
        self.try_decide(verdict).await.unwrap_or_else(Outcome::from)
    }

    async fn try_decide(&self, verdict: Verdict) -> Result<Outcome, Error> {
        let (stacks, rollouts, control) = (self.engine.stacks(), self.engine.rollouts(), &self.control);
        if let Some(rollout) = self.held_rollout() {
            match verdict {
                Verdict::Commit => drop(rollouts.decide(&rollout, verdict)?),
                _ => rollouts.turn_back(&rollout)?,
            }
            return Ok(rolled_out(&rollouts.run_rollout(&rollout, control).await?));
        }
        let held = self.records().into_iter().find(|record| record.stack.is_held_for_person());
        let (name, recovery) =
            (held.expect("belay said that something is held").stack.name, Recovery::default());
        let report = match verdict {
            Verdict::Commit => Some(stacks.commit(&stacks.find_held(&name).await?, recovery, control).await?),
            _ => stacks.undo(&stacks.find_failure(&name).await?, recovery, control).await?,
        };
        Ok(worst(report.as_slice()))
    }

    fn held_rollout(&self) -> Option<Rollout> {
        let open = self.engine.rollouts().open_rollouts().expect("the store reads");
        open.into_iter().find(Rollout::is_held_for_person)
    }

    /// The wave that a person is asked about. A stack or an app has only the first.
    pub fn held_wave(&self) -> usize {
        self.held_rollout().and_then(|rollout| rollout.waves).map_or(0, |waves| waves.current)
    }

    /// Of the stacks, and then of the apps.
    fn records(&self) -> Vec<StackRecord> {
        let lists = [self.engine.records().list(), self.engine.apps().list()];
        lists.into_iter().flat_map(|list| list.expect("the store reads")).collect()
    }

    pub async fn pull(&self, stack: &str) -> Result<String, String> {
        self.engine.states().pull(stack, None).await.map_err(|error| error.summary())
    }

    pub fn stacks(&self) -> Vec<StackView> {
        let view = |StackRecord { stack, work, .. }| StackView {
            arn: stack.id(None),
            place: place_of(&stack),
            has_open_operation: work != LeaseState::Idle,
            is_prepared: stack.awaits_verdict()
                || (stack.pending == Some(Pending::Decision) && stack.holder.is_some()),
            is_being_destroyed: stack.deletion_started.is_some(),
            is_unfinished: stack.pending.is_some(),
            has_parent: stack.parent.is_some(),
            is_app: stack.app_name().is_some(),
            outputs: stack
                .outputs
                .into_iter()
                .map(|(name, output)| (name, output.value.to_string()))
                .collect(),
            revision: stack.revision,

            name: stack.name,
        };
        self.records().into_iter().map(view).collect()
    }

    pub fn orphans(&self) -> Vec<OrphanView> {
        self.engine.orphans().list(None).expect("the store reads")
    }

    /// The ids of the stack's deployments and destroys, oldest first.
    pub async fn operations(&self, stack: &str) -> Vec<String> {
        use belay_core::model::TaskKind::{Dismiss, Push};
        let history = self.engine.records().history(stack).await.unwrap_or_default();
        let history = history.into_iter().filter(|entry| !matches!(entry.entry.kind, Dismiss | Push));
        history.map(|entry| entry.entry.operation.to_string()).collect()
    }

    pub fn last_rollout(&self) -> Option<RolloutView> {
        let rollouts = self.engine.rollouts();
        let set = rollouts.all_sets().expect("the store reads").into_iter().find(|set| set.name == SET)?;
        let rollout = rollouts.operations(&set).expect("the store reads").into_iter().next()?;
        let targets = rollouts.targets(&rollout, None, 99).expect("the store reads");
        let mut instances = rollouts.instances(&set, None, 99).expect("the store reads");
        instances.retain(|instance| instance.status(set.definition.edition) == InstanceStatus::Current);
        Some(RolloutView {
            number: rollout.number,
            status: rollout.status,
            targets: targets.iter().map(|target| (path_of(&target.instance_key), target.state)).collect(),
            current_instances: instances.iter().map(|instance| path_of(&instance.instance_key)).collect(),
        })
    }
}

pub fn app_record() -> String {
    AppName::App(SHOP).record()
}

fn engine_at(process: &Arc<Process>, place: Place) -> Result<Engine, Error> {
    let cipher = SecretCipher::new(KeySource::Hex("ab".repeat(32)));
    let store = Store::open(Box::new(Connection::new(process.clone())), cipher)?;
    let cloud = Credentials { process: process.clone(), place }.visit(&AssumeTarget::default());
    Ok(Engine::new(Arc::new(store), Arc::new(Vec::new()), process.clone(), cloud))
}

/// A stack of scripts alone has no place.
fn place_of(stack: &Stack) -> Place {
    stack.place.clone().unwrap_or_else(home)
}

fn path_of(key: &InstanceKey) -> String {
    instance_path(SET, &key.account, &key.region)
}

fn source(template: &str) -> Result<Source, Error> {
    Source::template("template".into(), template.as_bytes(), "/".into(), BTreeMap::new())
        .map_err(Error::Template)
}

fn notifying(policy: &OperationPolicy) -> OperationPolicy {
    let recipients = vec![Recipient::Url(Value::from("http://hook").into_secret())];
    OperationPolicy { recipients, ..policy.clone() }
}

fn observe(progress: Progress<'_>) {
    if let Progress::Event(event) = progress {
        assert!(!format!("{event:?}").contains(SECRET), "a secret shows in {event:?}");
        trace(|| format!("{} {} {:?} {:?}", event.logical_id, event.status, event.physical_id, event.reason));
    }
}

fn rolled_out(rollout: &Rollout) -> Outcome {
    if rollout.is_held_for_person() { Outcome::Held } else { Outcome::RolledOut }
}

fn worst(reports: &[Report]) -> Outcome {
    match reports.iter().map(|report| report.verdict).max() {
        None => Outcome::NothingToDo,
        Some(OperationResult::Succeeded) => Outcome::Succeeded,
        Some(OperationResult::RolledBack) => Outcome::RolledBack,
        Some(OperationResult::Held) => Outcome::Held,
        Some(OperationResult::NeedsAttention) => Outcome::NeedsAttention,
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Outcome {
        match error {
            Error::Interrupted { .. } => Outcome::Interrupted(error.summary()),
            _ => Outcome::Refused(error.summary()),
        }
    }
}
