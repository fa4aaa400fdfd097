use belay_schema::{Schema, get, type_names};
use serde_json::json;

use crate::aws;

#[test]
fn every_embedded_schema_parses_and_is_the_one_asked_for() {
    assert!(type_names().count() > 1_900);
    for name in type_names() {
        assert_eq!(get(name).unwrap().type_name(), name);
    }
}

#[test]
fn a_type_is_loaded_once_and_can_be_shared_between_threads() {
    let theirs = std::thread::spawn(|| aws("SQS::Queue")).join().unwrap();
    assert!(std::ptr::eq(theirs, aws("SQS::Queue")));
}

#[test]
fn only_an_exact_name_finds_a_schema() {
    for name in ["", "AWS::SQS", "aws::sqs::queue", "AWS::SQS::Queue ", "Custom::Thing"] {
        assert!(get(name).is_none(), "{name}");
    }
}

#[test]
fn a_schema_tells_how_its_type_is_replaced_and_read() {
    let path = |steps: &[&str]| steps.iter().map(|step| step.to_string()).collect();
    assert!(aws("SQS::Queue").create_only().contains(&path(&["QueueName"])));
    assert!(aws("EC2::Instance").conditional_create_only().contains(&path(&["InstanceType"])));
    assert!(aws("Lambda::Function").write_only().contains(&path(&["Code", "ZipFile"])));
    assert!(aws("RDS::DBInstance").attributes().contains(&"Endpoint.Address".to_owned()));
    assert!(aws("Logs::MetricFilter").deletes_first() && !aws("SQS::Queue").deletes_first());
    assert!(aws("SQS::Queue").holds_data() && !aws("SNS::Topic").holds_data());
    assert!(aws("SQS::Queue").has_property("QueueName"));
    assert!(!aws("SQS::Queue").has_property("maxReceiveCount"));
}

#[test]
fn a_broken_schema_is_refused_with_the_cause() {
    let property = |schema| json!({"typeName": "A::B::C", "properties": {"P": schema}});
    let cases = [
        (json!({}), "missing field `typeName`"),
        (property(json!({"type": "text"})), "unknown type \"text\""),
        (property(json!({"$ref": "#/definitions/Gone"})), "`#/definitions/Gone` refers to nothing"),
        (json!({"typeName": "A::B::C", "createOnlyProperties": ["Name"]}), "must start with `/properties/`"),
        (json!({"typeName": "A::B::C", "replacementStrategy": "swap"}), "unknown variant `swap`"),
    ];
    for (schema, cause) in cases {
        let error = Schema::parse(&schema.to_string()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
