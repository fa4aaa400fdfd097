//! The store, the host and the credentials that one piece of work uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_core::converge::PlanDiagnostic;
use belay_core::ids::{Lineage, OperationId, Place};
use belay_core::model::{
    Author, AwsHome, DesiredState, Object, OperationPolicy, Request, Revision, Site, Stack,
};
use belay_core::outside::{Cloud, Host};
use belay_core::provider::{Catalog, Catalogs, Fault, Scope};
use belay_store::{StackKey, Store};
use futures_util::future::BoxFuture;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::control::{Progress, RunControl};
use super::credentials::Credentials;
use super::error::{Error, Result};
use super::nesting::Nesting;
use super::parent::ParentContext;

pub(crate) const RECONNECT_EVERY: Duration = Duration::from_millis(500);

type CatalogFactory = fn(Option<(EngineContext, ParentContext)>) -> Arc<dyn Catalog>;

/// What the planner and the driver are handed, so that they need not know the floors above them.
#[derive(Clone, Copy)]
pub(crate) struct Hooks {
    /// The types whose resources are stacks. Without a parent they can be checked, but not deployed.
    pub stack_types: CatalogFactory,
    /// Runs beside each operation, and returns soon after its end.
    pub observer: fn(EngineContext, ObservedOperation) -> BoxFuture<'static, ()>,
    /// Completes the desired state of an app, and gives its faults.
    pub arrange_app: AppArranger,
}

type AppArranger = for<'a> fn(&'a EngineContext, AppDraft<'a>) -> BoxFuture<'a, Result<Vec<PlanDiagnostic>>>;

/// An app that is bound, and not planned yet.
pub(crate) struct AppDraft<'a> {
    pub stack: &'a Stack,
    pub revision: Option<&'a Revision>,
    pub objects: &'a [Object],
    pub desired: &'a mut DesiredState,
    pub policy: &'a mut OperationPolicy,
    /// Gets an object for each stack that joins the app.
    pub joins: &'a mut Vec<Object>,
    pub is_earlier_revision: bool,
}

pub(crate) struct ObservedOperation {
    pub key: StackKey,
    pub serial: u64,
    /// The SNS topics that want its events.
    pub topics: Vec<String>,
    pub control: RunControl,
    /// Cancelled when this process has written its last entry.
    pub ended: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct EngineContext {
    store: Arc<Store>,
    pub host: Arc<dyn Host>,
    /// The user vouches that this host stands for whichever one a stack's files and commands are on.
    pub is_any_host: bool,
    pub credentials: Credentials,
    /// Who the operations that it starts are recorded for.
    pub author: Arc<Author>,
    /// Set for work on a stack that has no account.
    pub aws_home: Option<AwsHome>,
    pub catalog: Arc<dyn Catalog>,
    /// The types that need no cloud.
    local: Arc<dyn Catalog>,
    pub hooks: Hooks,
    /// This process uses no file of its host and runs no command, whoever asked for one.
    pub is_confined: bool,
    /// The store is likely to be lost when this process's job ends.
    pub is_store_fleeting: bool,
    /// The function of each macro that no stack of the store defines.
    pub macros: Arc<BTreeMap<String, String>>,
    /// Set within the plan of an outer stack.
    pub nesting: Option<Nesting>,
    /// For a stack of an app: what it reads from the others, by the key of each lookup.
    pub reads: Arc<belay_core::Map>,
    /// Makes this process's drivers look at the store now, instead of at their next renewal.
    pub nudge: watch::Sender<()>,
}

impl EngineContext {
    pub fn new(
        store: Arc<Store>,
        local: Arc<dyn Catalog>,
        host: Arc<dyn Host>,
        cloud: Cloud,
        hooks: Hooks,
    ) -> EngineContext {
        let (catalog, credentials) = (local.clone(), Credentials::new(cloud));
        let (nesting, nudge) = (None, watch::Sender::new(()));
        let cx = EngineContext {
            store,
            host,
            is_any_host: false,
            credentials,
            author: Arc::default(),
            aws_home: None,
            catalog,
            local,
            hooks,
            is_confined: false,
            is_store_fleeting: false,
            macros: Arc::default(),
            reads: Arc::default(),
            nesting,
            nudge,
        };
        cx.with_credentials(cx.credentials.clone())
    }

    pub fn cloud(&self) -> &Cloud {
        &self.credentials.cloud
    }

    /// With the process's own credentials, under no role.
    pub fn at_root(&self) -> EngineContext {
        self.with_credentials(self.credentials.at_root())
    }

    pub fn with_author(&self, author: Author) -> EngineContext {
        EngineContext { author: Arc::new(author), ..self.clone() }
    }

    /// Its author, as the AWS caller if AWS has been asked who that is.
    pub fn known_author(&self) -> Author {
        let author = Author::clone(&self.author);
        match self.cloud().accounts.caller().filter(|_| author.is_local) {
            Some(caller) => Author { by: Some(caller), is_local: false, ..author },
            None => author,
        }
    }

    /// For calls on the resources of `stack`.
    pub fn for_stack(&self, stack: &Stack) -> EngineContext {
        EngineContext { aws_home: stack.aws_home().cloned(), ..self.clone() }
    }

