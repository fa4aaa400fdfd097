//! Refuses the properties that a type does not honour.

use belay_core::Value;
use belay_core::provider::Problem;

const HINT: &str = "remove the property; nothing is dropped silently";

/// One problem for each property in `inputs` that the paths in `honoured` do not cover.
pub fn check(type_name: &str, honoured: &[&str], inputs: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    walk(honoured, inputs, &mut Vec::new(), &mut |path| {
        let message = format!("belay does not support `{}` of {type_name}", path.join("."));
        problems.push(problem(path, message));
    });
    problems
}

/// Says that a route cannot honour the property at `path`, so that another may be tried.
pub fn problem(path: &[String], message: String) -> Problem {
    Problem { path: path.to_vec(), message, hint: Some(HINT.to_owned()) }
}

/// Whether [`problem`] has made it.
pub fn is_unhonoured(problem: &Problem) -> bool {
    problem.hint.as_deref() == Some(HINT)
}

fn walk(honoured: &[&str], value: &Value, path: &mut Vec<String>, refuse: &mut dyn FnMut(&[String])) {
    for (index, item) in value.as_list().unwrap_or_default().iter().enumerate() {
        path.push(index.to_string());
        walk(honoured, item, path, refuse);
        path.pop();
    }
    for (key, item) in value.as_map().into_iter().flatten() {
        if honoured.contains(&key.as_str()) {
            continue;
        }
        let below: Vec<&str> =
            honoured.iter().filter_map(|path| path.strip_prefix(key.as_str())?.strip_prefix('.')).collect();
        path.push(key.clone());
        if below.is_empty() {
            refuse(path);
        } else {
            walk(&below, item, path, refuse);
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_not_honoured_is_named_at_any_depth_even_among_unknowns() {
        let inputs = Value::from_iter([
            ("Name", Value::Unknown),
            ("Nam", Value::Unknown),
            ("Whole", json!({"Any": {"Thing": 1}}).into()),
            ("Rules", json!([{"Id": "a"}, {"Id": "b", "Filter": {"Prefix": "x", "Size": 1}}]).into()),
        ]);
        let problems = check("T", &["Name", "Whole", "Rules.Id", "Rules.Filter.Prefix"], &inputs);
        let paths: Vec<_> = problems.iter().map(|problem| problem.path.join("/")).collect();
        assert_eq!(paths, ["Nam", "Rules/1/Filter/Size"]);
        assert_eq!(problems[1].message, "belay does not support `Rules.1.Filter.Size` of T");
    }
}
