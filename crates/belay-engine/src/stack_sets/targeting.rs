//! Which accounts and regions a request means.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::organization::{AccountSelection, Filter, Organization};
use belay_core::sets::{Instance, InstanceKey, OuTargets, StackSet, Target};
use belay_store::AccountScope;

use super::handle::StackSets;
use super::reading::no_such_instance;
use crate::context::{ApiErrorCode, Error, Result};

const MOST_UNITS: usize = 50;
pub(super) const MOST_INSTANCES: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct DeploymentTargets {
    pub selection: AccountSelection,
    pub regions: Vec<String>,
}

/// A set's instances, and the organization if it is service-managed.
pub(super) struct InstanceIndex {
    pub organization: Option<Organization>,
    pub instances: BTreeMap<InstanceKey, Instance>,
}

impl DeploymentTargets {
    pub fn is_empty(&self) -> bool {
        self.selection.is_empty() && self.regions.is_empty()
    }

    /// Such as `us-gov-west-1`.
    pub fn is_region(text: &str) -> bool {
        let Some((name, number)) = text.rsplit_once('-') else { return false };
        text.len() <= 24
            && matches!(number.as_bytes(), [b'1'..=b'9'])
            && name.contains('-')
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
    }

    fn check(&self, organization: Option<&Organization>, must_exist: bool) -> Result<()> {
        let AccountSelection { accounts, units, filter } = &self.selection;
        let unknown = units
            .iter()
            .find(|unit| must_exist && organization.is_some_and(|known| !known.units.contains_key(*unit)));
        Err(Error::invalid(if self.selection.is_empty() || self.regions.is_empty() {
            "Both the accounts or organizational units, and the regions, must be specified".to_owned()
        } else if let Some(account) = accounts.iter().find(|account| !AccountScope::is_account(account)) {
            format!("Account {account} should have 12 digits")
        } else if let Some(region) = self.regions.iter().find(|region| !DeploymentTargets::is_region(region))
        {
            format!("Region {region} is not valid")
        } else if organization.is_none() && !units.is_empty() {
            "OrganizationalUnitIds are supported only with the SERVICE_MANAGED permission model".to_owned()
        } else if units.len() > MOST_UNITS {
            format!("At most {MOST_UNITS} organizational units can be given at once")
        } else if let Some(unit) = unknown {
            format!("OrganizationalUnit {unit} is not in the organization")
        } else if accounts.is_empty() && matches!(filter, Some(Filter::Intersection | Filter::Difference)) {
            "Accounts must be specified with the AccountFilterType INTERSECTION or DIFFERENCE".to_owned()
        } else {
            return Ok(());
        }))
    }
}

impl StackSets {
    pub(super) async fn index(&self, set: &StackSet) -> Result<InstanceIndex> {
        let organization = self.organization(set).await?;
        self.index_with(set, organization)
    }

    pub(super) fn index_with(
        &self,
        set: &StackSet,
        organization: Option<Organization>,
    ) -> Result<InstanceIndex> {
        let instances = self
            .rollouts()
            .instances(set, None, usize::MAX)?
            .into_iter()
            .map(|each| (each.instance_key.clone(), each));
        Ok(InstanceIndex { organization, instances: instances.collect() })
    }
}

impl InstanceIndex {
    /// It starts with the overrides that its instance has.
    pub fn target(&self, instance_key: InstanceKey, unit: Option<String>) -> Target {
        let (instance, member) = (
            self.instances.get(&instance_key),
            self.organization.as_ref().and_then(|known| known.members.get(&instance_key.account)),
        );
        Target {
            unit: unit.or_else(|| instance?.unit.clone()),
            overrides: instance.map(|instance| instance.overrides.clone()).unwrap_or_default(),
            is_suspended: member.is_some_and(|member| member.is_suspended),
            ..Target::new(instance_key)
        }
    }

