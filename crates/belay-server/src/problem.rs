//! An error, as a reply.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};

#[derive(Debug)]
pub(crate) struct HttpError {
    pub status: StatusCode,
    pub body: Json,
    warning: Option<Warning>,
}

/// Attached to a reply that should be logged for the server's operator. Terraform shows only the status.
#[derive(Clone, Debug)]
pub(crate) struct Warning(pub String);

impl HttpError {
    pub fn new(status: StatusCode, error: impl ToString) -> HttpError {
        HttpError { status, body: json!({"error": error.to_string()}), warning: None }
    }

    pub fn with(mut self, name: &str, value: impl Into<Json>) -> HttpError {
        self.body[name] = value.into();
        self
    }

    pub fn warning(self, text: String) -> HttpError {
        HttpError { warning: Some(Warning(text)), ..self }
    }
}

/// The cause names files and keys, so it is for the operator alone.
impl From<belay_engine::Error> for HttpError {
    fn from(error: belay_engine::Error) -> HttpError {
        let is_away = matches!(error, belay_engine::Error::Store(belay_engine::StoreError::Unreachable(_)));
        let status =
            if is_away { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        HttpError::new(status, "the server cannot use its store; its log says why").warning(error.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = json_reply(self.status, format!("{}\n", self.body).into());
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Basic realm=\"belay\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        if let Some(warning) = self.warning {
            response.extensions_mut().insert(warning);
        }
        response
    }
}

pub(crate) fn json_reply(status: StatusCode, body: Vec<u8>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (status, headers, body).into_response()
}
