//! Values that were only seen in the cloud, in places where people put secrets by hand.

use belay_template::Value;

/// A property or key whose name, in lower case, holds one of these words may hold secrets.
const SECRET_PLACES: [&str; 11] = [
    "apikey",
    "arguments",
    "credential",
    "environment",
    "header",
    "password",
    "privatekey",
    "secret",
    "token",
    "userdata",
    "variables",
];

/// The members that only say which variable or header an item is.
const LABELS: [&str; 4] = ["HeaderName", "Key", "Name", "Type"];

/// Calls `conceal` on each value of `seen` that may be a secret, unless `given` has it in the same place.
pub fn conceal_unseen(given: &Value, seen: &mut Value, conceal: &dyn Fn(&mut Value)) {
    walk(&[given], seen, false, conceal);
}

fn walk(given: &[&Value], seen: &mut Value, is_secret_place: bool, conceal: &dyn Fn(&mut Value)) {
    match seen {
        Value::Map(map) => {
            let is_labelled = map.contains_key("Value") || map.contains_key("HeaderValue");
            for (key, item) in
                map.iter_mut().filter(|(key, _)| !(is_labelled && LABELS.contains(&key.as_str())))
            {
                let (name, given): (_, Vec<_>) =
                    (key.to_lowercase(), given.iter().filter_map(|given| given.get(key)).collect());
                let is_secret_place = is_secret_place || SECRET_PLACES.iter().any(|word| name.contains(word));
                walk(&given, item, is_secret_place, conceal);
            }
        }
        Value::List(items) => {
            // Items move, so any of the given ones may be the same.
            let given: Vec<_> = given.iter().filter_map(|given| given.as_list()).flatten().collect();
            items.iter_mut().for_each(|item| walk(&given, item, is_secret_place, conceal));
        }
        Value::String(text) if is_secret_place && !text.is_empty() => {
            if !given.iter().any(|given| given.expose_text().is_some_and(|given| given == text.as_str())) {
                conceal(seen);
            }
        }
        _ => {}
    }
}
