//! Stack sets. Every instance is an ordinary stack, deployed under a role in its account.
//!
//! An operation is recorded whole before anything runs. Any number of workers then claim its
//! targets from the store, so the one that asked for it may go away.

mod automatic;
mod definition;
mod preview;
mod reading;
mod requests;
mod resource;
mod target;
mod targeting;
mod worker;

use belay_core::ids::Place;
use belay_core::model::{OnFailure, OperationPolicy};
use belay_core::organization::Organization;
use belay_core::sets::StackSet;

pub use definition::SetRequest;
pub use preview::SetPlan;
pub use requests::{Overrides, RolloutOptions};
pub(crate) use resource::{SET_TYPE, SetResource};
pub use targeting::DeploymentTargets;

use crate::engine::Engine;
use crate::error::{ApiErrorCode, Error, Result};
use crate::service::CloudFormationApi;

/// The stack sets of one account and region.
#[derive(Clone)]
pub struct StackSets {
    /// With that account's credentials.
    engine: Engine,
    /// With the caller's, which read the URLs that it gives.
    caller: Engine,
    pub home: Place,
    /// The caller administers the organization's sets from another account.
    is_delegated: bool,
    /// For the instances' stacks.
    policy: OperationPolicy,
}

impl Engine {
    pub async fn sets(&self, policy: OperationPolicy) -> Result<StackSets> {
        // A stack that was never made whole is of no use to its instance.
        let policy = OperationPolicy { on_failure: OnFailure::Delete, ..policy };
        Ok(StackSets {
            home: self.cloud.accounts.place().await?,
            engine: self.clone(),
            caller: self.clone(),
            is_delegated: false,
            policy,
        })
    }
}

impl CloudFormationApi {
    pub async fn sets(&self, is_delegated: bool) -> Result<StackSets> {
        let sets = self.engine().sets(self.usual_policy()).await?;
        if is_delegated { sets.delegated().await } else { Ok(sets) }
    }

    /// Tells the server that a stack set may have work for it.
    pub fn wake(&self) {
        self.service.wake.notify_one();
    }
}

impl StackSets {
    /// The sets of the caller's organization, if it is a delegated administrator there.
    pub async fn delegated(mut self) -> Result<StackSets> {
        let (Place { partition, account, region }, fleet) =
            (self.home.clone(), &self.caller.cloud.organizations);
        let refused = || Error::invalid("Account used is not a delegated administrator");
        let management =
            fleet.management().await?.filter(|management| *management != account).ok_or_else(refused)?;
        let root = self.caller.at_root().in_region(&region);
        let role =
            format!("arn:{partition}:iam::{management}:role/{}", belay_store::AccountScope::USUAL_ROLE);
        self.engine =
            root.assuming((root.cloud.accounts.place().await?.account != management).then_some(&role));
        (self.home.account, self.is_delegated) = (management, true);
        if self.engine.cloud.organizations.is_delegate(&account).await? { Ok(self) } else { Err(refused()) }
    }

    /// The items of a file in S3, parted by commas or lines.
    pub async fn fetch_list(&self, url: &str) -> Result<Vec<String>> {
        let text = self.fetch(url).await?;
        Ok(text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
    }

    fn can_see(&self, set: &StackSet) -> bool {
        set.permissions.is_service_managed || !self.is_delegated
    }

    /// A deleted set is found only by its id.
    pub fn find(&self, name_or_id: &str) -> Result<Option<StackSet>> {
        let name_or_id = name_or_id.split_once(":stackset/").map_or(name_or_id, |(_, id)| id);
        Ok(self.engine.store(|store, _| store.set(&self.home, name_or_id))?.filter(|set| self.can_see(set)))
    }

    pub fn require(&self, name_or_id: &str) -> Result<StackSet> {
        self.find(name_or_id)?.ok_or_else(|| no_such_set(name_or_id))
    }

    fn require_live(&self, name_or_id: &str) -> Result<StackSet> {
        self.find(name_or_id)?.filter(|set| !set.is_deleted).ok_or_else(|| no_such_set(name_or_id))
    }

    /// Whether stack sets may use the organization. Until it is said here, the organization's own setting counts.
    pub async fn has_access(&self) -> Result<bool> {
        match self.engine.store(|store, _| store.organization_access(&self.home.account))? {
            Some(is_enabled) => Ok(is_enabled),
            // Whoever runs the CLI with the management account's own credentials needs no further leave.
            None if !self.policy.needs_capabilities => self.is_management().await,
            None if self.is_management().await? => {
                Ok(self.engine.cloud.organizations.trusts_stack_sets().await?)
            }
            None => Ok(false),
        }
    }

    pub async fn set_access(&self, is_enabled: bool) -> Result<()> {
        if !self.is_management().await? {
            return Err(ApiErrorCode::InvalidOperation
                .because("This can be done only from the management account of an organization"));
        }
        Ok(self.engine.store(|store, _| store.set_organization_access(&self.home.account, is_enabled))?)
    }

    async fn is_management(&self) -> Result<bool> {
        Ok(self
            .engine
            .cloud
            .organizations
            .management()
            .await?
            .is_some_and(|account| account == self.home.account))
    }

    async fn require_access(&self) -> Result<()> {
        match self.has_access().await? {
            true => Ok(()),
            false => Err(Error::invalid(
                "You must enable organizations access to operate a service managed stack set",
            )),
        }
    }

    /// `None` for a self-managed set.
    async fn organization(&self, set: &StackSet) -> Result<Option<Organization>> {
        if !set.permissions.is_service_managed {
            return Ok(None);
        }
        self.require_access().await?;
        Ok(Some(self.engine.cloud.organizations.organization().await?))
    }

    /// The text at an S3 URL, read in the caller's account.
    pub async fn fetch(&self, url: &str) -> Result<String> {
        self.caller.fetch(url).await.map_err(|fault| Error::invalid(format!("S3 error: {fault}")))
    }
}

fn no_such_set(name: &str) -> Error {
    ApiErrorCode::NoSuchSet.because(format!("StackSet {name} not found"))
}
