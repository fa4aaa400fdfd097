//! Whether a resource still has the properties that belay gave it.
//!
//! Services rewrite values, so properties are compared by meaning. A value that is found in the place of a
//! secret is secret too.

use std::collections::BTreeSet;

use belay_template::{MASK, Value};
use serde::{Deserialize, Serialize};

use crate::change::{Difference, differences};
use crate::provider::{Fault, Found, Ownership, OwnershipTags, Rules, Scope, TypeTraits};
use crate::redact::Secrets;
use crate::unseen::{conceal_unseen, conceal_unseen_at, concealed};

/// The path of the difference which says that a resource no longer carries its stack's ownership tags.
const OWNER: &str = "(owner)";
/// The path of a difference which names a grant that no stack asks for.
const UNMANAGED: &str = "(unmanaged)";
const FAILED: &str = "reading it failed: ";
/// The members by which an item of a list is known again after it has changed.
const ITEM_NAMES: [&str; 7] = ["Key", "Name", "Id", "Sid", "PolicyName", "IndexName", "AttributeName"];

/// The lists whose order has meaning. The schemas cannot tell: by their default, every list's has.
const ORDERED: [&str; 21] = [
    "Args",
    "BootstrapActions",
    "CacheBehaviors",
    "Columns",
    "Command",
    "CorsRules",
    "CustomRules",
    "DnsServers",
    "DomainNameServers",
    "EntryPoint",
    "Functions",
    "KeySchema",
    "Layers",
    "Overrides",
    "PartitionKeys",
    "PlacementStrategies",
    "Processors",
    "RoutingRules",
    "Stages",
    "Steps",
    "TransformerConfig",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Drift {
    InSync,
    /// In each difference `old` is what was expected, and `new` what was found.
    Modified {
        actual: Value,
        differences: Vec<Difference>,
    },
    Deleted,
    /// With the reason.
    NotChecked(String),
    /// The resource is readable, but the read failed for this reason.
    Failed(String),
}

impl Drift {
    /// CloudFormation's `StackResourceDriftStatus`.
    pub fn status(&self) -> &'static str {
        match self {
            Drift::InSync => "IN_SYNC",
            Drift::Modified { .. } => "MODIFIED",
            Drift::Deleted => "DELETED",
            Drift::NotChecked(_) | Drift::Failed(_) => "NOT_CHECKED",
        }
    }

    pub fn differs(&self) -> bool {
        matches!(self, Drift::Modified { .. } | Drift::Deleted)
    }

    pub fn failure(cause: &str) -> Drift {
        Drift::Failed(format!("{FAILED}{cause}"))
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Drift::Failed(_))
    }

    /// Adds the `grants` on a resource that was read, which no stack asks for.
    #[must_use]
    pub fn with_unmanaged(self, inputs: &Value, grants: impl Iterator<Item = String>) -> Drift {
        let (actual, mut differences) = match self {
            Drift::InSync => (inputs.clone(), Vec::new()),
            Drift::Modified { actual, differences } => (actual, differences),
            unread => return unread,
        };
        differences.extend(grants.map(|grant| Difference {
            path: vec![UNMANAGED.to_owned()],
            old: Value::Null,
            new: grant.into(),
        }));
        if differences.is_empty() { Drift::InSync } else { Drift::Modified { actual, differences } }
    }

    /// `None` for a type that can be read.
    pub fn unreadable(traits: &TypeTraits) -> Option<Drift> {
        let reason = match traits {
            TypeTraits { is_readable: true, .. } => return None,
            TypeTraits { has_parts: true, .. } => "`belay plan` shows what has changed inside it".to_owned(),
            TypeTraits { type_name, .. } => format!("{type_name} cannot be read back"),
        };
        Some(Drift::NotChecked(reason))
    }

    /// Compares the answer of `inspect` with the `expected` inputs and ownership tags, for a report or a refresh.
    pub fn judge(
        rules: &dyn Rules,
        marks: &OwnershipTags,
        expected: &Value,
        mut answer: Result<Option<Found>, Fault>,
        secrets: &Secrets,
    ) -> Drift {
        if let Ok(Some(found)) = &mut answer {
            found.properties = rules.own_part(expected, std::mem::take(&mut found.properties));
        }
        let mut drift = Drift::of(rules, marks, expected, answer, secrets);
        if let Drift::Modified { actual, differences } = &mut drift
            && rules.traits().scope.is_aws()
        {
            // A refresh needs only the keys of what it removes, so these values are not kept at all.
            let mask = |value: &mut Value| *value = MASK.into();
            conceal_unseen(expected, actual, &mask);
            for Difference { path, old, new } in differences {
                conceal_unseen_at(path, old, new, &mask);
            }
        }
        drift
    }

    /// As [`Drift::judge`], with all that a rollback needs to put back what was found.
    pub fn judge_exactly(
        rules: &dyn Rules,
        marks: &OwnershipTags,
        expected: &Value,
        mut answer: Result<Option<Found>, Fault>,
        secrets: &Secrets,
    ) -> Drift {
        if let Ok(Some(found)) = &mut answer
            && rules.traits().scope.is_aws()
        {
            found.properties = concealed(std::mem::take(&mut found.properties), expected, &found.observed);
        }
        Drift::of(rules, marks, expected, answer, secrets)
    }

    fn of(
        rules: &dyn Rules,
        marks: &OwnershipTags,
        expected: &Value,
        answer: Result<Option<Found>, Fault>,
        secrets: &Secrets,
    ) -> Drift {
        let Found { ownership, properties: mut actual, .. } = match answer {
            Ok(Some(found)) => found,
            Ok(None) => return Drift::Deleted,
            Err(fault) => return Drift::failure(&secrets.mask(&fault.message)),
        };
        // Another object could take the name only after ours had gone.
        if matches!(&ownership, Ownership::Marked(theirs) if theirs.is_another_object(marks)) {
            return Drift::Deleted;
        }
        if actual == Value::Unknown {
            return Drift::NotChecked("it has no `Check` that could tell".to_owned());
        }

        secrets.mark(&mut actual);
        mark_like(expected, &mut actual);
        let mut differences = compare(rules, expected, &actual);
        for step in differences.iter_mut().flat_map(|difference| &mut difference.path) {
            *step = secrets.mask(step);
        }
        // Editors save a file by replacing it, so that says no more than its new content does.
        let is_explained = rules.traits().scope == Scope::Host && !differences.is_empty();
        if ownership != Ownership::Ours && !is_explained {
            let (old, new) = ("this stack".into(), secrets.mask(&ownership.whose()).into());
            differences.push(Difference { path: vec![OWNER.to_owned()], old, new });
        }
        if differences.is_empty() { Drift::InSync } else { Drift::Modified { actual, differences } }
    }
}

