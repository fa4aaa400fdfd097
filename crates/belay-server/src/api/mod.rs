//! CloudFormation's query protocol.

mod actions;
mod auth;
mod change_sets;
mod describe;
mod drift;
mod events;
mod fault;
mod open_listings;
mod paging;
mod query;
mod set_requests;
mod sets;
mod shapes;
mod stacks;
mod templates;
mod wording;
mod xml;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use belay_engine::Engine;
use belay_engine::cloudformation::ApiService;
use serde_json::Value as Json;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

pub(crate) use auth::TOKEN_PREFIX;
pub use auth::endpoint_path;
use fault::{ApiError, Result};
use query::QueryForm;

use crate::body;
use crate::guard::{Auth, from_a_page};

/// Far more than a template may take, so that one too long gets CloudFormation's own error.
const LARGEST_BODY: usize = 4 << 20;
/// The calls that are answered at once. The runtime has 512 threads for blocking, and the store needs them too.
static TURNS: Semaphore = Semaphore::const_new(128);

pub(crate) async fn handle(engine: Engine, service: ApiService, auth: Auth, request: Request) -> Response {
    match answer(&engine, service, auth, request).await {
        Ok((action, result)) => xml::success(action, &result),
        Err(fault) => xml::failure(&fault),
    }
}

async fn answer(
    engine: &Engine,
    service: ApiService,
    auth: Auth,
    request: Request,
) -> Result<(&'static str, Json)> {
    let (request, body) = request.into_parts();
    from_a_page(auth, &request.headers).map_or(Ok(()), |why| Err(ApiError::access_denied(why)))?;
    let claim = auth::ClaimedIdentity::of(engine, auth, &request).await?;
    let body = body::read(body, LARGEST_BODY).await?;
    let caller = claim.prove(&request, &body)?;
    let query = QueryForm::parse(request.uri.query().unwrap_or_default().as_bytes(), &body);
    let action = actions::find(&query)?;
    if !matches!(request.method, Method::POST | Method::GET)
        || (action.changes && request.method != Method::POST)
    {
        return Err(ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
            format!("{} needs POST", action.name),
        ));
    }
    if action.changes && caller.is_read_only {
        return Err(ApiError::access_denied(format!(
            "the access key is read-only, so it cannot call {}",
            action.name
        )));
    }
    let turn = TURNS.acquire().await.map_err(|error| ApiError::internal(&error))?;
    // On a thread of its own, so that a long plan holds up no other request, and a client that hangs up cannot cut it short.
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Handle::current().block_on(async {
            let author = belay_core::model::Author {
                by: Some(caller.name),
                from: Some("the API".into()),
                ..Default::default()
            };
            let api = service.api(caller.region, caller.account_scope.as_ref(), author).await?;
            (action.run)(&api, query.root()).await
        })
    });
    Ok((action.name, work.await.map_err(|error| ApiError::internal(&error))??))
}
