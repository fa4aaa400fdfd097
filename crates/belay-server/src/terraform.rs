//! Terraform's `http` backend protocol.

use axum::body::Body;
use axum::extract::{Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use belay_core::backend::{BackendRefusal, Lock};
use belay_engine::store_admin::StateName;
use belay_engine::{Engine, RejectedWrite, Writer};
use md5::{Digest, Md5};
use serde::Deserialize;

use crate::body;
use crate::guard::{Auth, admit};
use crate::problem::{HttpError, json_reply};

pub(crate) const PREFIX: &str = "/terraform/";
const LARGEST_STATE: usize = 128 << 20;
const LARGEST_LOCK: usize = 64 << 10;
const METHODS: &str = "GET, POST, DELETE, LOCK, UNLOCK";

type BackendReply = Result<Response, HttpError>;

pub(crate) async fn handle(engine: Engine, auth: Auth, request: Request) -> BackendReply {
    let (request, body) = request.into_parts();
    let key = admit(&engine, auth, &request)?;
    let name = request.uri.path().strip_prefix(PREFIX).unwrap_or_default().parse().map_err(bad_request)?;
    let lock = claimed_lock(&request)?;
    let writer = Writer { lock: lock.as_deref(), key: key.as_deref() };
    match request.method.as_str() {
        "GET" => get(&engine, &name),
        "POST" => post(&engine, &name, &request.headers, body, writer).await,
        "DELETE" => match engine.terraform_backend().delete(&name, writer)? {
            Ok(()) => Ok(StatusCode::OK.into_response()),
            Err(refusal) => {
                Err(HttpError::new(status(&refusal), format!("`{name}` was not deleted: {refusal}")))
            }
        },
        "LOCK" => {
            let lock = read_lock(body).await?.ok_or_else(|| bad_request("LOCK needs a body with an `ID`"))?;
            lock_reply(engine.terraform_backend().lock(&name, &lock)?.err())
        }
        "UNLOCK" => {
            // Terraform's `force-unlock` sends no body, not even the ID that it was given.
            let id = read_lock(body).await?.map(|lock| lock.id).or(lock);
            lock_reply(engine.terraform_backend().unlock(&name, id.as_deref())?.err())
        }
        _ => {
            let problem =
                HttpError::new(StatusCode::METHOD_NOT_ALLOWED, format!("the methods are {METHODS}"));
            Ok(([(header::ALLOW, METHODS)], problem).into_response())
        }
    }
}

fn get(engine: &Engine, name: &StateName) -> BackendReply {
    let absent = || HttpError::new(StatusCode::NOT_FOUND, format!("`{name}` has no state"));
    let state = engine.terraform_backend().read(name)?.ok_or_else(absent)?;
    Ok(([("content-md5", checksum(&state))], json_reply(StatusCode::OK, state)).into_response())
}

async fn post(
    engine: &Engine,
    name: &StateName,
    headers: &HeaderMap,
    body: Body,
    writer: Writer<'_>,
) -> BackendReply {
    let state = body::read(body, LARGEST_STATE).await?;
    let is_intact = headers.get("content-md5").is_none_or(|sent| *sent == checksum(&state));
    let Err(RejectedWrite { refusal, version }) =
        engine.terraform_backend().write(name, &state, is_intact, writer)?
    else {
        return Ok(StatusCode::OK.into_response());
    };
    let error = format!("a write to `{name}` was refused: {refusal}");
    let hint = format!("it is kept: `belay backend pull {name} --version {version}` prints it");
    let problem = HttpError::new(status(&refusal), &error).warning(format!("{error}; {hint}"));
    Err(problem.with("hint", hint).with("version", version))
}

fn claimed_lock(request: &Parts) -> Result<Option<String>, HttpError> {
    #[derive(Deserialize)]
    struct Claim {
        #[serde(rename = "ID")]
        id: Option<String>,
    }
    let Query(Claim { id }) = Query::try_from_uri(&request.uri).map_err(bad_request)?;
    Ok(id.filter(|id| !id.is_empty()))
}

async fn read_lock(body: Body) -> Result<Option<Lock>, HttpError> {
    let body = body::read(body, LARGEST_LOCK).await?;
    if body.is_empty() {
        return Ok(None);
    }
    match serde_json::from_slice::<Lock>(&body) {
        Ok(lock) if lock.id.is_empty() => Err(bad_request("the lock has no `ID`")),
        Ok(lock) => Ok(Some(lock)),
        Err(error) => Err(bad_request(format!("the body is not a lock: {error}"))),
    }
}

fn lock_reply(refusal: Option<BackendRefusal>) -> BackendReply {
    match refusal {
        None => Ok(StatusCode::OK.into_response()),
        // Terraform reads the holder from the body.
        Some(BackendRefusal::Locked(holder)) => {
            Ok(json_reply(StatusCode::LOCKED, serde_json::json!(holder).to_string().into()))
        }
        Some(refusal) => Err(HttpError::new(status(&refusal), refusal)),
    }
}

fn status(refusal: &BackendRefusal) -> StatusCode {
    match refusal {
        BackendRefusal::NotAState(_) | BackendRefusal::Garbled => StatusCode::BAD_REQUEST,
        BackendRefusal::Locked(_) => StatusCode::LOCKED,
        BackendRefusal::Foreign { .. }
        | BackendRefusal::Older { .. }
        | BackendRefusal::Diverged(_)
        | BackendRefusal::StillStale(_)
        | BackendRefusal::LockLost => StatusCode::CONFLICT,
    }
}

fn checksum(body: &[u8]) -> String {
    BASE64.encode(Md5::digest(body))
}

fn bad_request(error: impl ToString) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, error)
}
