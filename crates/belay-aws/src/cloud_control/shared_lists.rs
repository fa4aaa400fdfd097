//! Lists such as a user's policies, which Cloud Control reads and writes whole, whoever added their items.

use belay_core::Value;

use super::quirks::{self, SHARED_LISTS};

fn is_shared(type_name: &str, property: &str) -> bool {
    quirks::of(SHARED_LISTS, type_name).is_some_and(|lists| lists.contains(&property))
}

fn items<'a>(properties: &'a Value, property: &str) -> &'a [Value] {
    properties.get(property).and_then(Value::as_list).unwrap_or_default()
}

fn is_listed(item: &Value, inputs: &Value, property: &str) -> bool {
    fn name(item: &Value) -> &Value {
        item.get("PolicyName").unwrap_or(item)
    }
    items(inputs, property).iter().any(|listed| name(listed).same_as(name(item)))
}

/// The list in `to`, and the `live` items that no inputs list. `None` if there are no such items.
pub fn with_others(
    type_name: &str,
    property: &str,
    live: &Value,
    to: &Value,
    earlier: &[&Value],
) -> Option<Value> {
    let is_ours = |item| earlier.iter().chain([&to]).any(|inputs| is_listed(item, inputs, property));
    let others: Vec<_> = items(live, property).iter().filter(|item| !is_ours(item)).collect();
    (is_shared(type_name, property) && !others.is_empty())
        .then(|| Value::List(items(to, property).iter().chain(others).cloned().collect()))
}

/// Leaves out of `live` the items that `inputs` do not list.
pub fn drop_others(type_name: &str, live: &mut Value, inputs: &Value) {
    let Value::Map(live) = live else { return };
    for (property, list) in live.iter_mut().filter(|(property, _)| is_shared(type_name, property)) {
        if let Value::List(list) = list {
            list.retain(|item| is_listed(item, inputs, property));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_drops_only_the_items_that_the_template_listed() {
        let groups = |names: &[&str]| Value::from(json!({"Groups": names}));
        let (live, to, earlier) = (groups(&["old", "theirs"]), groups(&["new"]), groups(&["old"]));
        let merged = with_others("AWS::IAM::User", "Groups", &live, &to, &[&earlier]);
        assert_eq!(merged, Some(json!(["new", "theirs"]).into()));
    }
}
