//! Test threads have 2 MiB of stack. Work that was quadratic in these sizes would never finish.

use belay_template::{EvalError, Kind, MAX_BYTES, MAX_RESOURCES, Value, decode};

use crate::support::*;

const LONG: usize = 50_000;

/// JSON, which is the quicker to read without optimization.
fn section(count: usize, entry: impl Fn(usize) -> String) -> String {
    let entries: Vec<_> = (0..count).map(|n| format!(r#""N{n}":{}"#, entry(n))).collect();
    format!("{{{}}}", entries.join(","))
}

/// Each resource waits for the next, and the last for `end`.
fn chain(prefix: &str, end: &str) -> String {
    let next = |n| if n + 1 == LONG { end.to_owned() } else { format!(r#""{prefix}{}""#, n + 1) };
    format!(r#"{{"Resources":{}}}"#, section(LONG, |n| format!(r#"{{"Type":"T","DependsOn":{}}}"#, next(n))))
}

#[test]
fn a_long_chain_of_resources_is_ordered() {
    let resources = clean(bind(&chain("N", "[]"), &[])).bound_template.resources;
    assert!(resources.iter().map(|it| it.logical_id.clone()).eq((0..LONG).rev().map(|n| format!("N{n}"))));
}

#[test]
fn a_long_cycle_is_one_short_error() {
    let binding = bind(&chain("N", r#""N0""#), &[]);
    assert!(only(&binding).message.ends_with("N6 -> N7 -> ... (49992 more) -> N0"));
}

#[test]
fn an_error_on_every_resource_is_reported() {
    let errors = bind(&chain("M", r#""M0""#), &[]).diagnostics;
    assert_eq!((errors.len(), errors[0].hint.as_deref()), (LONG, Some("did you mean `N1`?")));
}

#[test]
fn a_long_chain_of_conditions_is_decided() {
    let conditions = section(LONG, |n| {
        if n + 1 == LONG { "false".into() } else { format!(r#"{{"Condition":"N{}"}}"#, n + 1) }
    });
    let text =
        format!(r#"{{"Conditions":{conditions},"Resources":{{"A":{{"Type":"T","Condition":"N0"}}}}}}"#);
    assert!(clean(bind(&text, &[])).bound_template.resources.is_empty());
}

#[test]
fn too_many_bytes_or_resources_are_refused() {
    assert_eq!(decode(&vec![b' '; MAX_BYTES + 1]).unwrap_err().kind, Kind::LimitExceeded);
    let text = format!(r#"{{"Resources":{}}}"#, section(MAX_RESOURCES + 1, |_| "0".into()));
    assert!(unparsable(&text).message.contains("limit of 100000"));
}

#[test]
fn deep_nesting_is_refused_however_it_is_written() {
    let aliased: String = (1..99).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for text in [
        "[".repeat(LONG),
        "a: ".to_owned() + &"[".repeat(LONG),
        "- ".repeat(LONG),
        format!("a: &a0 x\n{aliased}"),
    ] {
        assert!(unparsable(&text).message.contains("nested deeper"));
    }
}

#[test]
fn aliases_cannot_multiply_without_bound() {
    for (seed, levels) in [("x".to_owned(), 30), ("x".repeat(LONG), 12)] {
        let doublings: String = (0..levels).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1)).collect();
        assert!(unparsable(&format!("a: &a0 {seed}\n{doublings}")).message.contains("aliases expand"));
    }
}

#[test]
fn functions_cannot_multiply_without_bound() {
    let tenfold = |inner: String, _| format!("!Sub ['{}', {{a: {inner}}}]", "${a}".repeat(10));
    let long_name = format!("!GetAtt Queue.{}", "x".repeat(LONG));
    let binding = bind(&holding(&(0..15).fold(long_name, tenfold)), &[]);
    assert_eq!(only(&binding).kind, Kind::LimitExceeded);

    let binding = clean(bind(&holding("!Join [!Ref Queue, !Split [x, !Ref Queue]]"), &[]));
    let result = properties(&binding).evaluate(&|_| Ok(Value::from("x".repeat(LONG))));
    assert_eq!(result, Err(EvalError::TooLarge));
}
