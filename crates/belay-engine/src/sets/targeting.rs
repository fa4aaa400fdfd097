//! Which accounts and regions a request means.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::organization::{Filter, Organization, Selection};
use belay_core::sets::{Instance, Reach, Spot, StackSet, Target};
use belay_store::Tie;

use super::Sets;
use super::reading::no_such_instance;
use crate::error::{Denial, Error, Result};

const MOST_UNITS: usize = 50;
pub(super) const MOST_INSTANCES: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Aim {
    pub selection: Selection,
    pub regions: Vec<String>,
}

/// A set's instances, and the organization if it is service-managed.
pub(super) struct Field {
    pub organization: Option<Organization>,
    pub instances: BTreeMap<Spot, Instance>,
}

impl Aim {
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
        let Selection { accounts, units, filter } = &self.selection;
        let unknown = units
            .iter()
            .find(|unit| must_exist && organization.is_some_and(|known| !known.units.contains_key(*unit)));
        Err(Error::invalid(if self.selection.is_empty() || self.regions.is_empty() {
            "Both the accounts or organizational units, and the regions, must be specified".to_owned()
        } else if let Some(account) = accounts.iter().find(|account| !Tie::is_account(account)) {
            format!("Account {account} should have 12 digits")
        } else if let Some(region) = self.regions.iter().find(|region| !Aim::is_region(region)) {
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

impl Sets {
    pub(super) async fn field(&self, set: &StackSet) -> Result<Field> {
        let organization = self.organization(set).await?;
        self.field_in(set, organization)
    }

    pub(super) fn field_in(&self, set: &StackSet, organization: Option<Organization>) -> Result<Field> {
        let instances =
            self.engine.instances(set, None, usize::MAX)?.into_iter().map(|each| (each.spot.clone(), each));
        Ok(Field { organization, instances: instances.collect() })
    }
}

impl Field {
    /// It starts with the overrides that its instance has.
    pub fn target(&self, spot: Spot, unit: Option<String>) -> Target {
        let (instance, member) = (
            self.instances.get(&spot),
            self.organization.as_ref().and_then(|known| known.members.get(&spot.account)),
        );
        Target {
            unit: unit.or_else(|| instance?.unit.clone()),
            overrides: instance.map(|instance| instance.overrides.clone()).unwrap_or_default(),
            is_suspended: member.is_some_and(|member| member.is_suspended),
            ..Target::new(spot)
        }
    }

    /// Targets whether or not they have an instance yet. The set comes to follow the units.
    pub fn spread(&self, set: &mut StackSet, aim: &Aim) -> Result<Vec<Target>> {
        aim.check(self.organization.as_ref(), true)?;
        let Selection { accounts, units, filter } = &aim.selection;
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
                    let reach = set.units.entry(unit.clone()).or_insert_with(|| Reach {
                        accounts: organization.accounts_in(unit),
                        ..Reach::default()
                    });
                    reach.regions.extend(aim.regions.iter().cloned());
                }
                organization
                    .select(&aim.selection)
                    .into_iter()
                    .map(|(account, unit)| (account, Some(unit)))
                    .collect()
            }
        };
        let regions: BTreeSet<_> = aim.regions.iter().collect();
        let spots = chosen.iter().flat_map(|(account, unit)| {
            regions
                .iter()
                .map(move |&region| (Spot { account: account.clone(), region: region.clone() }, unit))
        });
        let targets: Vec<_> =
            spots.take(MOST_INSTANCES + 1).map(|(spot, unit)| self.target(spot, unit.clone())).collect();
        match self.instances.len()
            + targets.iter().filter(|target| !self.instances.contains_key(&target.spot)).count()
        {
            ..=MOST_INSTANCES => Ok(targets),
            _ => Err(Denial::LimitExceeded
                .because(format!("A stack set can have at most {MOST_INSTANCES} instances"))),
        }
    }

    /// Targets among the instances: all of them, for an empty aim.
    pub fn pick(&self, aim: &Aim) -> Result<Vec<Target>> {
        if !aim.is_empty() {
            aim.check(self.organization.as_ref(), false)?;
        }
        let accounts: BTreeSet<_> = aim.selection.accounts.iter().collect();
        let is_meant = |Instance { spot, unit, .. }: &&Instance| match &self.organization {
            _ if aim.is_empty() => true,
            _ if !aim.regions.contains(&spot.region) => false,
            Some(organization) => organization.reaches(&aim.selection, &spot.account, unit.as_deref()),
            None => accounts.contains(&spot.account),
        };
        Ok(self
            .instances
            .values()
            .filter(is_meant)
            .map(|instance| self.target(instance.spot.clone(), None))
            .collect())
    }

    /// As [`Field::pick`], but each account that is named by itself must have its instances.
    pub fn pick_existing(&self, set: &StackSet, aim: &Aim) -> Result<Vec<Target>> {
        let targets = self.pick(aim)?;
        let named = aim.selection.accounts.iter().filter(|_| aim.selection.units.is_empty());
        let mut spots = named.flat_map(|account| {
            aim.regions.iter().map(|region| Spot { account: account.clone(), region: region.clone() })
        });
        match spots.find(|spot| !self.instances.contains_key(spot)) {
            Some(spot) => Err(no_such_instance(set, &spot)),
            None if targets.is_empty() && !aim.is_empty() => Err(Denial::NoSuchInstance
                .because(format!("StackSet {} has no instance among these targets", set.id))),
            None => Ok(targets),
        }
    }

    /// Deployments pass over an instance that is inoperable.
    pub fn operable(&self, mut targets: Vec<Target>) -> Vec<Target> {
        targets.retain(|target| !self.instances.get(&target.spot).is_some_and(Instance::is_inoperable));
        targets
    }

    /// The set stops following the units that are being emptied, in those regions.
    pub fn withdraw(&self, set: &mut StackSet, aim: &Aim) {
        let Selection { accounts, units, filter } = &aim.selection;
        let is_whole = accounts.is_empty() || matches!(filter, None | Some(Filter::None | Filter::Union));
        let Some(organization) = self.organization.as_ref().filter(|_| is_whole) else { return };
        set.units.retain(|followed, reach| {
            if units.iter().any(|unit| organization.encloses(unit, followed)) {
                reach.regions.retain(|region| !aim.regions.contains(region));
            }
            !reach.regions.is_empty() && !aim.is_empty()
        });
    }
}
