//! The statements of policy documents, wherever in a resource those are, as maps or as JSON text.

use belay_template::Value;

use super::reading::{Widened, WideningKind, has_text, items, plain_name, property};

/// The properties that say whom a policy is for. With one more, all that it allows is new to someone.
const TARGETS: [&str; 14] = [
    "bucket",
    "group",
    "groupname",
    "groups",
    "queues",
    "queueurl",
    "resourcearn",
    "role",
    "rolename",
    "roles",
    "topics",
    "user",
    "username",
    "users",
];
/// The properties that hold a document, for when that is not known yet.
const DOCUMENTS: [&str; 6] = [
    "assumerolepolicy",
    "assumerolepolicydocument",
    "keypolicy",
    "policy",
    "policydocument",
    "resourcepolicy",
];

/// A statement, and the top-level property that it is under.
type Placed<'a> = (&'a str, Value);

pub(super) fn widened(before: &Value, after: &Value) -> Vec<Widened> {
    let (old, new) = (of_resource(before), of_resource(after));
    let has_more = |old: &Value, new: &Value| {
        TARGETS.iter().any(|name| {
            let (old, new) = (property(old, name), property(new, name));
            // A name that is yet to be generated says nothing of whom it is for.
            let is_generated = old.is_null() && *new == Value::Unknown;
            !is_generated && !is_among(new, old)
        })
    };
    let (gains, loses) = (has_more(before, after), has_more(after, before));
    let mut found = Vec::new();
    for (place, statement) in new.iter().filter(|(_, it)| !is_deny(it)) {
        let covers = |(at, old): &Placed<'_>| at == place && !is_deny(old) && is_within(statement, old);
        if *statement == Value::Unknown {
            found.push((WideningKind::UnknownPolicy, Value::from_iter([(*place, Value::Unknown)]), false));
        } else if gains || !old.iter().any(covers) {
            found.push((WideningKind::Allow, statement.clone(), is_for_anyone(statement)));
        }
    }
    for (place, statement) in old.iter().filter(|(_, it)| is_deny(it)) {
        if loses || !new.iter().any(|(at, new)| at == place && is_deny(new) && is_within(statement, new)) {
            found.push((WideningKind::DenyRemoved, statement.clone(), is_for_anyone(statement)));
        }
    }
    found
}

fn of_resource(properties: &Value) -> Vec<Placed<'_>> {
    let mut all = Vec::new();
    for (name, value) in properties.as_map().into_iter().flatten() {
        let mut found = Vec::new();
        collect(name, value, &mut found);
        // Terraform leaves `policy` unknown on a new bucket, queue or key that is given none.
        let is_computed =
            *value == Value::Unknown && name == "policy" && properties.get("tags_all").is_some();
        all.extend(found.into_iter().filter(|_| !is_computed).map(|statement| (name.as_str(), statement)));
    }
    all
}

fn collect(name: &str, value: &Value, found: &mut Vec<Value>) {
    match value {
        Value::Map(map) => match map.get("Statement") {
            Some(statements) => found.extend(items(statements).iter().cloned()),
            None => map.iter().for_each(|(name, inner)| collect(name, inner, found)),
        },
        Value::List(items) => items.iter().for_each(|item| collect(name, item, found)),
        Value::Unknown => {
            found.extend(DOCUMENTS.contains(&plain_name(name).as_str()).then_some(Value::Unknown))
        }
        scalar => {
            let text = scalar.expose_text().filter(|text| text.contains("\"Statement\""));
            if let Some(json @ serde_json::Value::Object(_)) =
                text.and_then(|text| serde_json::from_str(&text).ok())
            {
                collect(name, &Value::from(json).secret_if(scalar.has_secret()), found);
            }
        }
    }
}

fn is_deny(statement: &Value) -> bool {
    statement.get("Effect").is_some_and(|effect| has_text(effect, &|text| text == "Deny"))
}

fn is_for_anyone(statement: &Value) -> bool {
    statement.get("NotPrincipal").is_some()
        || statement.get("Principal").is_some_and(|principal| has_text(principal, &|text| text == "*"))
}

/// Whether `outer` applies to every request that `inner` applies to.
fn is_within(inner: &Value, outer: &Value) -> bool {
    let [inner, outer] =
        [inner, outer].map(|statement| move |name: &str| statement.get(name).unwrap_or(&Value::Null));
    let same_form = |name: &str| inner(name).is_null() == outer(name).is_null();
    ["Action", "Principal", "Resource"]
        .into_iter()
        .all(|name| same_form(name) && is_among(inner(name), outer(name)))
        && ["NotAction", "NotPrincipal", "NotResource"]
            .into_iter()
            .all(|name| inner(name).same_as(outer(name)))
        && (outer("Condition").is_null() || inner("Condition").same_as(outer("Condition")))
}

fn is_among(some: &Value, all: &Value) -> bool {
    match some {
        _ if all.expose_text().is_some_and(|text| text == "*") => true,
        Value::Map(map) => {
            map.iter().all(|(name, some)| all.get(name).is_some_and(|all| is_among(some, all)))
        }
        _ => items(some).iter().all(|one| items(all).iter().any(|other| one.same_as(other))),
    }
}
