//! Amazon EventBridge Scheduler.

use belay_conformance::Case;
use serde_json::json;

use crate::support::{provider, with};

#[tokio::test]
async fn a_schedule_conforms() {
    let target =
        json!({"Arn": "arn:aws:sqs:us-east-1:123456789012:q", "RoleArn": "arn:aws:iam::123456789012:role/r"});
    let base = json!({"ScheduleExpression": "rate(1 hour)", "FlexibleTimeWindow": {"Mode": "OFF"}, "Target": target});
    let case = Case {
        provider: provider("AWS::Scheduler::Schedule"),
        first: with(base.clone(), json!({"Name": "conforms"})),
        updated: Some(with(base.clone(), json!({"Name": "conforms", "ScheduleExpression": "rate(2 hours)"}))),
        successor: base,
    };
    case.run().await;
}
