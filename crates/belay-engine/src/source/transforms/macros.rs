//! Calls a macro. The reasons for a failure are CloudFormation's.

use belay_core::ids::Place;
use belay_core::model::Lifecycle;
use belay_template::{Answer, TransformCall};
use serde_json::{Value as Json, json};

use crate::context::{EngineContext, Result};

const MACRO_TYPE: &str = "AWS::CloudFormation::Macro";

pub async fn expand(cx: &EngineContext, call: &TransformCall, place: &Place) -> Result<Answer> {
    let TransformCall { name, fragment, params, parameter_values } = call;
    let id = format!("{}::{name}", place.account);
    let Some(function) = function_of(cx, name, place)? else {
        return Ok(Err(format!(
            "No transform named {id} found. Deploy its `{MACRO_TYPE}` with belay, or pass `--macro {name}=FUNCTION_ARN`"
        )));
    };
    let request_id = cx.uuid().to_string();
    let ids = json!({"accountId": place.account, "region": place.region, "requestId": request_id, "transformId": id});
    // Joined as text, so that the macro gets the keys in the template's order.
    let event = format!(
        r#"{},"fragment":{fragment},"params":{params},"templateParameterValues":{parameter_values}}}"#,
        ids.to_string().trim_end_matches('}')
    );
    let reply = match cx.cloud().lookup.call_macro(&function, &event).await {
        Ok(reply) => reply.and_then(|reply| serde_json::from_str::<Json>(&reply).ok()).unwrap_or_default(),
        Err(fault) => return Ok(Err(format!("Transform {id} failed with: {fault}"))),
    };
    let status = reply["status"].as_str().filter(|_| reply["requestId"] == request_id);
    Ok(match (status.map(|status| status.eq_ignore_ascii_case("success")), reply["errorMessage"].as_str()) {
        (Some(true), _) if !reply["fragment"].is_null() => Ok(reply["fragment"].to_string().into()),
        (Some(false), Some(message)) => Err(format!("Transform {id} failed with: {message}")),
        (Some(false), None) => Err(format!("Transform {id} failed without an error message.")),
        _ => Err(format!("Received malformed response from transform {id}")),
    })
}

/// The one that the options name, or else the one of a macro that a stack has here.
fn function_of(cx: &EngineContext, name: &str, place: &Place) -> Result<Option<String>> {
    if let Some(function) = cx.macros.get(name) {
        return Ok(Some(function.clone()));
    }
    for key in cx.store(|store, _| store.holders(name))? {
        let found = cx.store(|store, _| store.objects(&key))?.into_iter().find(|object| {
            object.type_name == MACRO_TYPE
                && object.lifecycle == Lifecycle::Bound
                && object.namespace.place() == Some(place)
                && object.physical_id().as_deref() == Some(name)
        });
        if let Some(object) = found {
            return Ok(object
                .spec
                .inputs
                .get("FunctionName")
                .and_then(|it| it.expose_text())
                .map(String::from));
        }
    }
    Ok(None)
}
