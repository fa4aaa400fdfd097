//! The structures that several actions read or write.

use std::collections::BTreeMap;

use belay_core::Value;
use belay_core::arn::Arn;
use belay_core::ids::Timestamp;
use belay_core::model::{Capability, OnFailure, RollbackConfiguration, RollbackTrigger, StackSummary};
use belay_engine::cloudformation::{CloudFormationApi, StackRequest};
use belay_template::Template;
use serde_json::{Value as Json, json};

use super::fault::{ApiError, Result};
use super::query::Input;

const LONGEST_BODY: usize = 51_200;
const LONGEST_IN_S3: usize = 1 << 20;
const MOST_TRIGGERS: usize = 5;
const MOST_TAGS: usize = 50;
pub(super) const ON_FAILURE: &[(&str, OnFailure)] =
    &[("DO_NOTHING", OnFailure::Keep), ("ROLLBACK", OnFailure::Rollback), ("DELETE", OnFailure::Delete)];

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|char| char.is_ascii_alphanumeric() || char == '-')
}

/// The name of something new, or with `may_be_arn` of something that may exist.
pub(super) fn name<'a>(input: &Input<'a>, field: &str, may_be_arn: bool) -> Result<&'a str> {
    let text = input.required(field)?;
    if may_be_arn && text.starts_with("arn:") {
        return Ok(text);
    }
    input.bounded(field, 128)?;
    let arn = if may_be_arn { "|arn:[-a-zA-Z0-9:/._+]*" } else { "" };
    let pattern = format!("satisfy regular expression pattern: [a-zA-Z][-a-zA-Z0-9]*{arn}");
    if is_name(text) { Ok(text) } else { Err(input.violation(field, &pattern)) }
}

pub(super) fn token(input: &Input<'_>, field: &str) -> Result<Option<String>> {
    Ok(input.bounded(field, 128)?.map(String::from))
}

/// The text of `TemplateBody`, or at `TemplateURL`.
pub(super) async fn template(api: &CloudFormationApi, input: &Input<'_>) -> Result<Option<String>> {
    match (input.bounded("TemplateBody", LONGEST_BODY)?, input.text("TemplateURL")) {
        (Some(_), Some(_)) => Err(ApiError::invalid("Specify exactly one of TemplateBody or TemplateUrl")),
        (None, Some(url)) => match api.fetch(url).await? {
            text if text.len() > LONGEST_IN_S3 => {
                Err(ApiError::invalid(format!("Template may not exceed {LONGEST_IN_S3} bytes in size.")))
            }
            text => Ok(Some(text)),
        },
        (body, None) => Ok(body.map(String::from)),
    }
}

pub(super) fn no_template() -> ApiError {
    ApiError::invalid("Either Template URL or Template Body must be specified.")
}

/// `None` for a parameter that keeps its previous value.
pub(super) fn parameters(input: &Input<'_>, field: &str) -> Result<Option<BTreeMap<String, Option<String>>>> {
    let parameter = |item: &Input<'_>| {
        let key = item.required("ParameterKey")?;
        let invalid = |why| Err(ApiError::invalid(format!("Invalid input for parameter key {key}. {why}")));
        match (item.text("ParameterValue"), item.flag("UsePreviousValue")?) {
            (None | Some(""), true) => Ok((key.to_owned(), None)),
            (Some(value), false) => Ok((key.to_owned(), Some(value.to_owned()))),
            (Some(_), true) => {
                invalid("Cannot specify usePreviousValue as true and non empty value for a parameter")
            }
            (None, false) => {
                invalid("Need to specify either usePreviousValue as true or a value for the parameter")
            }
        }
    };
    input.list(field)?.map(|items| items.iter().map(parameter).collect()).transpose()
}

pub(super) fn tags(input: &Input<'_>) -> Result<Option<BTreeMap<String, String>>> {
    let Some(items) = input.list("Tags")? else { return Ok(None) };
    let mut tags = BTreeMap::new();
    for item in &items {
        let (key, value) = (item.required("Key")?, item.required("Value")?);
        item.bounded("Key", 128)?;
        if key.starts_with("aws:") || key.starts_with("belay:") {
            return Err(ApiError::invalid(format!(
                "The tag key {key} is not allowed: the prefixes aws: and belay: are reserved"
            )));
        }
        if tags.insert(key.to_owned(), value.to_owned()).is_some() {
            return Err(ApiError::invalid(format!("The tag key {key} is given more than once")));
        }
    }
    if tags.len() > MOST_TAGS {
        Err(input.violation("Tags", &format!("have length less than or equal to {MOST_TAGS}")))
    } else {
        Ok(Some(tags))
    }
}