    pub fn in_region(&self, region: &str) -> EngineContext {
        self.with_credentials(self.credentials.in_region(region))
    }

    pub fn assuming<'a>(&self, roles: impl IntoIterator<Item = &'a String>) -> EngineContext {
        self.with_credentials(
            roles.into_iter().fold(self.credentials.clone(), |credentials, role| credentials.assuming(role)),
        )
    }

    /// Under the roles that an operation was asked to run under. It must not be under them yet.
    pub fn acting_for(&self, request: &Request) -> EngineContext {
        self.assuming(request.via.iter().chain(&request.role_arn))
    }

    /// Under a CDK assembly's roles, unless it is under a role already, or cannot assume them.
    pub async fn trying(&self, roles: &[String]) -> EngineContext {
        if roles.is_empty()
            || !self.credentials.via.is_empty()
            || self.credentials.own_selection().await.assumes_role
        {
            return self.clone();
        }
        let under = self.assuming(roles);
        if under.cloud().accounts.place().await.is_ok() { under } else { self.clone() }
    }

    /// From an app's credentials to those of one of its stacks, as it was last deployed.
    pub async fn reaching_member(&self, stack: &Stack) -> EngineContext {
        let there = stack.place.as_ref().map_or_else(|| self.clone(), |place| self.in_region(&place.region));
        match &stack.request.via[..] {
            [] => there.trying(&stack.request.assembly_roles).await,
            via => there.assuming(via),
        }
    }

    fn with_credentials(&self, credentials: Credentials) -> EngineContext {
        let catalogs =
            vec![(self.hooks.stack_types)(None), self.local.clone(), credentials.cloud.catalog.clone()];
        EngineContext { catalog: Arc::new(Catalogs(catalogs)), credentials, ..self.clone() }
    }

    /// Able to plan and deploy the stacks inside `parent`.
    pub fn as_parent(&self, parent: &ParentContext) -> EngineContext {
        let stack_types = (self.hooks.stack_types)(Some((self.clone(), parent.clone())));
        let catalogs = vec![stack_types, self.local.clone(), self.cloud().catalog.clone()];
        EngineContext { catalog: Arc::new(Catalogs(catalogs)), ..self.clone() }
    }

    /// Finds a provider for the type, if it is newer than this belay.
    pub async fn learn_type(&self, name: &str) -> std::result::Result<(), Fault> {
        if self.catalog.provider(name).is_none() { self.catalog.learn(name).await } else { Ok(()) }
    }

    /// Whether resources of the type are files on a host, or are made by commands there.
    pub fn is_host_type(&self, type_name: &str) -> bool {
        self.local
            .provider(type_name)
            .is_some_and(|rules| matches!(rules.traits().scope, Scope::Host | Scope::Stack))
    }

    /// `site`, for an operation on resources of these types.
    pub fn site_for(&self, place: Option<Place>, types: &BTreeSet<String>) -> Site {
        let mut on_host = types.iter().filter(|name| self.is_host_type(name)).peekable();
        let uses_host = on_host.peek().is_some();
        let is_portable =
            |name: &String| self.local.provider(name).is_some_and(|rules| rules.traits().is_portable);
        Site { uses_host, is_portable: uses_host && on_host.all(is_portable), ..self.site(place) }
    }

    /// Uses the store, which blocks, without holding up the calls in flight.
    pub fn store<T>(&self, work: impl FnOnce(&Store, &dyn Host) -> T) -> T {
        let work = || work(&self.store, &*self.host);
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
            _ => work(),
        }
    }

    /// Uses the store, waiting for as long as it cannot be reached. `work` is told whether an
    /// earlier try may have got through.
    pub async fn retry_store<T>(
        &self,
        control: &RunControl,
        work: impl Fn(&Store, &dyn Host, bool) -> belay_store::Result<T>,
    ) -> Result<T> {
        let attempt =
            |is_again| std::future::ready(self.store(|store, host| Ok(work(store, host, is_again)?)));
        EngineContext::while_store_is_away(control, attempt).await
    }

    /// The one wait for a store that is away. `attempt` must be safe to repeat.
    pub async fn while_store_is_away<T, F: Future<Output = Result<T>>>(
        control: &RunControl,
        attempt: impl Fn(bool) -> F,
    ) -> Result<T> {
        let mut is_again = false;
        loop {
            match attempt(is_again).await {
                Err(error @ Error::Store(belay_store::Error::Unreachable(_))) if !is_again => {
                    control.tell(Progress::Warning(&format!("{error}; no new call starts until it is back")));
                }
                Err(Error::Store(belay_store::Error::Unreachable(_))) => {}
                result => return result,
            }
            is_again = true;
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    pub fn uuid(&self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.host.random().to_be_bytes()).into_uuid()
    }

    pub fn fresh_lineage(&self) -> Lineage {
        Lineage::new(self.uuid().to_string())
    }

    pub fn fresh_id(&self) -> OperationId {
        OperationId::new(self.uuid().simple().to_string())
    }

    pub fn site(&self, place: Option<Place>) -> Site {
        Site {
            host: self.host.owner().host,
            place,
            uses_host: false,
            is_portable: false,
            is_any_host: self.is_any_host,
        }
    }

    pub fn jitter(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.host.random() as u64)
    }
}
