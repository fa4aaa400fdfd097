use belay_template::{Kind, Value};

use crate::support::*;

fn deciding(condition: &str) -> String {
    format!(
        "Parameters: {{Flag: {{Type: String}}}}
Conditions:
  C: {condition}
  Set: !Equals [!Ref Flag, true]
  Unset: !Not [!Condition Set]
Resources:
  A: {{Type: T, Condition: C}}
Outputs:
  O: {{Condition: C, Value: !Ref A}}"
    )
}

#[test]
fn a_condition_switches_resources_and_outputs() {
    for (condition, truth) in [
        ("!Condition Set", true),
        ("!And [!Condition Set, !Condition Unset]", false),
        ("!Or [{Condition: Unset}, !Equals [1, '1']]", true),
        ("!Equals [!If [Unset, a, b], !Select [1, [a, b]]]", true),
        ("!Equals ['', !Ref 'AWS::NoValue']", true),
        ("false", false),
    ] {
        let bound_template = clean(bind(&deciding(condition), &[("Flag", "true")])).bound_template;
        let expected = usize::from(truth);
        assert_eq!(
            (bound_template.resources.len(), bound_template.outputs.len()),
            (expected, expected),
            "{condition}"
        );
    }
}

#[test]
fn a_faulty_condition_is_one_error() {
    for (condition, words) in [
        ("!Equals [a]", "`Fn::Equals` takes"),
        ("!Not {Condition: Set}", "`Fn::Not` takes"),
        ("!Equals [!Ref A, a]", "before any resource exists"),
        ("!Equals [[a], a]", "must be a string"),
        ("!Not [Set]", "!Condition Name"),
        ("!Condition Unsett", "did you mean `Unset`?"),
        ("!Not [!Condition C]", "circular dependency between conditions: C -> C"),
    ] {
        assert_refused(&bind(&deciding(condition), &[("Flag", "true")]), words);
    }
}

#[test]
fn an_unknown_condition_keeps_its_resource_unless_the_rest_decides_it() {
    assert_eq!(outline(&clean(offline(&deciding("!And [!Condition Set, true]")))), ["A<"]);
    assert!(clean(offline(&deciding("!And [!Condition Set, false]"))).bound_template.resources.is_empty());
}

#[test]
fn a_branch_that_is_not_taken_adds_no_edge_and_no_error() {
    let branch = "[!Ref Queue, !Ref Absent, !Ref It, !Select [5, [a]], !ImportValue x]";
    assert_eq!(outline(&clean(bind(&holding(&format!("!If [Never, {branch}, a]")), &[]))), ["Queue<", "It<"]);
    let binding = bind(&holding("!If [Never, !Ref Nope, a]"), &[]);
    assert!(!only(&binding).is_error());
    assert_eq!(only(&binding).kind, Kind::UndeclaredName { section: "Resources", name: "Nope".into() });
}

const UNDECIDED: &str = "Parameters: {Flag: {Type: String}}
Conditions:
  Set: !Equals [!Ref Flag, a]
  Unset: !Not [!Condition Set]
  Never: false
Resources:
  Absent: {Type: T, Condition: Never}
  Base: {Type: T}
  Left: {Type: T, Condition: Set, DependsOn: Right}
  Right: {Type: T, Condition: Unset, DependsOn: Left}
  Other: {Type: T, Metadata: !If [Unset, !Ref It, a]}
  It:
    Type: T
    Properties:
      V: !If [Set, [!Ref Other, !Ref Base], [!Ref Absent, !Select [1, [a]]]]
";

#[test]
fn an_undecided_branch_raises_no_false_alarm() {
    let binding = clean(offline(UNDECIDED));
    assert_eq!(outline(&binding), ["Base<", "Left<", "Right<", "Other<", "It<Base"]);
    assert_eq!(deployed(properties(&binding)).get("V"), Some(&Value::Unknown));
}

#[test]
fn an_undecided_branch_is_still_checked_for_what_is_always_wrong() {
    assert_refused(&offline(&UNDECIDED.replace("!Ref Absent", "!Ref Nope")), "`Nope`");
    assert_refused(&offline(&UNDECIDED.replace("!Ref Base", "!Join [a]")), "`Fn::Join` takes");
}
