//! One connection from Terraform, which stands for one configuration of a provider.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use belay_core::provider::Fault;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::sync::RwLock;

use super::grpc::{self, GrpcBody, GrpcStatus, broken};
use super::link::{Duties, ProviderLink};
use super::plugin::Plugin;
use super::pool::PluginPool;
use super::wire::{Rpc, with_only_types};
use super::{changes, plans};

pub struct RelayConnection {
    pub pool: Arc<PluginPool>,
    /// `None` for a Terraform that a provisioner started, whose calls pass untouched.
    pub duties: Option<Arc<Duties>>,
    /// Each change holds a read lock until its result is recorded.
    pub changing: Arc<RwLock<()>>,
    pub configured: Mutex<Option<Arc<Plugin>>>,
}

impl RelayConnection {
    pub async fn serve(self, stream: UnixStream) {
        let connection = Arc::new(self);
        let service = service_fn(move |request| {
            let connection = connection.clone();
            async move {
                let failed = |fault: Fault| grpc::error(GrpcStatus::Unavailable, &fault.message);
                Ok::<_, Infallible>(connection.answer(request).await.unwrap_or_else(failed))
            }
        });
        let mut server = http2::Builder::new(TokioExecutor::new());
        // Terraform reports a connection that breaks, and its exit tells belay.
        drop(server.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), service).await);
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<GrpcBody>, Fault> {
        let (path, schemas) = (request.uri().path().to_owned(), &self.pool.schemas);
        let unimplemented = || grpc::error(GrpcStatus::Unimplemented, "");
        if !path.starts_with("/tfplugin") {
            return Ok(unimplemented());
        }
        let (rpc, body) = (Rpc::at(&path, schemas.protocol), request.into_body());
        let reply = match (rpc, &self.duties) {
            // Terraform takes seconds to digest a large schema, in every run.
            (Some(Rpc::GetSchema), Some(duties)) => {
                with_only_types(&schemas.reply, |name| duties.words.contains(name)).map_err(broken)?
            }
            (Some(Rpc::GetSchema), None) => schemas.reply.clone(),
            (Some(Rpc::GetIdentitySchemas), _) => {
                return Ok(schemas.identities_reply.as_deref().map_or_else(unimplemented, grpc::reply));
            }
            (Some(Rpc::Configure), _) => {
                let plugin = self.pool.claim().await?;
                *self.configured.lock().unwrap_or_else(PoisonError::into_inner) = Some(plugin);
                return self.pass(&path, body).await;
            }
            // The provider would cancel a create in flight, and lose what it had made.
            (Some(Rpc::Stop), Some(_)) => Default::default(),
            (Some(Rpc::Plan), Some(duties)) => {
                plans::plan(&self.link(duties).await?, grpc::request_message(body).await?).await?
            }
            (Some(Rpc::Apply), Some(duties)) => {
                let (link, message) = (self.link(duties).await?, grpc::request_message(body).await?);
                let changing = self.changing.clone().read_owned().await;
                // A task of its own goes on even if Terraform hangs up.
                let change = tokio::spawn(async move {
                    let _changing = changing;
                    changes::apply(&link, message).await
                });
                change.await.map_err(broken)??
            }
            (Some(Rpc::InvokeAction), Some(duties)) => {
                match changes::intercept_action(&self.link(duties).await?).await {
                    Some(reply) => reply,
                    None => return self.pass(&path, body).await,
                }
            }
            _ => return self.pass(&path, body).await,
        };
        Ok(grpc::reply(&reply))
    }

    async fn pass(&self, path: &str, body: Incoming) -> Result<Response<GrpcBody>, Fault> {
        Ok(self.plugin().await?.send(path, body.boxed_unsync()).await?.map(BodyExt::boxed_unsync))
    }

    async fn plugin(&self) -> Result<Arc<Plugin>, Fault> {
        let configured = self.configured.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match configured {
            Some(plugin) => Ok(plugin),
            None => self.pool.any().await,
        }
    }

    async fn link(&self, duties: &Arc<Duties>) -> Result<ProviderLink, Fault> {
        Ok(ProviderLink {
            plugin: self.plugin().await?,
            schemas: self.pool.schemas.clone(),
            duties: duties.clone(),
        })
    }
}
