//! Writes a reply. A JSON array is a list of `member`s, and a null is left out.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};

use super::fault::Fault;

const NAMESPACE: &str = "http://cloudformation.amazonaws.com/doc/2010-05-15/";

pub(super) fn success(action: &str, result: &Json) -> Response {
    let id = uuid::Uuid::new_v4().to_string();
    let body = json!({format!("{action}Result"): result, "ResponseMetadata": {"RequestId": id}});
    reply(StatusCode::OK, &format!("{action}Response"), &body, id)
}

pub(super) fn failure(Fault { status, code, message }: &Fault) -> Response {
    let (id, side) =
        (uuid::Uuid::new_v4().to_string(), if status.is_server_error() { "Receiver" } else { "Sender" });
    reply(
        *status,
        "ErrorResponse",
        &json!({"Error": {"Type": side, "Code": code, "Message": message}, "RequestId": id}),
        id,
    )
}

fn reply(status: StatusCode, root: &str, body: &Json, id: String) -> Response {
    let mut xml = format!("<{root} xmlns=\"{NAMESPACE}\">");
    content(body, &mut xml);
    xml.extend(["</", root, ">"]);
    let headers = [
        (header::CONTENT_TYPE, "text/xml"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, [("x-amzn-requestid", id)], xml).into_response()
}

fn element(name: &str, value: &Json, xml: &mut String) {
    if !value.is_null() {
        xml.extend(["<", name, ">"]);
        content(value, xml);
        xml.extend(["</", name, ">"]);
    }
}

fn content(value: &Json, xml: &mut String) {
    match value {
        Json::Object(fields) => fields.iter().for_each(|(name, value)| element(name, value, xml)),
        Json::Array(items) => items.iter().for_each(|item| element("member", item, xml)),
        Json::String(text) => {
            // XML cannot carry these at all, and a parser would drop a bare carriage return.
            let is_illegal = |char: char| {
                (char < ' ' && !matches!(char, '\t' | '\n' | '\r')) || matches!(char, '\u{fffe}' | '\u{ffff}')
            };
            xml.push_str(
                &quick_xml::escape::escape(text.replace(is_illegal, "\u{fffd}")).replace('\r', "&#13;"),
            );
        }
        other => xml.push_str(&other.to_string()),
    }
}
