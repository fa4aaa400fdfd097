use belay_schema::{FindingSeverity, Schema};
use serde_json::{Value, json};

use crate::{aws, conform, with_property};

fn converted(schema: &Schema, properties: Value) -> Value {
    let (properties, findings) = conform(schema, properties);
    assert_eq!(findings, []);
    properties
}

fn convert(schema: Value, value: Value) -> Value {
    converted(&with_property(schema), json!({"P": value}))["P"].take()
}

#[test]
fn all_spellings_of_a_scalar_convert_to_one_value() {
    let cases = [
        (json!("integer"), json!([80, "80", "080", "+80", 80.0, "80.0", "8e1"]), json!(80)),
        (json!("integer"), json!([u64::MAX, "18446744073709551615"]), json!(u64::MAX)),
        (json!("number"), json!([-5, "-5", -5.0, "-5.0"]), json!(-5)),
        (json!("number"), json!([3.1, "3.1", "3.10"]), json!(3.1)),
        (json!("boolean"), json!([true, "true", "True", "TRUE"]), json!(true)),
        (json!("boolean"), json!([false, "fAlSe"]), json!(false)),
        (json!("string"), json!([80, "80"]), json!("80")),
        (json!("string"), json!([true, "true"]), json!("true")),
        (json!("string"), json!(["3.10"]), json!("3.10")),
        (json!(["integer", "string"]), json!([5, "5"]), json!("5")),
        (json!(["integer", "string"]), json!(["007"]), json!("007")),
        (json!(["integer", "boolean"]), json!([5, "5"]), json!(5)),
    ];
    for (kinds, spellings, expected) in cases {
        for spelling in spellings.as_array().unwrap() {
            assert_eq!(convert(json!({"type": kinds}), spelling.clone()), expected, "{spelling} as {kinds}");
        }
    }
}

#[test]
fn what_cannot_be_converted_is_an_error_and_stays_as_it_was() {
    let cases = [
        ("integer", json!(["", "8O", " 8", "1.5", 1.5, true, "true", "99999999999999999999", [1]])),
        ("number", json!(["NaN", "inf", "1e999", "0x10"])),
        ("boolean", json!(["yes", 1, "1", ""])),
        ("string", json!([["a"], {"a": "b"}])),
        ("array", json!(["a,b", "[]", {}])),
        ("object", json!(["{", "[]", "5", 5, []])),
    ];
    for (kind, values) in cases {
        for value in values.as_array().unwrap() {
            let (after, findings) = conform(&with_property(json!({"type": kind})), json!({"P": value}));
            assert_eq!(&after["P"], value);
            let severities: Vec<_> = findings.iter().map(|finding| finding.severity).collect();
            assert_eq!(severities, [FindingSeverity::Error], "{value} as {kind}");
        }
    }
}

#[test]
fn conversion_reaches_through_references_and_lists() {
    let queue = json!({"DelaySeconds": "5", "FifoQueue": "True", "Tags": [{"Key": 1, "Value": false}]});
    let expected = json!({"DelaySeconds": 5, "FifoQueue": true, "Tags": [{"Key": "1", "Value": "false"}]});
    assert_eq!(converted(aws("SQS::Queue"), queue), expected);
}

#[test]
fn conversion_follows_the_form_that_fits() {
    let table = json!({"KeySchema": [{"AttributeName": 7, "KeyType": "HASH"}]});
    assert_eq!(converted(aws("DynamoDB::Table"), table)["KeySchema"][0]["AttributeName"], "7");

    let form = |name, kind| json!({"properties": {"Is": {"const": name}, "Size": {"type": kind}}});
    let either = json!({"oneOf": [form("label", "string"), form("count", "integer")]});
    assert_eq!(convert(either.clone(), json!({"Is": "label", "Size": 5}))["Size"], "5");
    assert_eq!(convert(either, json!({"Is": "count", "Size": "5"}))["Size"], 5);

    assert_eq!(convert(json!({"allOf": [{}, {"type": "integer"}]}), json!("5")), 5);
    assert_eq!(convert(json!({"anyOf": [{"type": "integer"}, {"type": "string"}]}), json!(5)), "5");
}

#[test]
fn the_values_of_a_map_are_converted_whatever_their_keys() {
    let parameter = json!({"Type": "String", "Value": 1, "Tags": {"good": 2, "bad!": 3}});
    assert_eq!(conform(aws("SSM::Parameter"), parameter).0["Tags"], json!({"good": "2", "bad!": "3"}));
    assert_eq!(
        convert(json!({"additionalProperties": {"type": "integer"}}), json!({"a": "1"})),
        json!({"a": 1})
    );
}

#[test]
fn a_document_is_the_same_as_text_and_as_an_object() {
    let policy = json!({"Version": "2012-10-17", "Statement": [{"Sid": 1, "Flag": "true"}]});
    let role = json!({"AssumeRolePolicyDocument": policy});
    assert_eq!(
        converted(aws("IAM::Role"), json!({"AssumeRolePolicyDocument": format!(" {policy:#}\n")})),
        role
    );
    assert_eq!(converted(aws("IAM::Role"), role.clone()), role);

    let queue = converted(aws("SQS::Queue"), json!({"RedrivePolicy": r#"{"maxReceiveCount": "3"}"#}));
    assert_eq!(queue, json!({"RedrivePolicy": {"maxReceiveCount": 3}}));
}

#[test]
fn a_null_in_json_text_does_not_become_an_unknown_value() {
    let subscription = json!({"TopicArn": null, "Protocol": "sqs", "FilterPolicy": r#"{"store": [null]}"#});
    assert_eq!(converted(aws("SNS::Subscription"), subscription.clone()), subscription);
}

#[test]
fn json_text_in_an_environment_variable_stays_text() {
    let variables = json!({"CONFIG": r#"{ "a": 1 }"#, "PORT": 80, "DEBUG": true});
    let function = json!({"Code": null, "Role": null, "Environment": {"Variables": variables}});
    assert_eq!(
        converted(aws("Lambda::Function"), function)["Environment"]["Variables"],
        json!({"CONFIG": r#"{ "a": 1 }"#, "PORT": "80", "DEBUG": "true"})
    );
}

#[test]
fn an_empty_schema_takes_anything_unconverted() {
    for value in [json!(5), json!(5.0), json!("5"), json!("{}"), json!([true]), json!({"a": "true"})] {
        assert_eq!(convert(json!({}), value.clone()), value);
    }
}

#[test]
fn a_recursive_schema_converts_at_every_depth() {
    let tree = json!({"properties": {"Size": {"type": "integer"}, "Next": {"$ref": "#/properties/P"}}});
    assert_eq!(
        convert(tree, json!({"Next": {"Next": {"Size": "1"}}})),
        json!({"Next": {"Next": {"Size": 1}}})
    );
}
