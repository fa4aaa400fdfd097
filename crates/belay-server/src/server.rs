//! Starting the server, and its routes.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{any, get};
use belay_engine::{Control, Engine, Error, Progress, Result};
use tokio::net::TcpListener;

use crate::guard::{Auth, is_loopback};
use crate::problem::{Problem, Warning, json_reply};
use crate::{connections, terraform};

pub struct Server {
    engine: Engine,
    auth: Auth,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Listens, unless that would be unsafe or the store's secrets cannot be opened.
    pub async fn bind(engine: Engine, address: SocketAddr, auth: Auth) -> Result<Server> {
        if auth == Auth::None && !is_loopback(address.ip()) {
            return Err(Error::refused(
                format!(
                    "`--no-auth` works on loopback only: on {address}, others could read and replace every state"
                ),
                "listen on 127.0.0.1, or drop `--no-auth` and run `belay key create`",
            ));
        }
        engine.check_store()?;
        let failed = |error| {
            Error::refused(format!("cannot listen on {address}: {error}"), "give `--listen` another address")
        };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Server { engine, auth, address: listener.local_addr().map_err(failed)?, listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `control` says stop, then lets the requests in flight finish.
    pub async fn run(self, control: &Control) -> Result<()> {
        let Server { engine, auth, listener, address } = self;
        let observer = control.observer.clone();
        let warn = move |text: &str| observer(Progress::Warning(text));
        if !is_loopback(address.ip()) {
            warn(
                "listening beyond loopback without TLS: keys and states travel in clear unless a proxy encrypts them",
            );
        }
        if auth == Auth::Keys && engine.access_keys()?.iter().all(|key| key.revoked.is_some()) {
            warn("there is no access key, so nobody can get in until `belay key create` makes one");
        }
        let report = move |response: Response| {
            response.extensions().get().into_iter().for_each(|Warning(text)| warn(text));
            std::future::ready(response)
        };
        connections::serve(listener, routes(engine, auth).layer(map_response(report)), &control.stop).await;
        Ok(())
    }
}

fn routes(engine: Engine, auth: Auth) -> Router {
    let checked = engine.clone();
    let health = move || async move {
        checked.check_store()?;
        Ok::<_, Problem>(json_reply(StatusCode::OK, b"{\"status\":\"ok\"}\n".into()))
    };
    let backend = move |request: Request| terraform::handle(engine, auth, request);
    Router::new()
        .route("/healthz", get(health))
        .route(&format!("{}{{*name}}", terraform::PREFIX), any(backend))
        .fallback(not_implemented)
}

/// Not 404: from that, a Terraform with a mistyped address would conclude that it has no state.
async fn not_implemented(request: Request) -> Problem {
    Problem::new(StatusCode::NOT_IMPLEMENTED, format!("`{}` is not implemented", request.uri().path()))
        .with("hint", "this server has the Terraform backend at `/terraform/NAME`, and `/healthz`")
}
