//! The actions that read a template.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::model::{Capability, Status};
use belay_engine::cloudformation::CloudFormationApi;
use belay_engine::{Checked, Diagnostics, iam_capability};
use belay_template::{Kind, Outline, ParameterOutline};
use serde_json::{Value as Json, json};

use super::describe::{WITH_ID, stack};
use super::fault::{ApiError, Result};
use super::query::Input;
use super::shapes::{self, merged, shown_text, unless_empty};
use super::wording::{refusal, unknown_types};

/// The properties that identify a resource of this type.
pub(super) fn identifiers(type_name: &str) -> Vec<String> {
    let pointers = belay_schema::get(type_name).map_or(&[][..], |schema| schema.primary_identifier());
    pointers.iter().map(|pointer| pointer.join("/")).collect()
}

pub(super) async fn get(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let desired = match (input.text("ChangeSetName"), input.text("StackName")) {
        (None, None) => {
            return Err(ApiError::invalid("StackName is required if ChangeSetName is not specified."));
        }
        (Some(name), None) if !name.starts_with("arn:") => {
            return Err(ApiError::invalid("StackName is a required parameter."));
        }
        (Some(name), stack) => api.contents(&api.change_set(name, stack)?)?.1,
        (None, Some(name)) => api.desired(&stack(api, name, WITH_ID)?.record)?,
    };
    let wants_original =
        input.choice("TemplateStage", &[("Original", true), ("Processed", false)])? == Some(true);
    let text = desired.map(|desired| {
        shown_text(if wants_original || desired.processed.is_null() {
            &desired.text
        } else {
            &desired.processed
        })
    });
    Ok(json!({"TemplateBody": text.unwrap_or_default(), "StagesAvailable": ["Original", "Processed"]}))
}

/// Refuses what is wrong with the template as a text. Properties and transforms are a deployment's to judge.
fn examine(
    api: &CloudFormationApi,
    text: &str,
    tolerates_types: bool,
) -> Result<(Outline, Json, Diagnostics)> {
    let (source, Checked { desired, mut findings }) = api.check(text)?;
    let has_unknown_types = !tolerates_types && !unknown_types(&findings).is_empty();
    let outline = source.outline().unwrap_or_default();
    let is_foreign = findings.diagnostics.iter().any(|each| matches!(each.kind, Kind::Unsupported { .. }))
        && !outline.transforms.is_empty();
    findings.diagnostics.retain(|each| !is_foreign && (each.kind != Kind::Objection || has_unknown_types));
    if findings.has_errors() {
        return Err(ApiError::invalid(refusal(&findings)));
    }
    let iam = iam_capability(&desired);
    let capabilities = iam
        .iter()
        .map(|(needed, _)| *needed)
        .chain((!outline.transforms.is_empty()).then_some(Capability::AutoExpand));
    let common = json!({
        "Description": outline.description,
        "Capabilities": unless_empty(capabilities.map(|capability| capability.to_string())),
        "CapabilitiesReason": iam.map(|(_, types)| {
            format!("The following resource(s) require capabilities: [{}]", Vec::from_iter(types).join(", "))
        }),
        "DeclaredTransforms": unless_empty(outline.transforms.clone()),
    });
    Ok((outline, common, findings))
}

fn parameter(each: &ParameterOutline) -> Json {
    json!({"ParameterKey": each.name, "DefaultValue": each.default, "NoEcho": each.is_secret, "Description": each.description})
}

pub(super) async fn validate(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let text = shapes::template(api, &input).await?.ok_or_else(shapes::no_template)?;
    let (outline, common, _) = examine(api, &text, false)?;
    Ok(merged(common, json!({"Parameters": outline.parameters.iter().map(parameter).collect::<Vec<_>>()})))
}

pub(super) async fn summary(api: &CloudFormationApi, input: Input<'_>) -> Result<Json> {
    let text =
        match (shapes::template(api, &input).await?, input.text("StackName"), input.text("StackSetName")) {
            (Some(text), None, None) => Value::from(text),
            (None, Some(name), None) => {
                let record = stack(api, name, WITH_ID)?.record;
                if record.stack.status == Status::ReviewInProgress {
                    return Err(ApiError::invalid(
                        "GetTemplateSummary cannot be called on REVIEW_IN_PROGRESS stacks.",
                    ));
                }
                api.desired(&record)?.map(|desired| desired.text.clone()).unwrap_or_default()
            }
            (None, None, Some(_)) => super::sets::template(api, &input).await?,
            _ => {
                return Err(ApiError::invalid(
                    "Specify exactly one of TemplateBody, TemplateURL, StackName and StackSetName",
                ));
            }
        };
    let tolerates_types =
        input.within("TemplateSummaryConfig").flag("TreatUnrecognizedResourceTypesAsWarnings")?;
    let is_deployed = input.has("StackName") || input.has("StackSetName");
    let (outline, common, findings) =
        examine(api, &text.expose_text().unwrap_or_default(), tolerates_types || is_deployed)?;
    let declared = outline.parameters.iter().map(|each| {
        let constraints = json!({"AllowedValues": unless_empty(each.allowed_values.clone())});
        merged(parameter(each), json!({"ParameterType": each.type_name, "ParameterConstraints": constraints}))
    });
    let mut by_type: BTreeMap<_, Vec<_>> = BTreeMap::new();
    outline.resources.iter().for_each(|(id, type_name)| by_type.entry(type_name).or_default().push(id));
    let summaries = by_type.iter().filter_map(|(type_name, ids)| {
        let names = Some(identifiers(type_name)).filter(|names| !names.is_empty())?;
        Some(json!({"ResourceType": type_name, "LogicalResourceIds": ids, "ResourceIdentifiers": names}))
    });
    let unknown = unknown_types(&findings);
    let details = json!({
        "Version": outline.version.as_deref().unwrap_or("2010-09-09"),
        "Metadata": outline.metadata.as_ref().map(Json::to_string),
        "Parameters": declared.collect::<Vec<_>>(),
        "ResourceTypes": outline.resources.iter().map(|(_, type_name)| type_name).collect::<Vec<_>>(),
        "ResourceIdentifierSummaries": summaries.collect::<Vec<_>>(),
        "Warnings": (tolerates_types && !unknown.is_empty()).then(|| json!({"UnrecognizedResourceTypes": unknown})),
    });
    Ok(merged(common, details))
}
