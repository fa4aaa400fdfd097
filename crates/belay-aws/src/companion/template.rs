//! The companion's template, which is also the record of whose each entry is. No I/O lives here.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belay_core::companion::{self, INPUT, MARK};
use belay_core::plain_template::SecretParameters;
use belay_core::provider::OwnershipTags;
use belay_core::{Value, update_policy};
use belay_schema::Schema;
use serde_json::{Value as Json, json};

use crate::base::TagProperty;
use crate::cloudformation::StackUpdate;

pub(super) const WAIT_CONDITION: &str = "AWS::CloudFormation::WaitCondition";
/// The key in an entry's `Metadata`.
const OWNER: &str = "Belay::Entry";
const RETAINS: &str = "RetainExceptOnCreate";
const REF: &str = "Ref";

#[derive(Clone)]
pub(super) struct CompanionTemplate {
    json: Json,
    /// The secrets that the next request has to send.
    values: BTreeMap<String, String>,
}

/// A resource as the companion is to have it.
pub(super) struct CompanionEntry<'a> {
    pub schema: &'a Schema,
    pub inputs: &'a Value,
    pub marks: &'a OwnershipTags,
    /// The ARN of belay's stack, which means nothing to CloudFormation.
    pub stack_id: &'a str,
}

impl CompanionEntry<'_> {
    pub fn section(&self, name: &str) -> Option<&Value> {
        self.inputs.get(INPUT)?.get(name)
    }

    /// Each attribute that is used, with its output's name, and whether it is a list.
    fn attributes(&self) -> impl Iterator<Item = (String, String, bool)> {
        let names = self
            .section("Attributes")
            .and_then(Value::as_list)
            .unwrap_or_default()
            .iter()
            .filter_map(Value::expose_text);
        names.enumerate().map(|(n, name)| {
            let is_list =
                self.schema.property(&Vec::from_iter(name.split('.'))).is_some_and(|it| it.may_be_list());
            (name.into_owned(), format!("Attribute{n}"), is_list)
        })
    }

    /// `Ref`, and the attributes.
    pub fn results(&self, mut outputs: BTreeMap<String, String>) -> (Value, Value) {
        let reference = outputs.remove(REF).map_or(Value::Null, Value::from);
        let attribute = |(name, output, is_list): (String, String, bool)| {
            let text = outputs.remove(&output)?;
            let items = text.split(',').filter(|item| !item.is_empty()).map(Value::from);
            Some((name, if is_list { Value::List(items.collect()) } else { text.into() }))
        };
        (reference, self.attributes().filter_map(attribute).collect())
    }
}

impl CompanionTemplate {
    pub fn empty(stack: &str) -> CompanionTemplate {
        let description = "Holds resources for the belay stack of this name. Change it only with belay.";
        let json = json!({"Description": description, "Metadata": {MARK: stack}, "Resources": {}});
        CompanionTemplate { json, values: BTreeMap::new() }
    }

    /// `None` for a template that is no companion's.
    pub fn parse(text: &str) -> Option<CompanionTemplate> {
        let json: Json = serde_json::from_str(text).ok()?;
        let has_sections =
            ["Parameters", "Resources"].iter().all(|name| json[name].is_object() || json[name].is_null());
        (has_sections && json["Metadata"][MARK].is_string())
            .then(|| CompanionTemplate { json, values: BTreeMap::new() })
    }

    pub fn logical_ids(&self) -> impl Iterator<Item = &String> {
        self.json["Resources"].as_object().into_iter().flat_map(|all| all.keys())
    }

    pub fn has(&self, logical_id: &str) -> bool {
        self.json["Resources"][logical_id].is_object()
    }

    /// The id of the object for which the entry was last written.
    pub fn owner(&self, logical_id: &str) -> Option<&str> {
        self.json["Resources"][logical_id]["Metadata"][OWNER]["Object"].as_str()
    }

    pub fn deletion_policy(&self, logical_id: &str) -> Option<&str> {
        self.json["Resources"][logical_id]["DeletionPolicy"].as_str()
    }

    pub fn retains(&self, logical_id: &str) -> bool {
        self.deletion_policy(logical_id) == Some(RETAINS)
    }

