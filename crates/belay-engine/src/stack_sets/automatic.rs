//! Follows accounts as they join, leave and move between the units of a service-managed set.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use belay_core::model::OperationPolicy;
use belay_core::organization::Organization;
use belay_core::sets::{Amount, InstanceKey, OuTargets, Preferences, RolloutAction, StackSet};

use super::handle::StackSets;
use super::requests::{RolloutDraft, RolloutOptions};
use super::targeting::DeploymentTargets;
use crate::context::{EngineContext, Error, Result};

/// Each instance that a unit has gained, or lost, with that unit.
type Moves = BTreeMap<InstanceKey, String>;

/// Queues an operation for each set whose units' accounts have changed. `queued` is told of each.
pub(crate) async fn follow_organizations(
    cx: &EngineContext,
    policy: &OperationPolicy,
    queued: impl Fn(),
) -> Result<()> {
    let mut known: HashMap<String, Organization> = HashMap::new();
    let mut due = Vec::new();
    for set in cx.store(|store, _| store.automatic_sets())?.into_iter().filter(|set| !set.units.is_empty()) {
        let look = async {
            let sets =
                StackSets::open(&cx.in_region(&set.home.region).assuming(&set.via), policy.clone()).await?;
            if sets.home != set.home || !sets.has_access().await? {
                return Ok(None);
            }
            let organization = match known.get(&set.home.account) {
                Some(organization) => organization.clone(),
                None => sets.cx.cloud().organizations.organization().await?,
            };
            Ok::<_, Error>(Some((sets, organization)))
        };
        match look.await {
            Ok(Some((sets, organization))) => {
                known.insert(set.home.account.clone(), organization.clone());
                due.extend((now(&set, &organization) != set.units).then_some((sets, set, organization)));
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(set = set.name, "cannot read the organization: {error}"),
        }
    }
    let open = cx.store(|store, _| store.open_rollouts(None))?;
    // A definition that may yet roll back is given to no new account.
    due.retain(|(_, set, _)| !open.iter().any(|rollout| rollout.set == set.id && rollout.holder.is_some()));
    let open = open.into_iter().map(|rollout| rollout.set);
    let busy: BTreeSet<_> = open.chain(due.iter().map(|(_, set, _)| set.id.clone())).collect();
    for (sets, set, organization) in due {
        let mut first = set.auto.iter().flat_map(|auto| &auto.depends_on);
        if !first.any(|arn| arn.split_once(":stackset/").is_some_and(|(_, id)| busy.contains(id))) {
            match sets.catch_up(set, organization).await {
                // Another server has done it.
                Err(error) if error.is_race() => {}
                result => result?,
            }
            queued();
        }
    }
    Ok(())
}

fn now(set: &StackSet, organization: &Organization) -> BTreeMap<String, OuTargets> {
    let reach = |(unit, reach): (&String, &OuTargets)| {
        (unit.clone(), OuTargets { accounts: organization.accounts_in(unit), ..reach.clone() })
    };
    set.units.iter().map(reach).collect()
}

/// The spots of the accounts for which `test` holds, given whether they were and are in a unit.
fn instance_keys(
    old: &BTreeMap<String, OuTargets>,
    new: &BTreeMap<String, OuTargets>,
    test: fn(bool, bool) -> bool,
) -> Moves {
    let mut moves = Moves::new();
    for ((unit, old), new) in old.iter().zip(new.values()) {
        for account in old
            .accounts
            .union(&new.accounts)
            .filter(|each| test(old.accounts.contains(*each), new.accounts.contains(*each)))
        {
            // An account that leaves loses its instances, however it came by them.
            let is_meant = |region: &&String| !new.accounts.contains(account) || old.admits(account, region);
            moves.extend(old.regions.iter().filter(is_meant).map(|region| {
                (InstanceKey { account: account.clone(), region: region.clone() }, unit.clone())
            }));
        }
    }
    moves
}

impl StackSets {
    /// A move is a delete, and a create that is queued behind it.
    async fn catch_up(&self, mut set: StackSet, organization: Organization) -> Result<()> {
        let new = now(&set, &organization);
        // An account that moves while the units are listed can be missed, so one reading is no proof.
        if now(&set, &self.cx.cloud().organizations.organization().await?) != new {
            return Ok(());
        }
        let stayed = instance_keys(&set.units, &new, |was, is| was && is);
        let (left, joined) = (
            instance_keys(&set.units, &new, |was, is| was && !is),
            instance_keys(&set.units, &new, |was, is| !was && is),
        );
        let index = self.index_with(&set, Some(organization))?;
        let is_doomed = |instance_key: &InstanceKey| {
            left.contains_key(instance_key)
                && !stayed.contains_key(instance_key)
                && index.instances.contains_key(instance_key)
        };
        let leaving: Vec<_> = left
            .keys()
            .filter(|instance_key| is_doomed(instance_key))
            .map(|instance_key| index.target(instance_key.clone(), None))
            .collect();
        let joining = joined.iter().filter(|(instance_key, _)| {
            is_doomed(instance_key) || !index.instances.contains_key(instance_key)
        });
        // An override reaches the accounts that a unit had then, and no later one.
        let fresh = |(instance_key, unit): (&InstanceKey, &String)| {
            let mut target = index.target(instance_key.clone(), Some(unit.clone()));
            target.overrides = Default::default();
            target
        };
        let joining: Vec<_> = joining.map(fresh).collect();

        let everywhere = Some(Amount::Percent(100));
        let preferences = Preferences {
            tolerance: everywhere,
            concurrency: everywhere,
            regions_in_parallel: Some(true),
            ..Preferences::default()
        };
        let (run, retains) = (
            RolloutOptions { preferences, ..RolloutOptions::default() },
            set.auto.as_ref().is_some_and(|auto| auto.retains),
        );
        let mut launches = Vec::new();
        set.units = new;
        for (action, targets) in
            [(RolloutAction::Delete { retains }, leaving), (RolloutAction::Create, joining)]
        {
            if !targets.is_empty() {
                launches.push(
                    self.launch(
                        RolloutDraft::on(set.clone(), action, targets),
                        &DeploymentTargets::default(),
                        &run,
                    )
                    .await?,
                );
                set.version += 1;
            }
        }
        set.version += u64::from(launches.is_empty());
        Ok(self.cx.store(|store, _| store.launch(&set, &launches, self.fence.as_ref()))?)
    }
}
