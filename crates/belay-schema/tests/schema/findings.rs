use belay_schema::{Finding, Schema};
use serde_json::{Value, json};

use crate::{aws, conform, with_property};

const NOTHING: [&str; 0] = [];

fn report(schema: &Schema, properties: Value) -> Vec<String> {
    let line = |Finding { path, severity, message, hint, .. }| {
        let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
        format!("{severity:?} /{}: {message}{hint}", path.join("/"))
    };
    conform(schema, properties).1.into_iter().map(line).collect()
}

fn check(schema: Value, value: Value) -> Vec<String> {
    report(&with_property(schema), json!({"P": value}))
}

#[test]
fn everything_that_aws_certainly_refuses_is_an_error() {
    let queue = json!({"DelaySeconds": "soon", "QueueName": ["a"], "Tags": [{"Key": "a", "Valeu": "b"}]});
    assert_eq!(
        report(aws("SQS::Queue"), queue),
        [
            "Error /DelaySeconds: `DelaySeconds` must be a whole number, and its text does not read as one",
            "Error /QueueName: `QueueName` must be a string, not a list \
             (pick one item with `Fn::Select`, or join them with `Fn::Join`)",
            "Error /Tags/0: missing required property `Tags[0].Value`",
            "Error /Tags/0/Valeu: unknown property `Tags[0].Valeu` (did you mean `Value`?)",
        ]
    );
    assert_eq!(
        report(aws("SQS::Queue"), json!([])),
        ["Error /: `AWS::SQS::Queue` must be an object, not a list"]
    );
}

#[test]
fn a_name_like_no_other_gets_the_list_of_names() {
    assert_eq!(
        report(aws("S3::BucketPolicy"), json!({"Bucket": null, "PolicyDocument": {}, "Zone": 1})),
        ["Error /Zone: unknown property `Zone` (expected `Bucket` or `PolicyDocument` here)"]
    );
}

#[test]
fn what_aws_might_let_through_is_a_warning() {
    let cases = [
        ("SQS::Queue", json!({"DelaySeconds": "901"}), "/DelaySeconds: `DelaySeconds` must be at most 900"),
        ("SQS::Queue", json!({"Arn": "a"}), "/Arn: `Arn` is read-only"),
        ("SQS::Queue", json!({"RedrivePolicy": {"New": 1}}), "unknown property `RedrivePolicy.New`"),
        ("SSM::Parameter", json!({"Type": "Text", "Value": "a"}), "(expected `String` or `StringList`)"),
        ("SSM::Parameter", json!({"Type": null, "Value": "a", "Tags": {"!": ""}}), "is not an allowed key"),
        ("Logs::LogGroup", json!({"LogGroupName": "a b"}), "`LogGroupName` does not match its pattern"),
        (
            "IAM::Policy",
            json!({"PolicyName": "a", "PolicyDocument": {}}),
            "`AWS::IAM::Policy` needs at least one of `Users`, `Groups` or `Roles`",
        ),
        ("EC2::VPC", json!({}), "needs exactly one of `CidrBlock` or `Ipv4IpamPoolId`"),
        ("EC2::VPC", json!({"Ipv4IpamPoolId": null}), "`Ipv4IpamPoolId` needs `Ipv4NetmaskLength` too"),
        (
            "ServiceDiscovery::Service",
            json!({"HealthCheckConfig": null, "HealthCheckCustomConfig": null}),
            "`HealthCheckConfig` cannot be set together with `HealthCheckCustomConfig`",
        ),
        (
            "S3::Bucket",
            json!({"ReplicationConfiguration": null}),
            "missing required property `VersioningConfiguration`, since `ReplicationConfiguration` is set",
        ),
        (
            "S3::Bucket",
            json!({"NotificationConfiguration": {"EventBridgeConfiguration": {}}}),
            "missing required property `NotificationConfiguration.EventBridgeConfiguration.EventBridgeEnabled`",
        ),
        (
            "DynamoDB::Table",
            json!({"KeySchema": [{"AttributeName": "a", "KeyType": "RANGE"}]}),
            "/KeySchema/0/KeyType: `KeySchema[0].KeyType` is not one of the allowed values at this place",
        ),
    ];
    for (name, properties, expected) in cases {
        let lines = report(aws(name), properties);
        assert!(
            matches!(&lines[..], [line] if line.starts_with("Warning") && line.contains(expected)),
            "{name}: {lines:#?}"
        );
    }
}

