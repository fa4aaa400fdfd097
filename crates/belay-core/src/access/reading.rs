//! What the readers of statements and of grants share.

use belay_template::Value;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WideningKind {
    Allow,
    DenyRemoved,
    /// A managed policy, a group's membership or an ACL.
    Grant,
    Ingress,
    GuardRemoved,
    /// A policy that is not known before the deployment.
    UnknownPolicy,
}

/// With the whole of it, and whether it is open to all.
pub(super) type Widened = (WideningKind, Value, bool);

/// One value, or a list of them.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_list().unwrap_or(if value.is_null() { &[] } else { std::slice::from_ref(value) })
}

/// `SecurityGroupIngress` and `security_group_ingress` are one name.
pub(super) fn plain_name(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

/// The property with that [plain name](plain_name).
pub(super) fn property<'a>(value: &'a Value, wanted: &str) -> &'a Value {
    let found = value.as_map().into_iter().flatten().find(|(name, _)| plain_name(name) == wanted);
    found.map_or(&Value::Null, |(_, value)| value)
}

pub(super) fn has_text(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::List(items) => items.iter().any(|item| has_text(item, test)),
        Value::Map(map) => map.values().any(|item| has_text(item, test)),
        scalar => scalar.expose_text().is_some_and(|text| test(&text)),
    }
}
