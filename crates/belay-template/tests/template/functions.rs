use belay_template::{EvalError, Expr, Origin, Reference, Value};
use serde_json::json;

use crate::support::*;

#[test]
fn functions_give_what_cloudformation_documents() {
    for (expression, expected) in [
        ("!Ref One", json!("1")),
        ("!Ref Words", json!(["a", "b", "c"])),
        ("!Ref AWS::NotificationARNs", json!(["arn:topic"])),
        (
            "!Sub '${AWS::StackName}.${AWS::AccountId}.${AWS::URLSuffix}'",
            json!("shop.012345678901.amazonaws.com.cn"),
        ),
        ("!GetAtt Queue.Outputs.Url", json!("<Queue:Outputs.Url>")),
        ("!GetAtt [Queue, !Ref Word]", json!("<Queue:two>")),
        ("!Join ['-', [a, 1, true, !Ref 'AWS::NoValue', !Ref Queue]]", json!("a-1-true-<Queue:Ref>")),
        ("!Join [',', []]", json!("")),
        ("!Split [/, a//b]", json!(["a", "", "b"])),
        ("!Select [!Ref One, !Ref Words]", json!("b")),
        ("!Select ['1', !Split [':', !GetAtt Queue.Arn]]", json!("Arn>")),
        ("!Base64 {Ref: Word}", json!("dHdv")),
        ("!Cidr [172.20.8.9/22, 2, 7]", json!(["172.20.8.0/25", "172.20.8.128/25"])),
        ("!Cidr ['2001:db8::/56', 2, 64]", json!(["2001:db8::/64", "2001:db8:0:1::/64"])),
        ("!FindInMap [Sizes, !Ref Word, Zones]", json!(["x", "y"])),
        ("!FindInMap [Sizes, yes, Count]", json!(9)),
        (
            "!Sub '${Word} ${!Word} ${!aws:userid} $A ${ One } ${open'",
            json!("two ${Word} ${aws:userid} $A 1 ${open"),
        ),
        (
            "!Sub ['${Word}${Word} ${N}', {Word: !Sub '${Queue.Arn}', N: 5}]",
            json!("<Queue:Arn><Queue:Arn> 5"),
        ),
        ("{a: [{b: !Ref 'AWS::NoValue'}, !If [Never, x, !Ref 'AWS::NoValue']]}", json!({"a": [{}]})),
        (
            "[{Condition: Always}, {Ref: a, Path: b}]",
            json!([{"Condition": "Always"}, {"Ref": "a", "Path": "b"}]),
        ),
    ] {
        assert_eq!(value_of(expression).expose(), expected, "{expression}");
    }
}

#[test]
fn a_misused_function_is_one_error_before_any_resource_exists() {
    for (expression, words) in [
        ("!Ref Wrod", "did you mean `Word`?"),
        ("!Ref AWS::region", "did you mean `AWS::Region`?"),
        ("!Ref [Word]", "`Ref` takes"),
        ("!GetAtt Queue", "`Fn::GetAtt` takes"),
        ("!GetAtt Word.Arn", "is a parameter"),
        ("!GetAtt [Queue, !Ref Queue]", "cannot depend on a resource"),
        ("!Join [a, b]", "`Fn::Join` takes"),
        ("!Join ['', [!Ref Queue, !Ref Words]]", "given a list"),
        ("!Join ['', [!Select [0, [!Ref Nope]]]]", "`Nope`"),
        ("!Select [2, [a, !Ref Queue]]", "past the end"),
        ("!Select [-1, [a]]", "whole number"),
        ("!Split ['', !Ref Queue]", "delimiter is empty"),
        ("!Cidr [10.0.0.0/24, 3, 7]", "no room"),
        ("!Cidr [10.0.0.0/24, 1, 999]", "no room"),
        ("!Cidr [!Ref Queue, 257, 7]", "from 1 to 256"),
        ("!Sub 'cd ${HOME}'", "${!Name}"),
        ("!Sub '${Queue.}'", "after the dot"),
        ("!Sub [a, b]", "`Fn::Sub` takes"),
        ("!If [Always, a]", "`Fn::If` takes"),
        ("!If [Alwyas, a, b]", "did you mean `Always`?"),
        ("!FindInMap [Sizes, tow, Count]", "did you mean `two`?"),
        ("!FindInMap [Sizes, two, Nope]", "no key `Nope` under `two`"),
        ("!Equals [a, b]", "only as a condition"),
        ("!Getatt Queue.Arn", "did you mean `Fn::GetAtt`"),
        ("{'Fn::Sub': a, Other: b}", "the only key"),
        ("{a: [b, null]}", "`/Resources/It/Properties/V/a/1` is null"),
        ("", "is null"),
    ] {
        assert_refused(&bind(&holding(expression), &[]), words);
    }
}

#[test]
fn an_unknown_spreads_through_functions_but_not_to_its_neighbours() {
    let binding = clean(bind(&holding("[a, !Sub 'x${Queue}', !Select [1, [!Ref Queue, b]]]"), &[]));
    let value = properties(&binding).evaluate(&|_| Ok(Value::Unknown)).unwrap();
    assert_eq!(value.get("V"), Some(&Value::List(vec!["a".into(), Value::Unknown, "b".into()])));
    assert_eq!(properties(&binding).references(), [Reference { resource: "Queue", attribute: None }]);
    let failure = properties(&binding).evaluate(&|_| Err("gone".into()));
    assert_eq!(failure, Err(EvalError::Unresolved("gone".into())));
}

#[test]
fn what_needs_no_resource_is_one_value() {
    let binding = bind(&holding("{a: [!Sub '${Word}', !If [Never, !Ref Queue, b]]}"), &[]);
    assert_eq!(properties(&binding), &Expr::Value(json!({"V": {"a": ["two", "b"]}}).into()));
}

#[test]
fn each_property_knows_where_its_value_came_from() {
    let text =
        holding("[!Sub '${Word}${Queue}${Queue.Arn}${Word}', !If [Never, !Ref One, a]]\n      W: plain");
    let origins = clean(bind(&text, &[])).bound_template.resources.remove(1).origins;
    let expected = [
        Origin::Parameter("Word".into()),
        Origin::Ref("Queue".into()),
        Origin::Attribute("Queue".into(), "Arn".into()),
    ];
    assert_eq!(origins, [("V".to_owned(), expected.to_vec())].into());
}

#[test]
fn only_a_pseudo_parameter_that_is_reached_counts_as_used() {
    let uses = |expression| {
        let binding = clean(offline(&holding(expression)));
        (binding.uses_account, binding.uses_region)
    };
    assert_eq!(uses("!Sub '${AWS::AccountId}'"), (true, false));
    assert_eq!(uses("!Ref AWS::URLSuffix"), (false, true));
    assert_eq!(uses("!If [Never, !Ref 'AWS::Region', !Ref 'AWS::StackName']"), (false, false));
}
