use belay_template::{BoundOutput, Expr, Retention, nearest};
use serde_json::json;

use crate::support::*;

#[test]
fn each_structural_fault_is_one_error_with_a_way_out() {
    for (rest, words) in [
        ("Ouputs: {}", "did you mean `Outputs`?"),
        ("AWSTemplateFormatVersion: 2012-10-17", "2010-09-09"),
        ("Outputs: [a]", "must be a map"),
        ("Hooks: {H: {}}", "does not support `Hooks`"),
        ("Parameters: {A: {Type: String, Default: a}}", "both a resource and a parameter"),
        ("Mappings: {M: {a: b}}", "`a` must be a map"),
        ("Mappings: {M: {a: {b: !Ref A}}}", "holds no functions"),
        ("Outputs: {O: {Description: a}}", "with a `Value`"),
        ("Outputs: {O: {Value: }}", "`/Outputs/O/Value` is null"),
        ("Outputs: {O: {Value: [a]}}", "must be a string"),
        ("Outputs: {O: {Value: a, Export: b}}", "just a `Name`"),
        ("Outputs: {O: &o {Value: a, Export: {Name: x}}, P: *o}", "two outputs are exported as `x`"),
        ("  B: text", "must be a map"),
        ("  B: {Properties: {}}", "needs a `Type`"),
        ("  my-b: {Type: T}", "not a valid name"),
        ("  Fn::ForEach::B: [a, [b], {}]", "`Fn::ForEach` needs the transform"),
        ("  B: {Type: T, Propertes: {}}", "did you mean `Properties`?"),
        ("  B: {Type: T, Properties: [a]}", "must be a map"),
        ("  B: {Type: T, DependsOn: !Ref A}", "just the name"),
        ("  B: {Type: T, DependsOn: [a]}", "did you mean `A`?"),
        ("  B: {Type: T, Condition: C}", "condition `C`, which is not declared"),
        ("  B: {Type: T, CreationPolicy: {a: b}}", "not a key of `CreationPolicy`"),
        (
            "  B: {Type: T, UpdatePolicy: {AutoScalingRollingUpdate: {PauseTim: b}}}",
            "did you mean `PauseTime`?",
        ),
        ("  B: {Type: T, CreationPolicy: {ResourceSignal: 1}}", "must be a map"),
        ("  B: {Type: T, DeletionPolicy: retain}", "must be one of"),
        ("  B: {Type: T, UpdateReplacePolicy: RetainExceptOnCreate}", "must be one of"),
    ] {
        assert_refused(&bind(&format!("Resources:\n  A: {{Type: T}}\n{rest}"), &[]), words);
    }
    assert_refused(&bind("Resources: {}", &[]), "no resources");
}

#[test]
fn all_faults_come_at_once_in_source_order_beside_what_could_be_bound() {
    let text = "Outputs: {O: {Value: !Ref Gone}}
Resources:
  It: {Type: T, Properties: {Good: 1, Bad: !Ref Nope, Good: 2}}
Parameters: {P: {Type: Strng}}";
    let binding = bind(text, &[]);
    let places: Vec<_> = binding.diagnostics.iter().map(|error| source(text, error.span)).collect();
    assert_eq!(places, ["!Ref Gone", "!Ref Nope", "Good", "Strng"]);
    assert_eq!(deployed(properties(&binding)).to_string(), r#"{"Bad": (known after deploy), "Good": 2}"#);
}

#[test]
fn policies_outputs_and_empty_parts_are_read() {
    let text = "Description: A shop
Rules: {}
Transform: AWS::LanguageExtensions
Conditions: {Live: true}
Resources:
  It:
    Type: T
    Properties:
    DeletionPolicy: !If [Live, RetainExceptOnCreate, Delete]
    UpdateReplacePolicy: Retain
Outputs:
  Url: {Value: !Ref It, Description: Where, Export: {Name: !Sub '${AWS::StackName}-url'}}";
    let bound_template = clean(bind(text, &[])).bound_template;
    let it = &bound_template.resources[0];
    assert_eq!(
        (it.deletion_policy, it.update_replace_policy),
        (Retention::RetainExceptOnCreate, Retention::Retain)
    );
    assert_eq!(
        (deployed(&it.properties).expose(), deployed(&it.metadata).expose()),
        (json!({}), json!(null))
    );
    let expected = BoundOutput {
        name: "Url".into(),
        value: Expr::Ref("It".into()),
        description: Some("Where".into()),
        export_name: Some(Expr::Value("shop-url".into())),
    };
    assert_eq!(bound_template.outputs, [expected]);
    assert_eq!(parse(text).description(), Some("A shop"));
}

#[test]
fn the_nearest_name_is_offered_only_when_it_is_near() {
    let names = ["Queue", "Queues", "Topic"];
    assert_eq!(
        ["QUEUES", "Qeueu", "Tpoic", "Bucket"].map(|name| nearest(name, names)),
        [Some("Queues"), None, Some("Topic"), None]
    );
    assert_eq!(nearest("Queue", std::iter::repeat("A name of another length")), None);
}

#[test]
fn a_database_that_holds_data_is_snapshotted_unless_told_otherwise() {
    for (keys, expected) in [
        ("Type: AWS::RDS::DBCluster", Retention::Snapshot),
        ("Type: AWS::RDS::DBCluster, DeletionPolicy: Delete", Retention::Delete),
        (
            "Type: AWS::RDS::DBInstance, Properties: {DBClusterIdentifier: !Ref 'AWS::NoValue'}",
            Retention::Snapshot,
        ),
        ("Type: AWS::RDS::DBInstance, Properties: {DBClusterIdentifier: !Ref A}", Retention::Delete),
        ("Type: T, DeletionPolicy: Snapshot, UpdateReplacePolicy: Snapshot", Retention::Snapshot),
    ] {
        let binding = clean(bind(&format!("Resources: {{A: {{Type: T}}, B: {{{keys}}}}}"), &[]));
        assert_eq!(binding.bound_template.resources[1].deletion_policy, expected, "{keys}");
    }
}

#[test]
fn creation_and_update_policies_are_bound() {
    let text = holding(
        "a\n    CreationPolicy: {ResourceSignal: {Count: !Ref One}}\n    UpdatePolicy: {UseOnlineResharding: true}",
    );
    let it = clean(bind(&text, &[])).bound_template.resources.remove(1);
    assert_eq!(deployed(&it.creation_policy).expose(), json!({"ResourceSignal": {"Count": "1"}}));
    assert_eq!(deployed(&it.update_policy).expose(), json!({"UseOnlineResharding": true}));
}