/// How `actual` properties differ in meaning from `expected` ones.
pub fn compare(rules: &dyn Rules, expected: &Value, actual: &Value) -> Vec<Difference> {
    if !rules.traits().scope.is_aws() {
        return differences(expected, actual);
    }
    Comparison { rules, path: Vec::new(), pointer: Vec::new(), in_policy: false }.compare(expected, actual)
}

/// Marks what may be the new value of a secret.
fn mark_like(expected: &Value, actual: &mut Value) {
    match (expected, &mut *actual) {
        _ if !expected.has_secret() => {}
        (Value::Map(expected), Value::Map(actual)) => {
            for (key, item) in actual {
                mark_like(expected.get(key).unwrap_or(&Value::Null), item);
            }
        }
        _ => mark_unless_within(expected, actual),
    }
}

/// Items move, so only what `expected` shows in clear somewhere stays in clear.
fn mark_unless_within(expected: &Value, actual: &mut Value) {
    fn shows(value: &Value, scalar: &Value) -> bool {
        match value {
            Value::List(items) => items.iter().any(|item| shows(item, scalar)),
            Value::Map(map) => map.values().any(|item| shows(item, scalar)),
            value => value == scalar,
        }
    }
    match actual {
        Value::List(items) => items.iter_mut().for_each(|item| mark_unless_within(expected, item)),
        Value::Map(map) => map.values_mut().for_each(|item| mark_unless_within(expected, item)),
        scalar if shows(expected, scalar) => {}
        scalar => *scalar = std::mem::take(scalar).into_secret(),
    }
}

/// A place in a resource's properties.
#[derive(Clone)]
struct Comparison<'a> {
    rules: &'a dyn Rules,
    path: Vec<String>,
    /// The path as a schema writes it, with `*` for each index.
    pointer: Vec<String>,
    in_policy: bool,
}

