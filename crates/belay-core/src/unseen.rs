//! Values that were only seen in the cloud, in places where people put secrets by hand.

use belay_template::Value;

use crate::provider::Observed;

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

/// The same for the values at `path`.
pub fn conceal_unseen_at(path: &[String], given: &Value, seen: &mut Value, conceal: &dyn Fn(&mut Value)) {
    walk(&[given], seen, path.iter().any(|key| is_secret_key(key)), conceal);
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-'], "");
    SECRET_PLACES.iter().any(|word| key.contains(word))
}

/// Marks those values as secret. A part of the resource's name or ARN is none, and would make that secret too.
pub fn concealed(mut seen: Value, given: &Value, resource: &Observed) -> Value {
    let public = format!("{} {}", resource.physical_id, resource.attributes.masked());
    conceal_unseen(given, &mut seen, &|value| {
        let is_public = value.expose_text().is_some_and(|text| public.contains(&*text));
        *value = std::mem::take(value).secret_if(!is_public);
    });
    seen
}

fn walk(given: &[&Value], seen: &mut Value, is_secret_place: bool, conceal: &dyn Fn(&mut Value)) {
    let is_given = |text: &str| given.iter().any(|given| given.expose_text().is_some_and(|it| it == text));
    match seen {
        Value::Map(map) => {
            let is_labelled = map.contains_key("Value") || map.contains_key("HeaderValue");
            for (key, item) in
                map.iter_mut().filter(|(key, _)| !(is_labelled && LABELS.contains(&key.as_str())))
            {
                let given: Vec<_> = given.iter().filter_map(|given| given.get(key)).collect();
                walk(&given, item, is_secret_place || is_secret_key(key), conceal);
            }
        }
        Value::List(items) => {
            // Items move, so any of the given ones may be the same.
            let given: Vec<_> = given.iter().filter_map(|given| given.as_list()).flatten().collect();
            items.iter_mut().for_each(|item| walk(&given, item, is_secret_place, conceal));
        }
        Value::String(text) if is_secret_place && !text.is_empty() && !is_given(text) => conceal(seen),
        _ => {}
    }
}
