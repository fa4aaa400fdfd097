//! gRPC's framing over HTTP/2, for calls of one message each way.

use std::convert::Infallible;
use std::fmt::Display;

use belay_core::provider::Fault;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response};

pub type GrpcBody = UnsyncBoxBody<Bytes, hyper::Error>;

pub const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
const STATUS: &str = "grpc-status";
const MESSAGE: &str = "grpc-message";
/// A flag for compression, which no plugin uses, and a length.
const PREFIX: usize = 5;

#[derive(Clone, Copy)]
pub enum GrpcStatus {
    Ok = 0,
    Unimplemented = 12,
    Unavailable = 14,
}

pub fn body(message: &[u8]) -> GrpcBody {
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    Full::new(framed.into()).map_err(|never: Infallible| match never {}).boxed_unsync()
}

pub fn reply(message: &[u8]) -> Response<GrpcBody> {
    let trailers = std::future::ready(Some(Ok(status(GrpcStatus::Ok, ""))));
    let mut response = Response::new(body(message).with_trailers(trailers).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, MEDIA_TYPE);
    response
}

pub fn error(code: GrpcStatus, message: &str) -> Response<GrpcBody> {
    let mut response = Response::new(GrpcBody::default());
    *response.headers_mut() = status(code, message);
    response.headers_mut().insert(CONTENT_TYPE, MEDIA_TYPE);
    response
}

fn status(code: GrpcStatus, message: &str) -> HeaderMap {
    let encoded = percent_encoding::utf8_percent_encode(message, percent_encoding::NON_ALPHANUMERIC);
    let mut headers = HeaderMap::new();
    headers.insert(STATUS, (code as u16).into());
    if let Ok(message) = HeaderValue::try_from(encoded.to_string()) {
        headers.insert(MESSAGE, message);
    }
    headers
}

pub async fn request_message(body: Incoming) -> Result<Bytes, Fault> {
    unframed(body.collect().await.map_err(broken)?.to_bytes())
}

/// `None` if the provider does not have the method.
pub async fn reply_message(response: Response<Incoming>) -> Result<Option<Bytes>, Fault> {
    let (head, body) = response.into_parts();
    let body = body.collect().await.map_err(broken)?;
    let ending = body.trailers().unwrap_or(&head.headers);
    match ending.get(STATUS).and_then(|code| code.to_str().ok()?.parse::<u16>().ok()) {
        Some(code) if code == GrpcStatus::Ok as u16 => unframed(body.to_bytes()).map(Some),
        Some(code) if code == GrpcStatus::Unimplemented as u16 => Ok(None),
        _ => {
            let message = ending.get(MESSAGE).map_or(&b"no reason was given"[..], HeaderValue::as_bytes);
            Err(broken(percent_encoding::percent_decode(message).decode_utf8_lossy()))
        }
    }
}

fn unframed(mut bytes: Bytes) -> Result<Bytes, Fault> {
    match bytes.first() {
        Some(0) if bytes.len() >= PREFIX => Ok(bytes.split_off(PREFIX)),
        _ => Err(broken("its message is compressed or cut short")),
    }
}

pub fn broken(error: impl Display) -> Fault {
    Fault::permanent(format!("the call to the provider broke off: {error}"))
}