/// `template` is `None` only with `UsePreviousTemplate`.
pub(super) async fn stack_request(api: &CloudFormationApi, input: &Input<'_>) -> Result<StackRequest> {
    let rollback_configuration = rollback_configuration(input)?;
    let template = match (template(api, input).await?, input.flag("UsePreviousTemplate")?) {
        (Some(_), true) => {
            return Err(ApiError::invalid(
                "You cannot specify both usePreviousTemplate and Template Body/Template URL.",
            ));
        }
        (None, false) => return Err(no_template()),
        (template, _) => template,
    };
    let topics = input.maybe_texts("NotificationARNs")?;
    if let Some(topic) =
        topics.iter().flatten().find(|topic| Arn::parse(topic).is_none_or(|arn| arn.service != "sns"))
    {
        return Err(ApiError::invalid(format!("Notification ARN {topic} is not valid")));
    }
    Ok(StackRequest {
        template,
        parameters: parameters(input, "Parameters")?.unwrap_or_default(),
        tags: tags(input)?,
        topics,
        role_arn: input.string("RoleARN"),
        capabilities: input.variants("Capabilities")?,
        rollback_configuration,
        resource_types: input.texts("ResourceTypes")?,
        ..StackRequest::default()
    })
}

fn rollback_configuration(input: &Input<'_>) -> Result<RollbackConfiguration> {
    let input = input.within("RollbackConfiguration");
    let (listed, mut triggers) = (input.list("RollbackTriggers")?, Vec::new());
    for trigger in listed.iter().flatten() {
        if !matches!(trigger.required("Type")?, "AWS::CloudWatch::Alarm" | "AWS::CloudWatch::CompositeAlarm")
        {
            return Err(ApiError::invalid("Rollback Trigger Type not supported"));
        }
        if Arn::parse(trigger.required("Arn")?).is_none_or(|arn| !arn.resource.starts_with("alarm:")) {
            return Err(ApiError::invalid("RelativeId of a Rollback Trigger's ARN is incorrect"));
        }
        triggers.push(RollbackTrigger {
            arn: trigger.required("Arn")?.to_owned(),
            type_name: trigger.required("Type")?.to_owned(),
        });
    }
    if triggers.len() > MOST_TRIGGERS {
        return Err(input
            .violation("RollbackTriggers", &format!("have length less than or equal to {MOST_TRIGGERS}")));
    }
    Ok(RollbackConfiguration {
        rollback_triggers: listed.map(|_| triggers),
        monitoring_time_in_minutes: input.number("MonitoringTimeInMinutes", 0..=180)?,
    })
}

pub(super) fn time(time: Timestamp) -> Json {
    time.to_string().into()
}

/// Null, and so left out, if it is empty.
pub(super) fn unless_empty<T: Into<Json>>(items: impl IntoIterator<Item = T>) -> Json {
    Some(items.into_iter().map(Into::into).collect::<Vec<Json>>()).filter(|items| !items.is_empty()).into()
}

/// A template's text, with any `NoEcho` default blanked.
pub(super) fn shown_text(text: &Value) -> String {
    let clear = text.expose_text().unwrap_or_default();
    if !text.has_secret() {
        return clear.into_owned();
    }
    let Ok(template) = Template::parse(&clear) else { return shown(text) };
    let (mut spans, mut blanked, mut from) = (template.secret_spans(), String::new(), 0);
    spans.sort();
    for span in spans {
        if let Some(before) = clear.get(from..span.start) {
            blanked.extend([before, "\"****\""]);
        }
        from = from.max(span.end);
    }
    blanked + clear.get(from..).unwrap_or_default()
}

/// A scalar as it is, and anything else as JSON. Secrets are masked.
pub(super) fn shown(value: &Value) -> String {
    match value.masked() {
        Json::String(text) => text,
        other => other.to_string(),
    }
}

pub(super) fn shown_parameters(profile: &StackSummary) -> Json {
    unless_empty(profile.parameters.as_map().into_iter().flatten().map(|(key, value)| {
        json!({"ParameterKey": key, "ParameterValue": shown(value), "ResolvedValue": profile.resolved_parameters.get(key).map(shown)})
    }))
}

/// Those of the request, if it has kept their order.
pub(super) fn shown_capabilities(ordered: &[Capability], profile: &StackSummary) -> Vec<String> {
    let unordered = profile.options.capabilities.iter().filter(|_| ordered.is_empty());
    ordered.iter().chain(unordered).map(ToString::to_string).collect()
}

pub(super) fn shown_tags(tags: &BTreeMap<String, String>) -> Vec<Json> {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

/// The fields of both.
pub(super) fn merged(mut first: Json, second: Json) -> Json {
    if let (Json::Object(first), Json::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}