impl Comparison<'_> {
    fn member(&self, key: &str) -> Self {
        let mut inner = self.clone();
        inner.path.push(key.to_owned());
        inner.pointer.push(key.to_owned());
        inner.in_policy |= key == "Statement";
        inner
    }

    fn item(&self, index: usize) -> Self {
        let mut inner = self.clone();
        inner.path.push(index.to_string());
        inner.pointer.push("*".to_owned());
        inner
    }

    /// The last key on the way here.
    fn key(&self) -> &str {
        self.pointer.iter().rfind(|step| *step != "*").map_or("", String::as_str)
    }

    fn differing(&self, expected: &Value, actual: &Value) -> Vec<Difference> {
        vec![Difference { path: self.path.clone(), old: expected.clone(), new: actual.clone() }]
    }

    fn compare(&self, expected: &Value, actual: &Value) -> Vec<Difference> {
        let is_same = match (expected, actual) {
            _ if expected.same_as(actual) => true,
            (_, Value::Null) => self.goes_unsaid(expected),
            (Value::Null, _) => self.is_filled_in(actual),
            (Value::Map(_), Value::Map(_)) => return self.compare_maps(expected, actual),
            (Value::List(expected), Value::List(actual)) => return self.compare_lists(expected, actual),
            (Value::List(all), one) if self.in_policy => {
                return self.compare_lists(all, std::slice::from_ref(one));
            }
            (one, Value::List(all)) if self.in_policy => {
                return self.compare_lists(std::slice::from_ref(one), all);
            }
            _ => match (unpacked(expected), unpacked(actual)) {
                (None, None) => self.is_same_scalar(expected, actual),
                (old, new) => {
                    let found =
                        self.compare(old.as_ref().unwrap_or(expected), new.as_ref().unwrap_or(actual));
                    // The keys in a secret text are secret too.
                    if !expected.has_secret() && !actual.has_secret() {
                        return found;
                    }
                    found.is_empty()
                }
            },
        };
        if is_same { Vec::new() } else { self.differing(expected, actual) }
    }

    fn compare_maps(&self, expected: &Value, actual: &Value) -> Vec<Difference> {
        let maps = [expected, actual].into_iter().filter_map(Value::as_map);
        let keys: BTreeSet<_> = maps.flat_map(|map| map.keys()).collect();
        let keys = keys.into_iter().filter(|key| !(self.holds_tags() && is_reserved(key)));
        keys.flat_map(|key| {
            let [expected, actual] = [expected, actual].map(|map| map.get(key).unwrap_or(&Value::Null));
            self.member(key).compare(expected, actual)
        })
        .collect()
    }

    fn compare_lists(&self, expected: &[Value], actual: &[Value]) -> Vec<Difference> {
        let is_same = |old: &Value, new: &Value| self.item(0).compare(old, new).is_empty();
        let mut missing: Vec<_> = expected.iter().enumerate().collect();
        missing.retain(|(_, old)| !actual.iter().any(|new| is_same(old, new)));
        let mut added: Vec<_> = actual.iter().filter(|new| !self.is_reserved_tag(new)).collect();
        added.retain(|new| !expected.iter().any(|old| is_same(old, new)));

        let mut found = Vec::new();
        for (index, old) in missing {
            match added.iter().position(|new| name_of(old).same_as(name_of(new))) {
                Some(at) => found.extend(self.item(index).compare(old, added.remove(at))),
                None => found.extend(self.item(index).differing(old, &Value::Null)),
            }
        }
        for (index, new) in (expected.len()..).zip(added) {
            found.extend(self.item(index).differing(&Value::Null, new));
        }
        let is_in_order = || {
            expected.len() == actual.len() && expected.iter().zip(actual).all(|(old, new)| is_same(old, new))
        };
        if found.is_empty() && self.is_ordered() && !is_in_order() {
            return self.differing(&Value::List(expected.to_vec()), &Value::List(actual.to_vec()));
        }
        found
    }

    fn is_same_scalar(&self, expected: &Value, actual: &Value) -> bool {
        let is_everyone = |principal: &Value| {
            let alone = principal.get("AWS").filter(|_| principal.as_map().is_some_and(|map| map.len() == 1));
            self.member("AWS").compare(alone.unwrap_or(principal), &"*".into()).is_empty()
        };
        let (Some(old), Some(new)) = (expected.expose_text(), actual.expose_text()) else {
            return self.in_policy
                && self.key() == "Principal"
                && is_everyone(expected)
                && is_everyone(actual);
        };
        let kinds = [expected.expose(), actual.expose()];
        // An account is stored as the ARN of its root user.
        let account = |text: &str| crate::arn::Arn::root_account_of(text).unwrap_or(text).to_owned();
        old == new
            || (kinds.iter().any(|it| it.is_boolean()) && old.eq_ignore_ascii_case(&new))
            || (kinds.iter().any(|it| it.is_number())
                && old.parse::<f64>().is_ok_and(|old| new.parse() == Ok(old)))
            || (self.rules.schema().is_transformed(&self.pointer) && is_rewritten(&old, &new))
            || (self.in_policy && self.key() == "AWS" && account(&old) == account(&new))
    }

    /// Whether a service may omit this property although the resource was given `expected`.
    fn goes_unsaid(&self, expected: &Value) -> bool {
        self.rules.schema().write_only().iter().any(|pointer| self.pointer.starts_with(pointer))
            || self.is_nothing_new(expected, |value| self.compare_maps(value, &Value::Null).is_empty())
            || (self.default().is_none() && !self.is_free_form() && expected.expose() == false)
    }

    /// Whether `actual` may be a default that the service filled in.
    fn is_filled_in(&self, actual: &Value) -> bool {
        self.rules.schema().attributes().contains(&self.pointer.join("."))
            || self.is_nothing_new(actual, |value| self.compare_maps(&Value::Null, value).is_empty())
    }

    /// Whether `value` is empty, or the default. `members_are` answers that for a map's members.
    fn is_nothing_new(&self, value: &Value, members_are: impl Fn(&Value) -> bool) -> bool {
        match (value, self.default()) {
            (_, Some(default)) if self.compare(value, &default).is_empty() => true,
            (Value::Map(_), _) => members_are(value),
            (Value::List(items), _) => items.iter().all(|item| self.is_reserved_tag(item)),
            (_, Some(_)) => false,
            (_, None) => !self.is_free_form() && value.expose_text().is_some_and(|text| text.is_empty()),
        }
    }

    fn default(&self) -> Option<Value> {
        let (first, rest) = self.pointer.split_first()?;
        let declared = self.rules.traits().defaults.iter().find(|(name, _)| name == first);
        let declared = declared.and_then(|(_, value)| rest.iter().try_fold(value, |it, step| it.get(step)));
        let by_schema = || self.rules.schema().default_at(&self.pointer).cloned().map(Value::from);
        declared.cloned().or_else(by_schema).or_else(|| match self.key() {
            "Sid" if self.in_policy => Some("".into()),
            "Version" if self.pointer.iter().any(|step| step.contains("Policy")) => Some("2008-10-17".into()),
            _ => None,
        })
    }

    /// Whether the user chose the key, so that it means something even with an empty value.
    fn is_free_form(&self) -> bool {
        let parent = self.pointer.iter().rev().nth(1);
        self.in_policy || parent.is_some_and(|parent| parent.ends_with("Tags") || parent == "Variables")
    }

    fn is_ordered(&self) -> bool {
        !self.in_policy && ORDERED.contains(&self.key())
    }

    fn holds_tags(&self) -> bool {
        self.pointer.last().is_some_and(|key| key.ends_with("Tags"))
    }

    fn is_reserved_tag(&self, item: &Value) -> bool {
        self.holds_tags() && item.get("Key").and_then(Value::expose_text).is_some_and(|key| is_reserved(&key))
    }
}

