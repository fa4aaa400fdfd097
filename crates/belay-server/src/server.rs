//! Starting the server, and its routes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{any, get};
use belay_engine::cloudformation::ApiService;
use belay_engine::{Engine, Error, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::guard::{Auth, admit_reader, is_loopback};
use crate::metrics::Metrics;
use crate::problem::{HttpError, Warning, json_reply};
use crate::tls::Tls;
use crate::{api, connections, console, terraform};

const HEALTH_TIME: Duration = Duration::from_secs(3);

pub struct Server {
    engine: Engine,
    service: ApiService,
    auth: Auth,
    tls: Option<Tls>,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Listens, unless that would be unsafe or the store's secrets cannot be opened.
    pub async fn bind(
        engine: Engine,
        service: ApiService,
        address: SocketAddr,
        auth: Auth,
        tls: Option<Tls>,
    ) -> Result<Server> {
        if auth == Auth::None && !is_loopback(address.ip()) {
            return Err(Error::refused(
                format!(
                    "`--no-auth` works on loopback only: on {address}, others could change every stack and state"
                ),
                "listen on 127.0.0.1, or drop `--no-auth` and run `belay key create`",
            ));
        }
        engine.maintenance().check()?;
        let failed = |error| {
            Error::refused(format!("cannot listen on {address}: {error}"), "give `--listen` another address")
        };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Server { engine, service, auth, tls, address: listener.local_addr().map_err(failed)?, listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `stop`, then lets the requests in flight finish. Open operations stay ready to resume.
    pub async fn run(self, metrics: Arc<Metrics>, stop: &CancellationToken) -> Result<()> {
        let Server { engine, service, auth, tls, listener, address } = self;
        if !is_loopback(address.ip()) && tls.is_none() {
            tracing::warn!(
                "listening beyond loopback without TLS: keys and states travel in clear unless a proxy encrypts them"
            );
        }
        if auth == Auth::Keys && engine.access_keys().list()?.iter().all(|key| key.revoked.is_some()) {
            tracing::warn!(
                "there is no access key, so only the server's own AWS keys get in until `belay key create` makes one"
            );
        }
        let report = |response: Response| {
            response.extensions().get().into_iter().for_each(|Warning(text)| tracing::warn!("{text}"));
            std::future::ready(response)
        };
        let router = routes(engine, service.clone(), auth, metrics).layer(map_response(report));
        // A task of its own, since it blocks for as long as the database is silent.
        let background = tokio::spawn(async move { service.run_background().await });
        connections::serve(listener, router, tls, stop).await;
        background.abort();
        Ok(())
    }
}

fn routes(engine: Engine, service: ApiService, auth: Auth, metrics: Arc<Metrics>) -> Router {
    let (checked, authenticating) = (engine.maintenance(), engine.clone());
    let health = move || async move {
        let check = tokio::task::spawn_blocking(move || checked.check());
        let silent = || HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the state does not answer");
        tokio::time::timeout(HEALTH_TIME, check).await.map_err(|_| silent())?.map_err(|_| silent())??;
        Ok::<_, HttpError>(json_reply(StatusCode::OK, b"{\"status\":\"ok\"}\n".into()))
    };
    let (measured, shown) = (engine.clone(), engine.clone());
    let measures = move |headers: HeaderMap| async move {
        admit_reader(&measured, auth, &headers)?;
        metrics.reply(&measured)
    };
    let console =
        move |uri: Uri, headers: HeaderMap| async move { console::handle(&shown, auth, &uri, &headers) };
    let backend = move |request: Request| terraform::handle(engine, auth, request);
    let api = move |request: Request| api::handle(authenticating, service, auth, request);
    Router::new()
        .route("/", any(api.clone()))
        .route(&format!("{}{{*token}}", api::TOKEN_PREFIX), any(api))
        .route("/console", get(console.clone()))
        .route("/console/", get(console.clone()))
        .route("/console/{*rest}", get(console))
        .route("/metrics", get(measures))
        .route("/healthz", get(health))
        .route(&format!("{}{{*name}}", terraform::PREFIX), any(backend))
        .fallback(not_implemented)
}

/// Not 404: from that, a Terraform with a mistyped address would conclude that it has no state.
async fn not_implemented(request: Request) -> HttpError {
    HttpError::new(StatusCode::NOT_IMPLEMENTED, format!("`{}` is not implemented", request.uri().path()))
        .with(
            "hint",
            "this server has the CloudFormation API at `/`, and the Terraform backend at `/terraform/NAME`",
        )
}
