//! The handles on stack sets, and on the organization behind them.

use belay_core::ids::Place;
use belay_core::model::{OnFailure, OperationPolicy};
use belay_core::organization::Organization;
use belay_core::sets::StackSet;

use crate::context::{ApiErrorCode, EngineContext, Error, Result};
use crate::source::lookups;

/// The stack sets of one account and region.
#[derive(Clone)]
pub struct StackSets {
    /// With that account's credentials.
    pub(super) cx: EngineContext,
    /// With the caller's, which read the URLs that it gives.
    pub(super) caller: EngineContext,
    pub home: Place,
    /// The caller administers the organization's sets from another account.
    pub(super) is_delegated: bool,
    /// For the instances' stacks.
    pub(super) policy: OperationPolicy,
    /// Set if a stack acts on its own set.
    pub(super) fence: Option<belay_store::Fence>,
}

/// The sets of every account and their operations, as the store has them.
#[derive(Clone)]
pub struct Rollouts {
    pub(crate) cx: EngineContext,
}

impl StackSets {
    pub(crate) async fn open(cx: &EngineContext, policy: OperationPolicy) -> Result<StackSets> {
        // A stack that was never made whole is of no use to its instance.
        let mut policy = OperationPolicy { on_failure: OnFailure::Delete, ..policy };
        let home = cx.cloud().accounts.place().await?;
        policy.request.author = cx.known_author();
        Ok(StackSets { home, cx: cx.clone(), caller: cx.clone(), is_delegated: false, policy, fence: None })
    }

    pub fn rollouts(&self) -> Rollouts {
        Rollouts { cx: self.cx.clone() }
    }

    /// The sets of the caller's organization, if it is a delegated administrator there.
    pub async fn delegated(mut self) -> Result<StackSets> {
        let (Place { partition, account, region }, fleet) =
            (self.home.clone(), &self.caller.cloud().organizations);
        let refused = || Error::invalid("Account used is not a delegated administrator");
        let management =
            fleet.management().await?.filter(|management| *management != account).ok_or_else(refused)?;
        let root = self.caller.at_root().in_region(&region);
        let role =
            format!("arn:{partition}:iam::{management}:role/{}", belay_store::AccountScope::USUAL_ROLE);
        self.cx =
            root.assuming((root.cloud().accounts.place().await?.account != management).then_some(&role));
        (self.home.account, self.is_delegated) = (management, true);
        if self.cx.cloud().organizations.is_delegate(&account).await? { Ok(self) } else { Err(refused()) }
    }

    /// The items of a file in S3, parted by commas or lines.
    pub async fn fetch_list(&self, url: &str) -> Result<Vec<String>> {
        Ok(list_in(&self.fetch(url).await?))
    }

    pub(super) fn can_see(&self, set: &StackSet) -> bool {
        set.permissions.is_service_managed || !self.is_delegated
    }

    /// A deleted set is found only by its id.
    pub fn find(&self, name_or_id: &str) -> Result<Option<StackSet>> {
        let name_or_id = name_or_id.split_once(":stackset/").map_or(name_or_id, |(_, id)| id);
        Ok(self.cx.store(|store, _| store.set(&self.home, name_or_id))?.filter(|set| self.can_see(set)))
    }

    pub fn require(&self, name_or_id: &str) -> Result<StackSet> {
        self.find(name_or_id)?.ok_or_else(|| no_such_set(name_or_id))
    }

    pub(super) fn require_live(&self, name_or_id: &str) -> Result<StackSet> {
        self.find(name_or_id)?.filter(|set| !set.is_deleted).ok_or_else(|| no_such_set(name_or_id))
    }

    /// Whether stack sets may use the organization. Until it is said here, the organization's own setting counts.
    pub async fn has_access(&self) -> Result<bool> {
        match self.cx.store(|store, _| store.organization_access(&self.home.account))? {
            Some(is_enabled) => Ok(is_enabled),
            // The CLI with the management account's own credentials needs no further permission.
            None if !self.policy.api.needs_capabilities => self.is_management().await,
            None if self.is_management().await? => {
                Ok(self.cx.cloud().organizations.trusts_stack_sets().await?)
            }
            None => Ok(false),
        }
    }

    pub async fn set_access(&self, is_enabled: bool) -> Result<()> {
        if !self.is_management().await? {
            return Err(ApiErrorCode::InvalidOperation
                .because("This can be done only from the management account of an organization"));
        }
        Ok(self.cx.store(|store, _| store.set_organization_access(&self.home.account, is_enabled))?)
    }

    async fn is_management(&self) -> Result<bool> {
        Ok(self
            .cx
            .cloud()
            .organizations
            .management()
            .await?
            .is_some_and(|account| account == self.home.account))
    }

    pub(super) async fn require_access(&self) -> Result<()> {
        match self.has_access().await? {
            true => Ok(()),
            false => Err(Error::invalid(
                "You must enable organizations access to operate a service managed stack set",
            )),
        }
    }

    /// `None` for a self-managed set.
    pub(super) async fn organization(&self, set: &StackSet) -> Result<Option<Organization>> {
        if !set.permissions.is_service_managed {
            return Ok(None);
        }
        self.require_access().await?;
        Ok(Some(self.cx.cloud().organizations.organization().await?))
    }

    /// The text at an S3 URL, read in the caller's account.
    pub async fn fetch(&self, url: &str) -> Result<String> {
        lookups::fetch(&self.caller, url).await.map_err(|fault| Error::invalid(format!("S3 error: {fault}")))
    }
}

pub(super) fn list_in(text: &str) -> Vec<String> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

fn no_such_set(name: &str) -> Error {
    ApiErrorCode::NoSuchSet.because(format!("StackSet {name} not found"))
}

pub(super) fn overtaken(set: &StackSet, error: belay_store::Error) -> Error {
    match error {
        belay_store::Error::Rejected(belay_core::rules::Rejection::Stale(why)) => {
            ApiErrorCode::OperationInProgress
                .because(format!("Another Operation on StackSet {} got there first: {why}", set.arn()))
        }
        other => other.into(),
    }
}
