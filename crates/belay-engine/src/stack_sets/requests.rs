//! Turns a request into an operation, and records it.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::ids::Digest;
use belay_core::model::OperationPolicy;
use belay_core::sets::{
    Definition, DriftCounts, InstanceKey, Preferences, RegionProgress, Rollout, RolloutAction, RolloutPhase,
    RolloutSpec, RolloutStatus, StackSet, Target,
};
use belay_core::{Map, Value};
use belay_store::NewRollout;

use super::definition::{SetRequest, source_of};
use super::handle::{StackSets, overtaken};
use super::targeting::DeploymentTargets;
use crate::context::{ApiErrorCode, Error, Result, locate};

const MOST_QUEUED: usize = 10_000;
/// How often a request is tried again after another got to the set first.
const MOST_TRIES: usize = 50;

/// How an operation is to run.
#[derive(Clone, Debug, Default)]
pub struct RolloutOptions {
    /// The caller's name for it, and what stands for all that was asked.
    pub id: Option<(String, Digest)>,
    pub preferences: Preferences,
    pub is_atomic: bool,
    /// The ARN of a stack whose verdict an atomic operation is to wait for.
    pub holder: Option<String>,
    pub waves: Option<belay_core::sets::Waves>,
}

/// `None` keeps all that an instance has. Otherwise a parameter that is left out returns to the
/// set's value, and one without a value keeps its override.
pub type Overrides = Option<BTreeMap<String, Option<String>>>;

/// An operation that is ready to be recorded.
pub(super) struct RolloutDraft {
    /// As the operation leaves it, one version on.
    pub set: StackSet,
    /// The definition that it replaces, if it does.
    pub previous: Option<Definition>,
    pub action: RolloutAction,
    pub targets: Vec<Target>,
}

impl RolloutDraft {
    pub fn on(set: StackSet, action: RolloutAction, targets: Vec<Target>) -> RolloutDraft {
        RolloutDraft { set: StackSet { version: set.version + 1, ..set }, previous: None, action, targets }
    }
}

impl StackSets {
    /// Saves the new definition, which stays whatever becomes of the rollout.
    pub async fn update(
        &self,
        name: &str,
        request: &SetRequest,
        selected: &DeploymentTargets,
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        if request.auto.is_some() && !selected.is_empty() {
            return Err(Error::invalid(
                "AutoDeployment cannot be changed together with deployment targets or regions",
            ));
        }
        self.submit(name, selected, run, |old| async move {
            let mut set = self.revise(old.clone(), request).await?;
            let index = self.index(&set).await?;
            // Accounts that came and went while it was off are not caught up with.
            if let Some(organization) =
                index.organization.as_ref().filter(|_| !old.auto.is_some_and(|auto| auto.is_enabled))
            {
                set.units
                    .iter_mut()
                    .for_each(|(unit, reach)| reach.accounts = organization.accounts_in(unit));
            }
            let targets = index.operable(index.pick_existing(&set, selected)?);
            Ok(RolloutDraft { set, previous: Some(old.definition), action: RolloutAction::Update, targets })
        })
        .await
    }

    pub async fn create_instances(
        &self,
        name: &str,
        selected: &DeploymentTargets,
        overrides: &Overrides,
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        self.submit(name, selected, run, |mut set| async move {
            let index = self.index(&set).await?;
            let targets = index.operable(index.spread(&mut set, selected)?);
            Ok(RolloutDraft::on(set.clone(), RolloutAction::Create, overridden(&set, targets, overrides)?))
        })
        .await
    }

    pub async fn update_instances(
        &self,
        name: &str,
        selected: &DeploymentTargets,
        overrides: &Overrides,
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        self.submit(name, selected, run, |set| async move {
            let index = self.index(&set).await?;
            let targets = overridden(&set, index.operable(index.pick_existing(&set, selected)?), overrides)?;
            Ok(RolloutDraft::on(set, RolloutAction::Update, targets))
        })
        .await
    }

    /// An empty selection means every instance.
    pub async fn delete_instances(
        &self,
        name: &str,
        selected: &DeploymentTargets,
        retains: bool,
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        self.submit(name, selected, run, |set| self.draft_deletion(set, selected, retains)).await
    }

