//! The web console: a few files that are built into the binary, and the JSON that they read.

mod views;

use std::collections::HashMap;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use belay_engine::Engine;

use crate::guard::{Auth, admit_reader};
use crate::problem::{HttpError, json_reply};
use views::Viewer;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each with its path below `/console`, and its type.
const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/app.js", SCRIPT, include_str!("page/app.js")),
    ("/difference.js", SCRIPT, include_str!("page/difference.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
    ("/history.js", SCRIPT, include_str!("page/history.js")),
    ("/layout.js", SCRIPT, include_str!("page/layout.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/rollback.js", SCRIPT, include_str!("page/rollback.js")),
    ("/route.js", SCRIPT, include_str!("page/route.js")),
    ("/set.js", SCRIPT, include_str!("page/set.js")),
    ("/stack.js", SCRIPT, include_str!("page/stack.js")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/table.js", SCRIPT, include_str!("page/table.js")),
    ("/timeline.js", SCRIPT, include_str!("page/timeline.js")),
    ("/viewport.js", SCRIPT, include_str!("page/viewport.js")),
];

pub(crate) fn handle(
    engine: &Engine,
    auth: Auth,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response, HttpError> {
    let key = admit_reader(engine, auth, headers)?;
    let path = uri.path().trim_start_matches("/console").trim_end_matches('/');
    if let Some((_, kind, text)) = FILES.iter().find(|(name, ..)| *name == path) {
        let headers = [
            (header::CONTENT_TYPE, *kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        return Ok((headers, *text).into_response());
    }
    let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let (id, number) =
        (query.get("id").map_or("", |id| id), |name| query.get(name).and_then(|text| text.parse().ok()));
    let viewer = Viewer {
        engine,
        account: key.and_then(|key| key.account_scope).map(|account_scope| account_scope.account),
    };
    let found = match path {
        "/api/overview" => Some(viewer.overview()?),
        "/api/history" => Some(viewer.history()?),
        "/api/stack" => viewer.stack(id, number("serial"))?,
        "/api/difference" => viewer.difference(id, number("from").zip(number("to")))?,
        "/api/set" => viewer.set(id)?,
        _ => None,
    };
    let found = found
        .ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "there is no such page, stack or stack set"))?;
    Ok(json_reply(StatusCode::OK, found.to_string().into()))
}
