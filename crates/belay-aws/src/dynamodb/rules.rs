//! The rules that need only a table's inputs, any of which may be unknown.

use belay_core::Value;
use belay_core::provider::Problem;

use super::props::PAY_PER_REQUEST;

const UNITS: &str = "ProvisionedThroughput";
const LIMITS: &str = "OnDemandThroughput";
const GLOBAL: &str = "GlobalSecondaryIndexes";
const LOCAL: &str = "LocalSecondaryIndexes";
const ATTRIBUTES: &str = "AttributeDefinitions";

fn at<'a>(value: &'a Value, key: &str) -> &'a Value {
    value.get(key).unwrap_or(if *value == Value::Unknown { &Value::Unknown } else { &Value::Null })
}

fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    at(value, key).as_list().unwrap_or_default()
}

/// Capacity that does not suit the billing mode, which an update would otherwise pass over.
pub fn check_capacity(inputs: &Value) -> Vec<Problem> {
    let billing = at(inputs, "BillingMode");
    if billing.has_unknown() {
        return Vec::new();
    }
    let on_demand = billing.same_as(&PAY_PER_REQUEST.into());
    let mut problems = Vec::from_iter(capacity_problem(inputs, on_demand));
    for (step, index) in items(inputs, GLOBAL).iter().enumerate() {
        problems.extend(capacity_problem(index, on_demand).map(|mut problem| {
            problem.path.splice(0..0, [GLOBAL.to_owned(), step.to_string()]);
            problem
        }));
    }
    problems
}

fn capacity_problem(holder: &Value, on_demand: bool) -> Option<Problem> {
    let (units, limits) = (at(holder, UNITS), at(holder, LIMITS));
    let has_units = ["ReadCapacityUnits", "WriteCapacityUnits"]
        .iter()
        .any(|key| at(units, key).expose_text().is_some_and(|count| count != "0"));
    let (path, message): (&[&str], _) = match on_demand {
        _ if units.has_unknown() || limits.has_unknown() => return None,
        true if has_units => (&[UNITS], format!("a table that is billed by request takes no `{UNITS}`")),
        false if !has_units => (&[], format!("a provisioned table and each global index need `{UNITS}`")),
        false if !limits.is_null() => (&[LIMITS], format!("a provisioned table takes no `{LIMITS}`")),
        _ => return None,
    };
    Some(Problem::new(path, message).with_hint("`BillingMode` is PROVISIONED unless set to PAY_PER_REQUEST"))
}

/// The changes that DynamoDB cannot make to a table that exists.
pub fn replacing(old: &Value, new: &Value) -> Vec<String> {
    let same_local_indexes = !at(new, LOCAL).has_unknown()
        && items(old, LOCAL).len() == items(new, LOCAL).len()
        && items(old, LOCAL).iter().all(|old| items(new, LOCAL).iter().any(|new| old.same_as(new)));
    let is_retyped = |new: &Value| {
        let name = at(new, "AttributeName");
        items(old, ATTRIBUTES).iter().any(|old| {
            (name.has_unknown() || name.same_as(at(old, "AttributeName")))
                && !at(new, "AttributeType").same_as(at(old, "AttributeType"))
        })
    };
    let changes = [
        (ATTRIBUTES, *at(new, ATTRIBUTES) == Value::Unknown || items(new, ATTRIBUTES).iter().any(is_retyped)),
        ("KeySchema", !at(old, "KeySchema").same_as(at(new, "KeySchema"))),
        (LOCAL, !same_local_indexes),
    ];
    changes.into_iter().filter(|(_, changed)| *changed).map(|(property, _)| property.to_owned()).collect()
}

/// The view of the table's stream, or `Null` if it has none.
pub fn stream_view(inputs: &Value) -> &Value {
    at(at(inputs, "StreamSpecification"), "StreamViewType")
}