    pub(super) async fn draft_deletion(
        &self,
        mut set: StackSet,
        selected: &DeploymentTargets,
        retains: bool,
    ) -> Result<RolloutDraft> {
        let index = self.index(&set).await?;
        let targets = index.pick(selected)?;
        index.withdraw(&mut set, selected);
        Ok(RolloutDraft::on(set, RolloutAction::Delete { retains }, targets))
    }

    pub async fn detect_drift(&self, name: &str, run: &RolloutOptions) -> Result<Rollout> {
        let set = self.require_live(name)?;
        if let Some((id, _)) = run.id.as_ref().filter(|(id, _)| self.rollout(&set, id).is_ok()) {
            return Err(id_taken(id));
        }
        self.submit(name, &DeploymentTargets::default(), run, |set| async move {
            self.require_idle(&set)?;
            let targets = self.index_with(&set, None)?.pick(&DeploymentTargets::default())?;
            Ok(RolloutDraft::on(set, RolloutAction::DetectDrift, targets))
        })
        .await
    }

    /// Takes over stacks that have the set's template, by their ARNs.
    pub async fn import(
        &self,
        name: &str,
        stacks: &[String],
        units: &[String],
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        let selected = DeploymentTargets {
            selection: belay_core::organization::AccountSelection {
                units: units.to_vec(),
                ..Default::default()
            },
            regions: Vec::new(),
        };
        self.submit(name, &selected, run, |mut set| async move {
            let (index, mut targets) = (self.index(&set).await?, BTreeMap::new());
            if index.organization.is_some() == units.is_empty() {
                return Err(Error::invalid("OrganizationalUnitIds must be given with the SERVICE_MANAGED permission model, and with no other"));
            }
            for id in stacks.iter().collect::<BTreeSet<_>>() {
                let instance_key = self.importable(&set, id)?;
                let mut unit = None;
                if let Some(organization) = &index.organization {
                    let outside = || Error::invalid(format!("The account of {id} is in none of the organizational units"));
                    let found = units.iter().find(|unit| organization.accounts_in(unit).contains(&instance_key.account)).ok_or_else(outside)?;
                    let reach = set.units.entry(found.clone()).or_default();
                    (reach.accounts, unit) = (organization.accounts_in(found), Some(found.clone()));
                    reach.regions.insert(instance_key.region.clone());
                }
                let is_taken = index.instances.get(&instance_key).is_some_and(|instance| !instance.is_inoperable());
                if is_taken || targets.insert(instance_key.clone(), Target { stack_id: Some(id.clone()), ..index.target(instance_key.clone(), unit) }).is_some() {
                    return Err(ApiErrorCode::InvalidOperation.because(format!("StackSet {} already has an instance for {instance_key}", set.name)));
                }
            }
            Ok(RolloutDraft::on(set, RolloutAction::Import, targets.into_values().collect()))
        })
        .await
    }

    fn importable(&self, set: &StackSet, id: &str) -> Result<InstanceKey> {
        let record = locate::by_id(&self.cx, id)?
            .filter(|record| !record.stack.is_deleted() && record.stack.id(None) == id);
        let found = record.and_then(|record| Some((record.stack.place.clone()?, record.stack)));
        let (place, stack) =
            found.ok_or_else(|| ApiErrorCode::NoSuchStack.because(format!("Stack {id} does not exist")))?;
        if self.cx.store(|store, _| store.set_of(id))?.is_some_and(|other| other != set.id)
            || stack.parent.is_some()
        {
            return Err(ApiErrorCode::InvalidOperation
                .because(format!("Stack {id} already belongs to a stack set or to another stack")));
        }
        match stack.profile.parameters.has_secret() {
            true => Err(ApiErrorCode::InvalidOperation
                .because(format!("Stack {id} has NoEcho parameters, so it cannot be imported"))),
            false => Ok(InstanceKey { account: place.account, region: place.region }),
        }
    }

