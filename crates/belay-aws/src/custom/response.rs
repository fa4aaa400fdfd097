//! The response of a custom resource's handler.

use belay_core::Value;
use serde_json::Value as Json;

use super::request::{RequestIds, stringify};
use crate::staging::InboxMessage;

const LONGEST_ID: usize = 1024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct HandlerResponse {
    /// Kept even if the rest is invalid, since it is the only way to delete what was made.
    pub physical_id: Option<String>,
    /// Secret if the handler asked for `NoEcho`.
    pub data: Value,
    /// Why the request failed, if it did.
    pub failure: Option<String>,
}

impl HandlerResponse {
    pub fn read(message: InboxMessage, ids: &RequestIds) -> HandlerResponse {
        let invalid = |cause: &str| Some(format!("its handler's answer is invalid: {cause}"));
        let json = match message {
            Ok(json) => json,
            Err(cause) => return HandlerResponse { failure: invalid(&cause), ..HandlerResponse::default() },
        };
        let text = |key: &str| json.get(key).and_then(Json::as_str);
        let physical_id = text("PhysicalResourceId").filter(|id| (1..=LONGEST_ID).contains(&id.len()));
        let echoes =
            [("RequestId", &ids.request), ("StackId", &ids.stack), ("LogicalResourceId", &ids.logical)];
        let mismatch = echoes.into_iter().find(|(key, sent)| text(key) != Some(sent));
        let data = json.get("Data").cloned().unwrap_or_default();
        let failure = match (text("Status"), mismatch) {
            (Some("FAILED"), _) => {
                Some(match text("Reason").map(str::trim).filter(|text| !text.is_empty()) {
                    Some(reason) => format!("its handler answered FAILED: {reason}"),
                    None => "its handler answered FAILED, and gave no `Reason`".to_owned(),
                })
            }
            (Some("SUCCESS"), Some((key, _))) => invalid(&format!("`{key}` must repeat the request's")),
            (Some("SUCCESS"), None) if physical_id.is_none() => {
                invalid(&format!("`PhysicalResourceId` must be text of 1 to {LONGEST_ID} bytes"))
            }
            (Some("SUCCESS"), None) if !data.is_null() && !data.is_object() => {
                invalid("`Data` must be a map")
            }
            (Some("SUCCESS"), None) => None,
            _ => invalid("`Status` must be SUCCESS or FAILED"),
        };
        let is_secret = json.get("NoEcho").is_some_and(|flag| flag == true || flag == "true");
        let data = if failure.is_none() { stringify(data.into()).secret_if(is_secret) } else { Value::Null };
        HandlerResponse { physical_id: physical_id.map(str::to_owned), data, failure }
    }

    /// The form for a checkpoint, which keeps the secret mark.
    pub fn stored(&self) -> Value {
        let text = |text: &Option<String>| text.clone().map_or(Value::Null, Value::from);
        let fields =
            [("id", text(&self.physical_id)), ("data", self.data.clone()), ("failure", text(&self.failure))];
        Value::from_iter(fields)
    }

    pub fn from_stored(stored: &Value) -> HandlerResponse {
        let text = |key: &str| Some(stored.get(key)?.expose_text()?.into_owned());
        let data = stored.get("data").cloned().unwrap_or_default();
        HandlerResponse { physical_id: text("id"), data, failure: text("failure") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(changes: Json) -> HandlerResponse {
        let mut json = json!({
            "Status": "SUCCESS", "PhysicalResourceId": "p", "RequestId": "r", "StackId": "s", "LogicalResourceId": "l",
        });
        json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        HandlerResponse::read(
            Ok(json),
            &RequestIds { request: "r".into(), stack: "s".into(), logical: "l".into() },
        )
    }

    #[test]
    fn an_invalid_answer_is_a_failure_that_names_the_field() {
        for (field, value) in [
            ("Status", json!("OK")),
            ("RequestId", json!("other")),
            ("StackId", json!(null)),
            ("PhysicalResourceId", json!("")),
            ("PhysicalResourceId", json!("x".repeat(1025))),
            ("Data", json!([1])),
        ] {
            let answer = read(json!({field: value}));
            assert!(answer.failure.unwrap().contains(field), "{field}");
            assert_eq!(answer.physical_id.is_some(), field != "PhysicalResourceId");
        }
    }

    #[test]
    fn secret_data_stays_secret_through_a_checkpoint() {
        let answer = read(json!({"NoEcho": true, "Data": {"Pin": 1234}}));
        assert_eq!(answer.data, Value::from_iter([("Pin", Value::from("1234").into_secret())]));
        assert_eq!(HandlerResponse::from_stored(&answer.stored()), answer);
    }
}
