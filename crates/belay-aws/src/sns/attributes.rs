//! The attributes of topics and subscriptions, which hold their settings.

use std::collections::{BTreeMap, HashMap};

use aws_sdk_sns::Client;
use belay_core::Value;
use serde_json::{Value as Json, json};

use crate::base::{AwsRequest, AwsSession, Document, PropsChange, Result};

pub const MISSING: &[&str] = &["NotFound", "ResourceNotFound"];

pub type SnsAttributes = HashMap<String, String>;
/// Properties by name.
pub type GivenProperties = BTreeMap<String, Json>;

/// The properties that are attributes of the same name, with their defaults.
pub struct AttributeDefaults(pub &'static [(&'static str, &'static str)]);

fn text(given: &GivenProperties, (name, default): (&str, &str)) -> String {
    match given.get(name) {
        Some(Json::String(text)) if !name.ends_with("Policy") => text.clone(),
        Some(json) => Document::from(json.clone()).text(),
        None => default.to_owned(),
    }
}

/// `None` for the default, which SNS may show as it is, as empty, or not at all.
fn unusual(live: &SnsAttributes, (name, default): (&str, &str)) -> Option<Document> {
    live.get(name).filter(|text| !text.is_empty() && *text != default).map(|text| Document::parse(text))
}

impl AttributeDefaults {
    pub fn defaults(&self) -> Vec<(&'static str, Value)> {
        self.0.iter().map(|&(name, default)| (name, default.into())).collect()
    }

    /// What a create has to send. Defaults are left out, since not every topic or subscription takes every
    /// attribute.
    pub fn initial(&self, given: &GivenProperties) -> SnsAttributes {
        let all = self.0.iter().map(|&setting| (setting, text(given, setting)));
        all.filter(|((_, default), text)| text != default)
            .map(|((name, _), text)| (name.to_owned(), text))
            .collect()
    }

    /// What an update has to send, in the order of the table.
    pub fn changes<P>(
        &self,
        change: &PropsChange<'_, P>,
        given: impl Fn(&P) -> &GivenProperties,
        live: &SnsAttributes,
    ) -> Vec<(&'static str, String)> {
        let needed = |&setting: &(&'static str, &'static str)| {
            let (name, default) = setting;
            let wanted = text(given(change.to), setting);
            let changed = change.earlier.iter().any(|earlier| text(given(earlier), setting) != wanted);
            let repaired = change.repair && (wanted != default || unusual(live, setting).is_some());
            (changed || repaired).then_some((name, wanted))
        };
        self.0.iter().filter_map(needed).collect()
    }

    /// As a template gives them. Only documents and flags are anything but text.
    pub fn in_template_form(&self, live: &SnsAttributes) -> Json {
        let property = |&setting: &(&'static str, &'static str)| {
            let (name, default) = setting;
            let is_text = !name.ends_with("Policy") && default != "false";
            (
                name,
                json!(unusual(live, setting).map(|value| if is_text {
                    json!(live[name])
                } else {
                    json!(value)
                })),
            )
        };
        self.0.iter().map(property).collect()
    }
}

/// `None` if there is no such topic.
pub async fn of_topic(s: &AwsSession<'_, Client>, arn: &str) -> Result<Option<SnsAttributes>> {
    let answer = s.read(|| s.client.get_topic_attributes().topic_arn(arn).send()).unless(MISSING).await?;
    Ok(answer.map(|answer| answer.attributes.unwrap_or_default()))
}

pub fn set_on_topic<'a>(
    s: &'a AwsSession<'_, Client>,
    arn: &str,
    name: &str,
    value: &str,
) -> AwsRequest<'a, impl Send + use<>> {
    let request = s.client.set_topic_attributes().topic_arn(arn).attribute_name(name).attribute_value(value);
    s.write(move || request.clone().send())
}