    /// Cancels the targets that have not started. Those that run are waited for.
    pub fn stop(&self, set: &StackSet, id: &str) -> Result<()> {
        let rollout = self.rollout(set, id)?;
        match self.cx.store(|store, _| store.stop_rollout(&set.id, rollout.number))? {
            true => Ok(()),
            false if rollout.is_held_for_person() => Err(held(&set.name)),
            false if rollout.is_open() && !rollout.is_following_verdict() => {
                Err(ApiErrorCode::InvalidOperation
                    .because(format!("Operation {id} is prepared, and goes forward or back with its stack")))
            }
            false if rollout.is_open() => Err(ApiErrorCode::InvalidOperation
                .because(format!("Operation {id} has its verdict, and can only be finished"))),
            false => Err(ApiErrorCode::InvalidOperation
                .because(format!("Operation {id} is {}, so it cannot be stopped", rollout.status))),
        }
    }

    pub(super) fn require_idle(&self, set: &StackSet) -> Result<()> {
        match self.cx.store(|store, _| store.open_rollouts(Some(&set.id)))?.first() {
            Some(open) if open.is_held_for_person() && !self.policy.api.fails_late => Err(held(&set.name)),
            Some(open) => Err(ApiErrorCode::OperationInProgress.because(format!(
                "Another Operation on StackSet {} is in progress: {}",
                set.arn(),
                open.id
            ))),
            None => Ok(()),
        }
    }

    /// Drafts an operation on the set as it is, and records it unless the set has changed meanwhile.
    pub(super) async fn submit<F>(
        &self,
        name: &str,
        selected: &DeploymentTargets,
        run: &RolloutOptions,
        draft: impl Fn(StackSet) -> F,
    ) -> Result<Rollout>
    where
        F: Future<Output = Result<RolloutDraft>>,
    {
        let mut tries = 0;
        loop {
            let set = self.require_live(name)?;
            if let Some(repeated) = self.check_request(&set, run)? {
                return Ok(repeated);
            }
            let draft = draft(set).await?;
            tries += 1;
            match self.record(draft, selected, run).await {
                Err(Error::Denied(ApiErrorCode::OperationInProgress, _)) if tries < MOST_TRIES => {}
                result => return result,
            }
        }
    }

    /// The operation that this very request has started already, if it has.
    pub(super) fn check_request(&self, set: &StackSet, run: &RolloutOptions) -> Result<Option<Rollout>> {
        if let Some((id, request)) = &run.id
            && let Some(known) = self.cx.store(|store, _| store.rollout(&set.id, id))?
        {
            let is_last =
                self.rollouts().operations(set)?.first().is_some_and(|last| last.number == known.number);
            return match (known.request == *request, is_last || known.is_open()) {
                (true, true) => Ok(Some(known)),
                (true, false) => Err(ApiErrorCode::StaleRequest
                    .because(format!("Another operation has been performed on this stack set since {id}"))),
                (false, _) => Err(id_taken(id)),
            };
        }
        if !set.is_managed {
            self.require_idle(set)?;
        } else if self.cx.store(|store, _| store.open_rollouts(Some(&set.id)))?.len() >= MOST_QUEUED {
            return Err(ApiErrorCode::LimitExceeded
                .because(format!("A stack set can have at most {MOST_QUEUED} queued operations")));
        }
        Ok(None)
    }

    pub(super) async fn record(
        &self,
        draft: RolloutDraft,
        selected: &DeploymentTargets,
        run: &RolloutOptions,
    ) -> Result<Rollout> {
        let set = draft.set.clone();
        let launch = self.launch(draft, selected, run).await?;
        self.cx
            .store(|store, _| store.launch(&set, std::slice::from_ref(&launch), self.fence.as_ref()))
            .map_err(|error| overtaken(&set, error))?;
        self.rollout(&set, &launch.rollout.id)
    }