#[test]
fn each_limit_passes_up_to_its_edge_and_warns_past_it() {
    let cases = [
        (json!({"minLength": 2}), json!("ab"), json!("é"), "must have at least 2 characters"),
        (json!({"maxLength": 1}), json!("é"), json!("ab"), "must have at most 1 character"),
        (json!({"minimum": 1}), json!(1), json!(0), "must be at least 1"),
        (json!({"exclusiveMinimum": 1}), json!(2), json!(1), "must be more than 1"),
        (json!({"exclusiveMaximum": 1}), json!(0), json!(1), "must be less than 1"),
        (json!({"multipleOf": 0.1}), json!(0.3), json!(0.35), "must be a multiple of 0.1"),
        (json!({"enum": [1, 2]}), json!("2"), json!(3), "expected `1` or `2`"),
        (json!({"enumCaseInsensitive": ["tcp"]}), json!("TCP"), json!("udp"), "expected `tcp`"),
        (json!({"pattern": r"^[\p{L}\p{Z}]+$"}), json!("a b"), json!("a1"), "does not match"),
        (json!({"pattern": r"^[\p{L}\p{Z}]+$"}), json!("é ü"), json!("é€"), "does not match"),
        (json!({"pattern": "^(?!aws:)"}), json!("own:a"), json!("aws:a"), "does not match"),
        (json!({"maxItems": 1}), json!([1]), json!([1, null]), "must have at most 1 item"),
        (json!({"maxUniqueItems": 1}), json!([1, 1, null]), json!([1, 2]), "at most 1 distinct item"),
        (json!({"uniqueItems": true}), json!([[null], [null]]), json!([1, 1]), "`P[1]` repeats"),
        (json!({"uniqueKeys": ["K"]}), json!([{"K": 1}, {"K": 2}]), json!([{"K": 1}, {"K": 1}]), "same `K`"),
        (json!({"contains": {"const": 1}}), json!([2, null]), json!([2]), "lacks an item"),
        (json!({"minProperties": 1}), json!({"A": 1}), json!({}), "must have at least 1 entry"),
        (json!({"requiredOr": ["A", "B"]}), json!({"A": 1, "B": 1}), json!({}), "at least one of `A` or `B`"),
        (json!({"dependencies": {"A": ["B"]}}), json!({"B": 1}), json!({"A": 1}), "`P.A` needs `B` too"),
        (json!({"propertyNames": {"pattern": "^a"}}), json!({"a": 1}), json!({"b": 1}), "must match `^a`"),
        (json!({"not": {"required": ["A"]}}), json!({}), json!({"A": 1}), "the rule is about `A`"),
    ];
    for (schema, good, bad, expected) in cases {
        assert_eq!(check(schema.clone(), good), NOTHING, "{schema}");
        let lines = check(schema, bad);
        assert!(
            matches!(&lines[..], [line] if line.starts_with("Warning") && line.contains(expected)),
            "{lines:?}"
        );
    }
}

#[test]
fn a_bad_choice_of_form_lists_the_forms() {
    let bucket = |format| json!({"LoggingConfiguration": {"TargetObjectKeyFormat": format}});
    for format in [json!({}), json!({"SimplePrefix": {}, "PartitionedPrefix": {}})] {
        assert_eq!(
            report(aws("S3::Bucket"), bucket(format)),
            [
                "Error /LoggingConfiguration/TargetObjectKeyFormat: `LoggingConfiguration.TargetObjectKeyFormat` \
              needs exactly one of `SimplePrefix` or `PartitionedPrefix`"
            ]
        );
    }
    assert_eq!(
        check(
            json!({"oneOf": [{"required": ["A"]}, {"required": ["B", "C"]}]}),
            json!({"A": 1, "B": 1, "C": 1})
        ),
        ["Warning /P: `P` needs exactly one of `A` or (`B` and `C`)"]
    );
}

#[test]
fn faults_inside_a_form_are_reported_by_that_form() {
    let format = json!({"PartitionedPrefix": {"A": 1, "B": 1, "C": 1}});
    let lines = report(aws("S3::Bucket"), json!({"LoggingConfiguration": {"TargetObjectKeyFormat": format}}));
    assert_eq!(lines.iter().filter(|line| line.contains("PartitionedPrefix.")).count(), 3, "{lines:#?}");
}

#[test]
fn an_unknown_value_is_present_and_passes() {
    for properties in [json!(null), json!({"Code": null, "Role": null, "Tags": [null, null, {"Key": null}]})]
    {
        assert_eq!(conform(aws("Lambda::Function"), properties.clone()), (properties, vec![]));
    }
}

#[test]
fn an_unknown_value_settles_no_condition() {
    let is = |value| json!({"properties": {"A": {"const": value}}});
    let rules = [
        json!({"not": is(1)}),
        json!({"if": is(1), "then": {"required": ["B"]}}),
        json!({"if": is(2), "else": {"required": ["B"]}}),
        json!({"oneOf": [is(1), is(1)]}),
        json!({"not": {"anyOf": [is(2), is(1)]}}),
    ];
    for rule in rules {
        assert_eq!(check(rule.clone(), json!({"A": null})), NOTHING, "{rule}");
        assert_eq!(check(rule.clone(), json!({"A": 1})).len(), 1, "{rule}");
    }
}

#[test]
fn checks_that_cannot_be_made_are_skipped() {
    assert_eq!(check(json!({"pattern": r"\p{javaLowerCase}("}), json!("A")), NOTHING);
    assert_eq!(check(json!({"pattern": r"^(a|aa|(?=b)b)+\1c"}), json!("a".repeat(200) + "xc")), NOTHING);
    assert_eq!(check(json!({"oneOf": [{"format": "date"}, {"format": "ipv4"}]}), json!("a")), NOTHING);
}

#[test]
fn no_finding_quotes_a_value() {
    let secret = "hunter2 !";
    let function = json!({
        "Code": secret, "Role": secret, "Timeout": secret, "PackageType": secret, "Layers": secret,
        "Architectures": [secret, secret], "Handler": [secret], "Arn": secret, "Oops": secret,
    });
    let lines = report(aws("Lambda::Function"), function);
    assert!(lines.len() >= 9 && !lines.concat().contains("hunter"), "{lines:#?}");
}

#[test]
fn a_reference_that_goes_round_in_a_circle_allows_anything() {
    assert_eq!(check(json!({"anyOf": [{"$ref": "#/properties/P"}]}), json!(1)), NOTHING);
}
