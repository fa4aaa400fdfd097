use belay_template::{Binding, Kind, Question, Value};
use serde_json::json;

use crate::support::*;

const CALL: &str = "{Name: AWS::Include, Parameters: {Location: !Sub 's3://${AWS::StackName}/doc'}}";

fn document() -> Question {
    Question::Document("s3://shop/doc".into())
}

fn including(text: &str, included: &str) -> Binding {
    answered(&text.replace("CALL", CALL), &[(document(), Ok(included.into()))])
}

#[test]
fn a_document_is_included_anywhere_and_is_awaited_without_errors() {
    let it = "It: {Type: T, Properties: {V: a}}";
    let using = |value: &str| format!("It: {{Type: T, Properties: {{V: {value}}}}}");
    for (text, included) in [
        ("Transform: CALL".to_owned(), format!("Resources: {{{it}}}")),
        (
            format!("Fn::Transform: CALL\nResources: {{{}}}", using("!If [C, a, b]")),
            "Conditions: {C: true}".into(),
        ),
        (
            "Fn::Transform: CALL\nResources: {A: {Type: T, DependsOn: It}}".into(),
            format!("Resources: {{{it}}}"),
        ),
        ("Resources: {'Fn::Transform': CALL}\nOutputs: {O: {Value: !Sub '${It.Arn}'}}".into(), it.into()),
        ("Resources: {It: {'Fn::Transform': CALL}}".into(), "{Type: T, Properties: {V: a}}".into()),
        (
            "Resources: {It: {Type: T, Properties: {W: b, 'Fn::Transform': [CALL]}}}".into(),
            r#"{"V": "a"}"#.into(),
        ),
        (format!("Resources: {{{}}}", using("!Select [0, !Transform CALL]")), "[a]".into()),
        (format!("Resources: {{{}}}", using("{'Fn::Select': !Transform CALL}")), "[0, [a]]".into()),
        (
            format!(
                "Mappings: {{M: {{'Fn::Transform': CALL}}}}\nResources: {{{}}}",
                using("!FindInMap [M, x, y]")
            ),
            "x: {y: a}".into(),
        ),
    ] {
        let waiting = clean(bind(&text.replace("CALL", CALL), &[]));
        assert_eq!(waiting.questions, [document()].into(), "{text}");
        let binding = clean(including(&text, &included));
        assert_eq!((v(&binding).expose(), binding.is_partial), (json!("a"), false), "{text}");
        assert!(!binding.processed.unwrap().contains("Transform"));
    }
}

#[test]
fn an_included_document_may_hold_loops() {
    let text = "Transform: AWS::LanguageExtensions\nResources: {'Fn::Transform': CALL}";
    assert_eq!(
        outline(&clean(including(text, "Fn::ForEach::L: [X, [a, b], {'Q${X}': {Type: T}}]"))),
        ["Qa<", "Qb<"]
    );
}

#[test]
fn a_fault_in_a_document_points_at_its_call() {
    let text = "Resources:\n  A: {Type: T}\n  Fn::Transform: CALL";
    for (included, words) in [
        ("B: {Type: T, DependsOn: Nope}", "`Nope`"),
        ("B: {Type: T}\nC: a: b", "in `s3://shop/doc`, line 2"),
        ("[a]", "must be a map"),
        (&format!("Fn::Transform: {CALL}"), "in an included document"),
        (&format!("{}{}", "[".repeat(64), "]".repeat(64)), "nested deeper"),
    ] {
        let binding = including(text, included);
        assert_refused(&binding, words);
        assert_eq!(source(text, only(&binding).span), "Fn::Transform");
    }
    let text = text.replace("CALL", CALL);
    let missing = answered(&text, &[(document(), Err("no such key".into()))]);
    assert_eq!(only(&missing).kind, Kind::Unanswered { question: document() });
    assert_refused(&answered(&text, &[(document(), Ok(Value::from("a: b").into_secret()))]), "is secret");
}

#[test]
fn a_transform_that_only_cloudformation_hosts_is_refused_by_name() {
    for (expression, kind) in [
        (
            "!Ref Word\nTransform: AWS::CodeDeployBlueGreen",
            Kind::Unsupported { feature: "the transform AWS::CodeDeployBlueGreen".into() },
        ),
        ("!Transform {Name: !Ref Word}", Kind::TransformNameNotText),
        ("!Transform {Name: AWS::Include}", Kind::BadArguments { function: "Fn::Transform" }),
    ] {
        assert_eq!(only(&bind(&holding(expression), &[])).kind, kind);
    }
}