    pub(super) async fn launch(
        &self,
        RolloutDraft { set, previous, action, mut targets }: RolloutDraft,
        selected: &DeploymentTargets,
        run: &RolloutOptions,
    ) -> Result<NewRollout> {
        targets
            .iter_mut()
            .filter(|target| target.wave > 0)
            .for_each(|target| target.state = belay_core::sets::TargetState::Waiting);
        let mut totals: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        for target in &targets {
            let (total, pending) = totals.entry(&target.instance_key.region).or_default();
            (*total, *pending) = (*total + 1, *pending + usize::from(target.wave == 0));
        }
        let is_held = run.is_atomic || run.waves.is_some();
        let regions =
            run.preferences.order(selected.regions.iter().map(String::as_str).chain(totals.keys().copied()));
        let tally = |region: &str| {
            totals.get(region).map(|&(total, pending)| RegionProgress {
                region: region.to_owned(),
                total,
                pending,
                ..RegionProgress::default()
            })
        };
        let (id, request) = run.id.clone().unwrap_or_else(|| (self.cx.uuid().to_string(), Digest::new("")));
        let rollout = Rollout {
            set: set.id.clone(),
            number: set.version,
            id,
            request,
            action,
            status: RolloutStatus::Running,
            phase: if is_held { RolloutPhase::Preparing } else { RolloutPhase::Independent },
            holder: run.holder.clone(),
            preferences: run.preferences.clone(),
            selection: selected.selection.clone(),
            partition: set.home.partition.clone(),
            administration_role: set.administration_role(),
            execution_role: set.execution_role().to_owned(),
            edition: set.definition.edition,
            redefines: previous.is_some(),
            after: Vec::new(),
            created: self.cx.host.now(),
            ended: None,
            reason: None,
            regions: regions.into_iter().filter_map(tally).collect(),
            changed: 0,
            drift_counts: DriftCounts { total: targets.len(), ..DriftCounts::default() },
            waves: run.waves.clone(),
        };
        let rollout_spec =
            RolloutSpec { previous: previous.filter(|_| is_held), ..self.rollout_spec(&set).await? };
        Ok(NewRollout { rollout, rollout_spec, targets })
    }

    pub(super) async fn rollout_spec(&self, set: &StackSet) -> Result<RolloutSpec> {
        let mut via = self.cx.credentials.via.clone();
        if let Some(role) = set.administration_role() {
            // AWS's stock role trusts only CloudFormation. The execution role trusts the whole account.
            let is_usable = set.permissions.administration_role.is_some()
                || self.cx.assuming([&role]).cloud().accounts.place().await.is_ok();
            via.extend(is_usable.then_some(role));
        }
        Ok(RolloutSpec {
            definition: set.definition.clone(),
            previous: None,
            policy: OperationPolicy {
                request: belay_core::model::Request {
                    author: self.policy.request.author.clone(),
                    ..Default::default()
                },
                ..self.policy.clone()
            },
            origin: self.cx.at_root().cloud().accounts.place().await?.account,
            via,
            has_check_commands: self.has_check_commands(set)?,
            starter: self.needs_host(set)?.then(|| self.cx.host.owner()),
        })
    }
}

pub(super) fn overridden(
    set: &StackSet,
    mut targets: Vec<Target>,
    overrides: &Overrides,
) -> Result<Vec<Target>> {
    let Some(overrides) = overrides else { return Ok(targets) };
    let source = source_of("template", &set.definition, &Value::Null)?;
    let declared = source.parameter_names();
    let unknown: Vec<_> =
        overrides.keys().filter(|name| !declared.contains(name)).map(String::as_str).collect();
    if !unknown.is_empty() {
        return Err(Error::invalid(format!(
            "Parameters: [{}] do not exist in the template",
            unknown.join(", ")
        )));
    }
    let given = source.marked(
        overrides.iter().filter_map(|(name, text)| Some((name.clone(), text.clone()?.into()))).collect(),
    );
    for target in &mut targets {
        let value =
            |name: &String| Some((name.clone(), given.get(name).or(target.overrides.get(name))?.clone()));
        target.overrides = Value::Map(overrides.keys().filter_map(value).collect::<Map>());
    }
    Ok(targets)
}

pub(super) fn held(set: &str) -> Error {
    Error::refused(
        format!("the stack set `{set}` has an operation that is held before its commit"),
        format!("run `belay set commit {set}` or `belay set rollback {set}` first"),
    )
}

fn id_taken(id: &str) -> Error {
    ApiErrorCode::OperationIdTaken.because(format!("Operation {id} already exists"))
}
