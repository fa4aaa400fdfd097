//! Writes a reply. A JSON array is a list of `member`s, and a null is left out.

use std::io;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use quick_xml::Writer;
use quick_xml::events::{BytesText, Event};
use serde_json::{Value as Json, json};

use super::fault::ApiError;

const NAMESPACE: &str = "http://cloudformation.amazonaws.com/doc/2010-05-15/";

pub(super) fn success(action: &str, result: &Json) -> Response {
    let id = uuid::Uuid::new_v4().to_string();
    let body = json!({format!("{action}Result"): result, "ResponseMetadata": {"RequestId": id}});
    reply(StatusCode::OK, &format!("{action}Response"), &body, id)
}

pub(super) fn failure(ApiError { status, code, message }: &ApiError) -> Response {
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
    let mut xml = Writer::new(Vec::new());
    let root = xml.create_element(root).with_attribute(("xmlns", NAMESPACE));
    if root.write_inner_content(|xml| content(body, xml)).is_err() {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let headers = [
        (header::CONTENT_TYPE, "text/xml"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, [("x-amzn-requestid", id)], xml.into_inner()).into_response()
}

fn element(name: &str, value: &Json, xml: &mut Writer<Vec<u8>>) -> io::Result<()> {
    if !value.is_null() {
        xml.create_element(name).write_inner_content(|xml| content(value, xml))?;
    }
    Ok(())
}

fn content(value: &Json, xml: &mut Writer<Vec<u8>>) -> io::Result<()> {
    let text = match value {
        Json::Object(fields) => return fields.iter().try_for_each(|(name, value)| element(name, value, xml)),
        Json::Array(items) => return items.iter().try_for_each(|item| element("member", item, xml)),
        Json::String(text) => text.replace(is_illegal, "\u{fffd}"),
        other => other.to_string(),
    };
    xml.write_event(Event::Text(BytesText::new(&text)))
}

/// XML cannot carry these characters, even escaped.
fn is_illegal(char: char) -> bool {
    (char < ' ' && !matches!(char, '\t' | '\n' | '\r')) || matches!(char, '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_as_valid_xml() {
        let mut xml = Writer::new(Vec::new());
        content(&json!({"A": ["<&\r\n\u{1}", 1], "B": null}), &mut xml).unwrap();
        let expected = "<A><member>&lt;&amp;&#13;\n\u{fffd}</member><member>1</member></A>";
        assert_eq!(String::from_utf8(xml.into_inner()).unwrap(), expected);
    }
}