    pub fn put(&mut self, logical_id: &str, entry: &CompanionEntry<'_>) {
        self.drop_secrets(logical_id);
        let (mut secrets, prefix) = (SecretParameters::default(), secret_prefix(logical_id));
        let mut properties = with_stack_name(&companion::properties(entry.inputs), entry, false);
        if let Some(tags) = TagProperty::of(entry.schema) {
            properties = tags.adding(properties, tags.entries_for(entry.marks));
        }
        // If CloudFormation replaces it, the old one has to stay until belay commits.
        let mut resource =
            json!({"Type": entry.schema.type_name(), "UpdateReplacePolicy": "Retain", "Metadata": {}});
        if properties.as_map().is_some_and(|all| !all.is_empty()) {
            resource["Properties"] = secrets.write(&properties, &prefix);
        }
        for name in ["Metadata", "CreationPolicy", "UpdatePolicy"] {
            let Some(Value::Map(mut section)) =
                entry.section(name).map(|it| with_stack_name(it, entry, true))
            else {
                continue;
            };
            section.remove(update_policy::REPLACING);
            if !section.is_empty() {
                resource[name] = secrets.write(&Value::Map(section), &prefix);
            }
        }
        let policies = json!([resource["CreationPolicy"], resource["UpdatePolicy"]]).to_string();
        resource["Metadata"][OWNER] = json!({"Object": entry.marks.object.as_str(), "Policies": policies});
        self.json["Resources"][logical_id] = resource;
        // Once belay has let go of a retained resource, someone may delete the companion by hand.
        self.set_deletion_policy(
            logical_id,
            if entry.section("Retains").is_some() { RETAINS } else { "Delete" },
        );
        for name in secrets.0.keys() {
            self.json["Parameters"][name] = SecretParameters::declaration();
        }
        self.values.extend(secrets.0);
    }

    /// CloudFormation may see no update in a change of policy alone, so the entry's metadata repeats it.
    pub fn set_deletion_policy(&mut self, logical_id: &str, policy: &str) {
        if let Some(owner) = self.json["Resources"][logical_id]
            .pointer_mut(&format!("/Metadata/{OWNER}"))
            .and_then(Json::as_object_mut)
        {
            owner.insert("DeletionPolicy".into(), json!(policy));
            self.json["Resources"][logical_id]["DeletionPolicy"] = json!(policy);
        }
    }

    /// A template can have only 200 outputs, so it has those of one entry at a time.
    pub fn ask_about(&mut self, logical_id: &str, entry: &CompanionEntry<'_>) {
        self.json["Outputs"] = json!({REF: {"Value": {"Ref": logical_id}}});
        for (name, output, is_list) in entry.attributes() {
            let value = json!({"Fn::GetAtt": [logical_id, name]});
            self.json["Outputs"][output] =
                json!({"Value": if is_list { json!({"Fn::Join": [",", value]}) } else { value }});
        }
    }

    pub fn remove(&mut self, logical_id: &str) {
        self.drop_secrets(logical_id);
        self.json["Resources"].as_object_mut().map(|all| all.remove(logical_id));
        self.json.as_object_mut().map(|sections| sections.remove("Outputs"));
    }

    fn drop_secrets(&mut self, logical_id: &str) {
        let prefix = secret_prefix(logical_id);
        let is_own =
            |name: &str| name.strip_prefix(&prefix).is_some_and(|number| number.parse::<u32>().is_ok());
        if let Some(Json::Object(parameters)) = self.json.get_mut("Parameters") {
            parameters.retain(|name, _| !is_own(name));
        }
    }

    /// Whether sending this one would change nothing in a stack that has `other`.
    pub fn adds_nothing_to(&self, other: &CompanionTemplate) -> bool {
        self.values.is_empty() && self.json == other.json
    }

    pub fn update(&self) -> StackUpdate {
        StackUpdate { template: self.json.clone(), values: self.values.clone() }
    }
}

fn secret_prefix(logical_id: &str) -> String {
    format!("{logical_id}BelaySecret")
}

pub(super) fn decoded(user_data: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(user_data.expose_text()?.as_bytes()).ok()?).ok()
}

/// The helper scripts take a stack's name as well as its id, and only the name is the companion's too.
fn with_stack_name(value: &Value, entry: &CompanionEntry<'_>, is_for_scripts: bool) -> Value {
    let replaced = |text: &str| {
        (!entry.stack_id.is_empty() && text.contains(entry.stack_id))
            .then(|| text.replace(entry.stack_id, &entry.marks.stack))
    };
    let like = |old: &Value, new: Option<String>| {
        new.map_or_else(|| old.clone(), |new| Value::from(new).secret_if(old.has_secret()))
    };
    match value {
        Value::List(items) => {
            Value::List(items.iter().map(|item| with_stack_name(item, entry, is_for_scripts)).collect())
        }
        Value::Map(map) => {
            let member = |(key, value): (&String, &Value)| match decoded(value).filter(|_| key == "UserData")
            {
                Some(text) => {
                    (key.clone(), like(value, replaced(&text).map(|text| BASE64_STANDARD.encode(text))))
                }
                None => (key.clone(), with_stack_name(value, entry, is_for_scripts)),
            };
            map.iter().map(member).collect()
        }
        _ => like(value, value.expose_text().filter(|_| is_for_scripts).and_then(|text| replaced(&text))),
    }
}
