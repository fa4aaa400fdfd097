//! Runs belay's operations as transactions. The CLI and the server call the handles that an [`Engine`] gives.
//!
//! The decisions are `belay-core`'s and the records are `belay-store`'s. What lives here is the I/O
//! between them. The modules are floors, listed from the top, and imports point down only.

mod wiring;

pub mod cloudformation;

pub mod stacks;
pub mod store_admin;

mod apps;
mod nested;
pub mod stack_sets;

mod recovery;

mod group;

mod driver;

mod planning;

pub mod source;

mod context;

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::model::OperationPolicy;
use belay_core::outside::{Cloud, Host};
use belay_core::provider::Catalog;
pub use belay_core::rules::{LeaseState, Rejection, StateFile};
use belay_store::Store;
pub use belay_store::{
    AccessKey, AccountScope, BackendResult, BackendState, DriftSummary, Error as StoreError,
};
pub use belay_store::{
    HistoryEntry, ListedStack, PageCursor, Pushed, RejectedWrite, StackRecord, StateVersion, VersionKind,
    Writer,
};
pub use context::{ApiErrorCode, Diagnostics, Error, MemberPlan, Progress, Result, RunControl};
pub use driver::fleeting_store;
pub use planning::drift::ResourceDrift;
pub use planning::drift_records::{Detection, DriftRecord};
pub use planning::guards::iam_capability;
pub use planning::{DestroyPlan, Plan};
pub use recovery::Recovery;
pub use source::{Checked, Source};
pub use wiring::offline_catalog;

use cloudformation::ApiService;
use context::EngineContext;
use stack_sets::{Rollouts, StackSets};
use stacks::{Apps, Orphans, Records, Stacks, States};
use store_admin::{AccessKeys, Maintenance, TerraformBackend};

/// One store, one host and one set of credentials. It holds nothing about any one operation, so many
/// can run on it at once.
#[derive(Clone)]
pub struct Engine {
    cx: EngineContext,
}

impl Engine {
    /// `local` has the types that need no cloud.
    pub fn new(store: Arc<Store>, local: Arc<dyn Catalog>, host: Arc<dyn Host>, cloud: Cloud) -> Engine {
        Engine { cx: EngineContext::new(store, local, host, cloud, wiring::HOOKS) }
    }

    /// With the user's word that this host stands for whichever one a stack's files and commands are on.
    #[must_use]
    pub fn on_any_host(mut self, is_any_host: bool) -> Engine {
        self.cx.is_any_host = is_any_host;
        self
    }

    /// With a store that is likely to be lost when the job ends, no deployment may make a cloud resource.
    #[must_use]
    pub fn with_fleeting_store(mut self, is_fleeting: bool) -> Engine {
        self.cx.is_store_fleeting = is_fleeting;
        self
    }

    #[must_use]
    pub fn with_author(self, author: belay_core::model::Author) -> Engine {
        Engine { cx: self.cx.with_author(author) }
    }

    /// With the function of each macro that no stack of the store defines.
    #[must_use]
    pub fn with_macros(mut self, macros: BTreeMap<String, String>) -> Engine {
        self.cx.macros = Arc::new(macros);
        self
    }

    /// For a command on the stack of that name: under the CDK's roles that it was last deployed with, if any.
    pub async fn reaching(self, name: &str) -> Result<Engine> {
        let mut lives = self.cx.store(|store, host| store.stacks(Some(name), host))?;
        lives.retain(|record| !record.stack.is_deleted());
        // Of several stacks with one name, the credentials choose.
        let [only] = &lives[..] else { return Ok(self) };
        if let Some((app, place)) = only.stack.app_name().zip(only.stack.place.as_ref())
            && (!app.lasts() || self.cx.cloud().accounts.selection().await.in_effect.region.is_none())
        {
            return Ok(Engine { cx: self.cx.in_region(&place.region) });
        }
        Ok(Engine { cx: self.cx.trying(&only.stack.request.assembly_roles).await })
    }

    pub fn stacks(&self) -> Stacks {
        Stacks { cx: self.cx.clone() }
    }

    pub fn apps(&self) -> Apps {
        Apps { cx: self.cx.clone() }
    }

    pub fn records(&self) -> Records {
        Records { cx: self.cx.clone() }
    }

    pub fn orphans(&self) -> Orphans {
        Orphans { cx: self.cx.clone() }
    }

    pub fn states(&self) -> States {
        States { cx: self.cx.clone() }
    }

    /// The sets of the credentials' account and region. Their instances are deployed under `policy`.
    pub async fn stack_sets(&self, policy: OperationPolicy) -> Result<StackSets> {
        StackSets::open(&self.cx, policy).await
    }

    pub fn rollouts(&self) -> Rollouts {
        Rollouts { cx: self.cx.clone() }
    }

    /// `capacity` is the number of operations that it runs at once.
    pub fn api_service(&self, control: &RunControl, allows_commands: bool, capacity: usize) -> ApiService {
        ApiService::new(self.cx.clone(), control, allows_commands, capacity)
    }

    pub fn terraform_backend(&self) -> TerraformBackend {
        TerraformBackend { cx: self.cx.clone() }
    }

    pub fn access_keys(&self) -> AccessKeys {
        AccessKeys { cx: self.cx.clone() }
    }

    pub fn maintenance(&self) -> Maintenance {
        Maintenance { cx: self.cx.clone() }
    }
}
