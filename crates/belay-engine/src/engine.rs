//! The engine's wiring.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_core::ids::{Lineage, OperationId, Place};
use belay_core::model::{Request, STACK_TYPE, Site};
use belay_core::outside::{AssumeTarget, Cloud, Host};
use belay_core::provider::{Catalog, Catalogs, Fault, Scope};
use belay_store::Store;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;

use crate::control::{Progress, RunControl};

pub(crate) const RECONNECT_EVERY: std::time::Duration = std::time::Duration::from_millis(500);

#[derive(Clone)]
pub struct Engine {
    store: Arc<Store>,
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) cloud: Cloud,
    /// The types that need no cloud.
    local: Arc<dyn Catalog>,
    /// The process's own credentials, and the roles that lead from them to `cloud`.
    root: Cloud,
    pub(crate) via: Vec<String>,
    pub(crate) is_any_host: bool,
    /// Makes this process's drivers look at the store now, instead of at their next renewal.
    pub(crate) nudge: watch::Sender<()>,
}

impl Engine {
    pub fn new(store: Arc<Store>, local: Arc<dyn Catalog>, host: Arc<dyn Host>, cloud: Cloud) -> Engine {
        let catalog = Arc::new(Catalogs(vec![local.clone(), cloud.catalog.clone()]));
        Engine {
            store,
            catalog,
            host,
            root: cloud.clone(),
            via: Vec::new(),
            is_any_host: false,
            cloud,
            local,
            nudge: watch::Sender::new(()),
        }
    }

    /// With the user's word that this host stands for whichever one a stack's files and commands are on.
    #[must_use]
    pub fn on_any_host(self, is_any_host: bool) -> Engine {
        Engine { is_any_host, ..self }
    }

    /// Every type that it can deploy.
    pub fn catalog(&self) -> Arc<dyn Catalog> {
        self.catalog.clone()
    }

    /// The same engine in another region, or under a role.
    #[must_use]
    pub fn visiting(&self, visit: &AssumeTarget) -> Engine {
        self.on(self.cloud.accounts.visit(visit), self.via.iter().chain(&visit.role_arn).cloned().collect())
    }

    /// With the process's own credentials, under no role.
    pub(crate) fn at_root(&self) -> Engine {
        self.on(self.root.clone(), Vec::new())
    }

    pub(crate) fn in_region(&self, region: &str) -> Engine {
        self.visiting(&AssumeTarget { region: Some(region.to_owned()), role_arn: None })
    }

    pub(crate) fn assuming<'a>(&self, roles: impl IntoIterator<Item = &'a String>) -> Engine {
        let assume = |engine: Engine, role: &String| {
            engine.visiting(&AssumeTarget { region: None, role_arn: Some(role.clone()) })
        };
        roles.into_iter().fold(self.clone(), assume)
    }

    fn on(&self, cloud: Cloud, via: Vec<String>) -> Engine {
        let catalog = Arc::new(Catalogs(vec![self.local.clone(), cloud.catalog.clone()]));
        Engine { catalog, cloud, via, ..self.clone() }
    }

    /// The engine under the roles that an operation was asked to run under. It must not be under them yet.
    pub(crate) fn acting_for(&self, request: &Request) -> Engine {
        self.assuming(request.via.iter().chain(&request.role_arn))
    }

    /// Finds providers for those of the types that are newer than this belay.
    pub(crate) async fn learn_types(&self, names: BTreeSet<String>) -> Result<(), Fault> {
        for name in names.iter().filter(|name| {
            *name != STACK_TYPE && *name != crate::sets::SET_TYPE && self.catalog.provider(name).is_none()
        }) {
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

    /// Uses the store, waiting for as long as it cannot be reached. `work` is told whether an
    /// earlier try may have got through.
    pub(crate) async fn retry_store<T>(
        &self,
        control: &RunControl,
        mut work: impl FnMut(&Store, &dyn Host, bool) -> belay_store::Result<T>,
    ) -> belay_store::Result<T> {
        let mut is_again = false;
        loop {
            match self.store(|store, host| work(store, host, is_again)) {
                Err(error @ belay_store::Error::Unreachable(_))
                    if !std::mem::replace(&mut is_again, true) =>
                {
                    control.tell(Progress::Warning(&format!("{error}; no new call starts until it is back")));
                }
                Err(belay_store::Error::Unreachable(_)) => {}
                result => return result,
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    /// Whether things of the type are files on a host, or are made by commands there.
    pub(crate) fn is_of_a_host(&self, type_name: &str) -> bool {
        self.local
            .provider(type_name)
            .is_some_and(|rules| matches!(rules.traits().scope, Scope::Host | Scope::Stack))
    }

    pub(crate) fn uuid(&self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.host.random().to_be_bytes()).into_uuid()
    }

    pub(crate) fn fresh_lineage(&self) -> Lineage {
        Lineage::new(self.uuid().to_string())
    }

    pub(crate) fn fresh_id(&self) -> OperationId {
        OperationId::new(self.uuid().simple().to_string())
    }

    pub(crate) fn site(&self, place: Option<Place>) -> Site {
        Site { host: self.host.owner().host, place, uses_host: false, is_any_host: self.is_any_host }
    }

    pub(crate) fn jitter(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.host.random() as u64)
    }
}
