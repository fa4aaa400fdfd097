//! Amazon Elastic Container Registry.

use belay_conformance::Case;
use serde_json::json;

use crate::support::provider;

#[tokio::test]
async fn a_repository_conforms() {
    let selection = json!({"tagStatus": "any", "countType": "imageCountMoreThan", "countNumber": 3});
    let rules = json!({"rules": [{"rulePriority": 1, "selection": selection, "action": {"type": "expire"}}]});
    let statement =
        json!({"Sid": "Pull", "Effect": "Allow", "Principal": "*", "Action": "ecr:BatchGetImage"});
    let case = Case {
        provider: provider("AWS::ECR::Repository"),
        first: json!({
            "RepositoryName": "conforms",
            "ImageTagMutability": "IMMUTABLE",
            "LifecyclePolicy": {"LifecyclePolicyText": rules.to_string()},
            "RepositoryPolicyText": {"Version": "2012-10-17", "Statement": [statement]},
            "Tags": [{"Key": "a", "Value": "1"}],
        }),
        updated: Some(json!({"RepositoryName": "conforms", "Tags": [{"Key": "b", "Value": "2"}]})),
        successor: json!({"RepositoryName": "conforms/too"}),
    };
    case.run().await;
}