fn is_reserved(tag_key: &str) -> bool {
    tag_key.starts_with("belay:") || tag_key.starts_with("aws:")
}

/// Whether `stored` is `given` in one of the forms that services rewrite values to: in another case,
/// without its last dot or slash, as an ARN, or as a fuller version number.
fn is_rewritten(given: &str, stored: &str) -> bool {
    let [given, stored] = [given, stored].map(|text| text.trim_end_matches(['.', '/']).to_lowercase());
    let is_arn_of = |arn: &str, name: &str| {
        let rest = arn.trim_end_matches(":root").trim_end_matches(":*").strip_suffix(name);
        arn.starts_with("arn:") && rest.is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
    };
    given == stored
        || is_arn_of(&stored, &given)
        || is_arn_of(&given, &stored)
        || stored.starts_with(&format!("{given}."))
}

fn name_of(item: &Value) -> &Value {
    ITEM_NAMES.iter().find_map(|name| item.get(name)).unwrap_or(&Value::Null)
}

/// The object or list that `value` is the JSON text of.
fn unpacked(value: &Value) -> Option<Value> {
    let json: serde_json::Value = serde_json::from_str(&value.expose_text()?).ok()?;
    (json.is_object() || json.is_array()).then(|| Value::from(json).secret_if(value.has_secret()))
}

#[cfg(test)]
mod tests {
    use belay_schema::Schema;
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::ids::ObjectId;
    use crate::provider::Observed;

