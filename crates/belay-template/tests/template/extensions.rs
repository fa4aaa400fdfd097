use belay_template::{Binding, BoundTemplate, Kind, Value};
use serde_json::json;

use crate::support::*;

const DECLARED: &str = "Transform: [AWS::LanguageExtensions]\n";

fn extended(expression: &str) -> Binding {
    bind(&(holding(expression) + DECLARED), &[])
}

const LOOPS: &str = "Transform: AWS::LanguageExtensions
Parameters: {Stages: {Type: CommaDelimitedList}}
Mappings: {Nets: {Live: {Blocks: [10.1/16, 10.2/16]}, Test: {Blocks: [10.3/16]}}}
Conditions:
  Fn::ForEach::Flags: [Stage, !Ref Stages, {'Is${Stage}': !Equals [!Ref Stage, Live]}]
Resources:
  Fn::ForEach::Stages:
    - Stage
    - !Ref Stages
    - Vpc${Stage}: {Type: T}
      Fn::ForEach::Blocks:
        - Block
        - !FindInMap [Nets, !Ref Stage, Blocks]
        - Net&{Block}:
            Type: T
            Condition: !Sub Is${Stage}
            Properties: {Block: !Ref Block, Vpc: !Sub '${Vpc${Stage}.Id}/${Block}'}
  It: {Type: T, DependsOn: VpcTest, Properties: {V: !If [IsLive, !Sub '${VpcLive}', b]}}
Outputs:
  Fn::ForEach::Ids: [Stage, !Ref Stages, {'Id${Stage}': {Value: !GetAtt [!Sub 'Vpc${Stage}', Id]}}]";

#[test]
fn loops_give_conditions_resources_and_outputs() {
    let binding = clean(bind(LOOPS, &[("Stages", "Live,Test")]));
    assert_eq!(
        outline(&binding),
        ["VpcLive<", "Net10116<VpcLive", "Net10216<VpcLive", "VpcTest<", "It<VpcLive,VpcTest"]
    );
    let net = deployed(&binding.bound_template.resources[2].properties).expose();
    assert_eq!(net, json!({"Block": "10.2/16", "Vpc": "<VpcLive:Id>/10.2/16"}));
    let output = &binding.bound_template.outputs[1];
    assert_eq!((&*output.name, deployed(&output.value)), ("IdTest", "<VpcTest:Id>".into()));
    assert!(!binding.is_partial);
}

#[test]
fn a_loop_over_an_unknown_raises_no_error_and_leaves_the_bound_template_partial() {
    let binding = clean(offline(LOOPS));
    assert_eq!((outline(&binding), binding.is_partial), (vec!["It<".to_owned()], true));
}

#[test]
fn each_extension_works_with_the_transform_and_asks_for_it_without() {
    for (expression, expected) in [
        ("!Length {Ref: Words}", json!(3)),
        ("!Length [a, !Ref Queue, !Ref 'AWS::NoValue']", json!(2)),
        ("!ToJsonString {a: [1, 'x\"', !Ref Queue]}", json!(r#"{"a":[1,"x\"","<Queue:Ref>"]}"#)),
        ("!FindInMap [Sizes, none, Count, {DefaultValue: !Ref Word}]", json!("two")),
        ("!FindInMap [Sizes, two, Count, {DefaultValue: !Ref Absent}]", json!(2)),
        ("[!FindInMap [Sizes, two, None, {DefaultValue: !Ref 'AWS::NoValue'}]]", json!([])),
        ("{Ref: !Join ['', [Que, ue]]}", json!("<Queue:Ref>")),
        ("!GetAtt [!Join ['', [Que, ue]], Arn]", json!("<Queue:Arn>")),
        (
            "{a: b, 'Fn::ForEach::L': [X, [c, d], {'${X}': !Sub '${X}${Word}'}]}",
            json!({"a": "b", "c": "ctwo", "d": "dtwo"}),
        ),
        ("{'Fn::ForEach::L': [X, ['${Word}'], {'&{X}': !Sub '${X}'}]}", json!({"Word": "${Word}"})),
        ("{'Fn::ForEach::L': [X, [a], {'${X}': !Sub ['${X}', {X: b}]}]}", json!({"a": "b"})),
    ] {
        assert_eq!(v(&clean(extended(expression))).expose(), expected, "{expression}");
        let without = bind(&holding(expression), &[]);
        assert_refused(&without, "declare `Transform: AWS::LanguageExtensions`");
        assert!(matches!(only(&without).kind, Kind::NeedsLanguageExtensions { .. }));
    }
}

#[test]
fn a_misused_extension_is_one_error() {
    for (expression, words) in [
        ("!Length a", "`Fn::Length` takes"),
        ("!Length {'Fn::GetAtt': Queue.Zones}", "`Fn::Length` takes"),
        ("!ToJsonString a", "a map or a list"),
        ("{Ref: !Ref Secret}", "cannot be secret"),
        ("{'Fn::ForEach::L': [X, [a]]}", "a list of three"),
        ("{'Fn::ForEach::L': [X, !Ref Word, {}]}", "must be a list"),
        ("{'Fn::ForEach::L': [X, [!Ref Queue], {}]}", "refers to the resource"),
        ("{'Fn::ForEach::L': [X, [!Ref Secret], {'${X}': a}]}", "cannot be secret"),
        ("{'Fn::ForEach::L': [X, [a, b], {Same: a}]}", "duplicate key `Same`"),
        ("a\n  Fn::ForEach::L: [X, !Ref Wrods, {}]", "did you mean `Words`?"),
        ("a\nMetadata: {'Fn::ForEach::L': [X, [a], {}]}", "only in `Conditions`"),
    ] {
        let binding = extended(expression);
        assert_refused(&binding, words);
        assert!(!format!("{:?}", binding.diagnostics).contains("hunter2"));
    }
}

#[test]
fn the_processed_template_holds_results_but_no_secret() {
    let expression =
        "[!Length {Ref: Words}, !ToJsonString [!Ref Word], !ToJsonString [!Ref Secret], !Ref Word]";
    let binding = clean(bind(&(holding(expression) + DECLARED), &[("Secret", "passed")]));
    assert_eq!(v(&binding).masked(), json!([3, r#"["two"]"#, "****", "two"]));
    let processed: serde_json::Value = binding.processed.unwrap().parse().unwrap();
    let expected = json!([3, r#"["two"]"#, {"Fn::ToJsonString": [{"Ref": "Secret"}]}, "two"]);
    assert_eq!(processed["Resources"]["It"]["Properties"]["V"], expected);
    assert_eq!((processed.get("Transform"), bind(&holding("a"), &[]).processed), (None, None));
}

#[test]
fn json_over_a_resource_is_stored_and_waits_for_it() {
    let binding = clean(extended("!ToJsonString [!Ref Queue]"));
    assert_eq!(
        properties(&binding).evaluate(&|_| Ok(Value::Unknown)).unwrap().get("V"),
        Some(&Value::Unknown)
    );
    assert_eq!(
        serde_json::from_value::<BoundTemplate>(json!(binding.bound_template)).unwrap(),
        binding.bound_template
    );
}

#[test]
fn loops_cannot_multiply_without_bound() {
    let nest = |inner, n| format!("{{'Fn::ForEach::L': [X{n}, [a, b, c, d, e, f, g, h], {inner}]}}");
    let seed = format!("{{'Fn::ForEach::L': [X, [], {{a: {}}}]}}", "x".repeat(100_000));
    assert_eq!(only(&extended(&(0..12).fold(seed, nest))).kind, Kind::LimitExceeded);
}
