//! The configuration, clients and identity that all providers share, each loaded on first use.

use std::any::{Any, TypeId};
use std::collections::HashMap;

use aws_config::SdkConfig;
use belay_core::ids::Place;
use belay_core::provider::Fault;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::config::{self, Settings};
use super::request::Request;
use super::service::Service;

pub struct Connection {
    settings: Settings,
    given: Option<SdkConfig>,
    config: OnceCell<SdkConfig>,
    clients: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    /// The last answer about the place, and when it came.
    place: Mutex<Option<(Result<Place, Fault>, Instant)>>,
}

impl Connection {
    pub(crate) fn new(settings: Settings, given: Option<SdkConfig>) -> Connection {
        Connection {
            settings,
            given,
            config: OnceCell::new(),
            clients: Mutex::default(),
            place: Mutex::default(),
        }
    }

    async fn config(&self) -> Result<&SdkConfig, Fault> {
        self.config.get_or_try_init(|| Box::pin(config::load(&self.settings, self.given.as_ref()))).await
    }

    pub(crate) async fn client<C: Service>(&self) -> Result<C, Fault> {
        let config = self.config().await?;
        let mut clients = self.clients.lock().await;
        if let Some(client) = clients.get(&TypeId::of::<C>()).and_then(|client| client.downcast_ref::<C>()) {
            return Ok(client.clone());
        }
        let client = C::connect(config);
        clients.insert(TypeId::of::<C>(), Box::new(client.clone()));
        Ok(client)
    }

    pub(crate) async fn region(&self) -> Result<(String, String), Fault> {
        config::region(self.config().await?)
    }

    pub(crate) async fn place(&self) -> Result<Place, Fault> {
        let asked = Instant::now();
        let mut last = self.place.lock().await;
        match &*last {
            // Those who queued behind a failure share it, or each would wait out its retries in turn.
            Some((answer, at)) if answer.is_ok() || *at > asked => answer.clone(),
            _ => {
                let answer = self.ask_place().await;
                *last = Some((answer.clone(), Instant::now()));
                answer
            }
        }
    }

    async fn ask_place(&self) -> Result<Place, Fault> {
        let (partition, region) = self.region().await?;
        let sts: aws_sdk_sts::Client = self.client().await?;
        let identity = Request::read(None, || sts.get_caller_identity().send()).await?;
        let account =
            identity.account.ok_or_else(|| Fault::permanent("GetCallerIdentity answered with no account"))?;
        Ok(Place { partition, account, region })
    }
}