    /// Targets whether or not they have an instance yet. The set comes to follow the units.
    pub fn spread(&self, set: &mut StackSet, selected: &DeploymentTargets) -> Result<Vec<Target>> {
        selected.check(self.organization.as_ref(), true)?;
        let AccountSelection { accounts, units, filter } = &selected.selection;
        let chosen: BTreeMap<_, _> = match &self.organization {
            None => accounts.iter().map(|account| (account.clone(), None)).collect(),
            Some(_) if units.is_empty() => {
                return Err(Error::invalid(
                    "OrganizationalUnitIds are required with the SERVICE_MANAGED permission model",
                ));
            }
            Some(_) if *filter == Some(Filter::Union) || (filter.is_none() && !accounts.is_empty()) => {
                return Err(Error::invalid(
                    "To create instances in units and accounts together, AccountFilterType must be INTERSECTION or DIFFERENCE",
                ));
            }
            Some(organization) => {
                for unit in units {
                    let reach = set.units.entry(unit.clone()).or_insert_with(|| OuTargets {
                        accounts: organization.accounts_in(unit),
                        ..OuTargets::default()
                    });
                    selected.regions.iter().for_each(|region| reach.follow(region, &selected.selection));
                }
                organization
                    .select(&selected.selection)
                    .into_iter()
                    .map(|(account, unit)| (account, Some(unit)))
                    .collect()
            }
        };
        let regions: BTreeSet<_> = selected.regions.iter().collect();
        let instance_keys = chosen.iter().flat_map(|(account, unit)| {
            regions
                .iter()
                .map(move |&region| (InstanceKey { account: account.clone(), region: region.clone() }, unit))
        });
        let targets: Vec<_> = instance_keys
            .take(MOST_INSTANCES + 1)
            .map(|(instance_key, unit)| self.target(instance_key, unit.clone()))
            .collect();
        match self.instances.len()
            + targets.iter().filter(|target| !self.instances.contains_key(&target.instance_key)).count()
        {
            ..=MOST_INSTANCES => Ok(targets),
            _ => Err(ApiErrorCode::LimitExceeded
                .because(format!("A stack set can have at most {MOST_INSTANCES} instances"))),
        }
    }

    /// Targets among the instances: all of them, for an empty selection.
    pub fn pick(&self, selected: &DeploymentTargets) -> Result<Vec<Target>> {
        if !selected.is_empty() {
            selected.check(self.organization.as_ref(), false)?;
        }
        let accounts: BTreeSet<_> = selected.selection.accounts.iter().collect();
        let is_meant = |Instance { instance_key, unit, .. }: &&Instance| match &self.organization {
            _ if selected.is_empty() => true,
            _ if !selected.regions.contains(&instance_key.region) => false,
            Some(organization) => {
                organization.reaches(&selected.selection, &instance_key.account, unit.as_deref())
            }
            None => accounts.contains(&instance_key.account),
        };
        Ok(self
            .instances
            .values()
            .filter(is_meant)
            .map(|instance| self.target(instance.instance_key.clone(), None))
            .collect())
    }

    /// As [`InstanceIndex::pick`], but each account that is named by itself must have its instances.
    pub fn pick_existing(&self, set: &StackSet, selected: &DeploymentTargets) -> Result<Vec<Target>> {
        let targets = self.pick(selected)?;
        let named = selected.selection.accounts.iter().filter(|_| selected.selection.units.is_empty());
        let mut instance_keys = named.flat_map(|account| {
            selected
                .regions
                .iter()
                .map(|region| InstanceKey { account: account.clone(), region: region.clone() })
        });
        match instance_keys.find(|instance_key| !self.instances.contains_key(instance_key)) {
            Some(instance_key) => Err(no_such_instance(set, &instance_key)),
            None if targets.is_empty() && !selected.is_empty() => Err(ApiErrorCode::NoSuchInstance
                .because(format!("StackSet {} has no instance among these targets", set.id))),
            None => Ok(targets),
        }
    }

    /// Deployments pass over an instance that is inoperable.
    pub fn operable(&self, mut targets: Vec<Target>) -> Vec<Target> {
        targets
            .retain(|target| !self.instances.get(&target.instance_key).is_some_and(Instance::is_inoperable));
        targets
    }

    /// The set stops following the units that are being emptied, in those regions.
    pub fn withdraw(&self, set: &mut StackSet, selected: &DeploymentTargets) {
        let AccountSelection { accounts, units, filter } = &selected.selection;
        let is_whole = accounts.is_empty() || matches!(filter, None | Some(Filter::None | Filter::Union));
        let Some(organization) = self.organization.as_ref().filter(|_| is_whole) else { return };
        set.units.retain(|followed, reach| {
            if units.iter().any(|unit| organization.encloses(unit, followed)) {
                reach.regions.retain(|region| !selected.regions.contains(region));
            }
            !reach.regions.is_empty() && !selected.is_empty()
        });
    }
}
