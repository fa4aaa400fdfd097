//! The engine's wiring.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_core::ids::{Lineage, OperationId, Place};
use belay_core::model::{Operation, Policy, Request, STACK_TYPE, Site, Task};
use belay_core::outside::{Cloud, Host, Visit};
use belay_core::provider::{Catalog, Catalogs, Fault};
use belay_store::Store;
use tokio::runtime::{Handle, RuntimeFlavor};

#[derive(Clone)]
pub struct Engine {
    store: Arc<Store>,
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) cloud: Cloud,
    /// The types that need no cloud.
    local: Arc<dyn Catalog>,
}

impl Engine {
    pub fn new(store: Arc<Store>, local: Arc<dyn Catalog>, host: Arc<dyn Host>, cloud: Cloud) -> Engine {
        let catalog = Arc::new(Catalogs(vec![local.clone(), cloud.catalog.clone()]));
        Engine { store, catalog, host, cloud, local }
    }

    /// Every type that it can deploy.
    pub fn catalog(&self) -> Arc<dyn Catalog> {
        self.catalog.clone()
    }

    /// The same engine in another region, or under a role.
    #[must_use]
    pub fn visiting(&self, visit: &Visit) -> Engine {
        Engine::new(
            self.store.clone(),
            self.local.clone(),
            self.host.clone(),
            self.cloud.accounts.visit(visit),
        )
    }

    /// The engine under the roles that an operation was asked to run under. It must not be under them yet.
    pub(crate) fn acting_for(&self, request: &Request) -> Engine {
        let assume = |engine: Engine, role: &String| {
            engine.visiting(&Visit { region: None, role_arn: Some(role.clone()) })
        };
        request.account_role_arn.iter().chain(&request.role_arn).fold(self.clone(), assume)
    }

    /// Finds providers for those of the types that are newer than this belay.
    pub(crate) async fn learn_types(&self, names: BTreeSet<String>) -> Result<(), Fault> {
        for name in names.iter().filter(|name| *name != STACK_TYPE && self.catalog.provider(name).is_none()) {
            self.catalog.learn(name).await?;
        }
        Ok(())
    }

    /// Uses the store, which blocks, without holding up the calls in flight.
    pub(crate) fn store<T>(&self, work: impl FnOnce(&Store, &dyn Host) -> T) -> T {
        let work = || work(&self.store, &*self.host);
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
            _ => work(),
        }
    }

    fn uuid(&self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.host.random().to_be_bytes()).into_uuid()
    }

    pub(crate) fn fresh_lineage(&self) -> Lineage {
        Lineage::new(self.uuid().to_string())
    }

    pub(crate) fn fresh_id(&self) -> OperationId {
        OperationId::new(self.uuid().simple().to_string())
    }

    pub(crate) fn site(&self, place: Option<Place>) -> Site {
        Site { host: self.host.owner().host, place }
    }

    pub(crate) fn operation(&self, task: Task, policy: Policy, place: Option<Place>) -> Arc<Operation> {
        Arc::new(Operation { id: self.fresh_id(), task, policy, site: self.site(place) })
    }

    pub(crate) fn jitter(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.host.random() as u64)
    }
}