    struct Sample(TypeTraits, Schema);

    impl Rules for Sample {
        fn traits(&self) -> &TypeTraits {
            &self.0
        }

        fn schema(&self) -> &Schema {
            &self.1
        }
    }

    fn sample() -> Sample {
        let schema = json!({
            "typeName": "Test::Thing",
            "properties": {"Code": {}, "Arn": {}},
            "writeOnlyProperties": ["/properties/Code/Zip"],
            "readOnlyProperties": ["/properties/Arn"],
        });
        let defaults = vec![("Tracing", json!({"Mode": "Off"}).into()), ("Safe", Value::Bool(true))];
        let traits = TypeTraits { defaults, ..TypeTraits::new("Test::Thing", Scope::Region) };
        Sample(traits, Schema::parse(&schema.to_string()).unwrap())
    }

    fn paths(expected: Json, actual: Json) -> Vec<String> {
        let found = compare(&sample(), &expected.into(), &actual.into());
        found.iter().map(|difference| difference.path.join(".")).collect()
    }

    #[test]
    fn another_spelling_is_no_drift() {
        let expected = json!({
            "Code": {"Zip": "x"}, "Tracing": {"Mode": "Off"}, "Fifo": false, "Size": "5", "On": true,
            "Ids": ["b", "a"], "Filter": r#"{"a": 1, "b": 2}"#, "None": [],
            "Policy": {"Statement": {"Action": ["s3:Get"], "Principal": "*"}},
            "TrustPolicy": {"Statement": [{"Principal": {"AWS": ["123456789012"]}}]},
        });
        let actual = json!({
            "Arn": "arn", "Safe": true, "Size": 5.0, "On": "True", "Ids": ["a", "b"], "Filter": {"b": 2, "a": 1},
            "Tags": [{"Key": "belay:stack", "Value": "app"}],
            "Policy": {"Version": "2008-10-17",
                "Statement": [{"Sid": "", "Action": "s3:Get", "Principal": {"AWS": "*"}}]},
            "TrustPolicy": {"Statement": [{"Principal": {"AWS": "arn:aws:iam::123456789012:root"}}]},
        });
        assert_eq!(paths(expected, actual), [""; 0]);
    }

    #[test]
    fn what_was_changed_removed_or_added_is_found() {
        let tag = |key: &str, value: &str| json!({"Key": key, "Value": value});
        let condition = json!({"Statement": [{"Condition": {"Bool": {"tls": false}}}]});
        let expected = json!({
            "Tags": [tag("same", "1"), tag("changed", "1"), tag("removed", "1")],
            "Safe": false, "Text": "1.0", "Policy": condition, "Variables": {},
        });
        let actual = json!({
            "Tags": [tag("added", ""), tag("changed", "2"), tag("same", "1")],
            "Text": "1", "Policy": {"Statement": [{}]}, "Variables": {"DEBUG": ""}, "Limit": 0,
        });
        let found = "Limit Policy.Statement.0.Condition Safe Tags.1.Value Tags.2 Tags.3 Text Variables.DEBUG";
        assert_eq!(paths(expected, actual).join(" "), found);
    }

    #[test]
    fn order_counts_only_where_it_has_meaning() {
        let (one, other) = (json!(["a", "b"]), json!(["b", "a"]));
        assert_eq!(
            paths(json!({"Layers": one, "Ids": one}), json!({"Layers": other, "Ids": other})),
            ["Layers"]
        );
    }

    #[test]
    fn what_replaced_a_secret_is_secret() {
        let secret = Value::from("hunter2").into_secret();
        let tag = Value::from_iter([("Key", "token".into()), ("Value", secret.clone())]);
        let expected = Value::from_iter([("Password", secret), ("Tags", Value::List(vec![tag]))]);
        let actual =
            json!({"Password": "new-1", "Note": "hunter2", "Tags": [{"Key": "token", "Value": "new-2"}]});
        let found =
            Found { ownership: Ownership::Ours, observed: Observed::new("id"), properties: actual.into() };
        let (stack, logical_id) = ("app".into(), "Thing".into());
        let marks = OwnershipTags {
            stack,
            logical_id,
            object: ObjectId::new("1"),
            aliases: Vec::new(),
            former: None,
        };
        let drift =
            Drift::judge(&sample(), &marks, &expected, Ok(Some(found)), &Secrets::within([&expected]));
        let shown = format!("{drift:?}");
        assert!(drift.differs() && !shown.contains("new-") && !shown.contains("hunter2"), "{shown}");
    }
}
