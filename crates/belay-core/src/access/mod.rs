//! What in a plan widens access: who may do what, and what may reach a port.
//!
//! It reads each change's `before` and `after`, so templates, their children and Terraform modules are all judged
//! the same way. In doubt it lists: a statement that it cannot show to be within an old one counts as new.

mod grants;
mod reading;
mod statements;

use belay_template::Value;

use crate::change::{Change, ChangeKind};
pub use reading::WideningKind;

#[derive(Clone, Debug, PartialEq)]
pub struct Widening {
    /// The resource's path, such as `Child/Policy`.
    pub resource: String,
    pub type_name: String,
    pub kind: WideningKind,
    /// The whole statement, rule or setting.
    pub value: Value,
    /// It is for any principal, or for every address. A condition may still narrow that.
    pub is_open: bool,
}

/// Those that are open come first.
pub fn widenings(changes: &[Change]) -> Vec<Widening> {
    let mut all = Vec::new();
    for (resource, change) in Change::all(changes) {
        // Its own properties are only parameters, and what stays or moves keeps what it has.
        let stays = matches!(change.kind, ChangeKind::Retain | ChangeKind::Record);
        if stays || change.type_name.starts_with("Belay::") || crate::model::is_stack_type(&change.type_name)
        {
            continue;
        }
        let found =
            statements::widened(&change.before, &change.after).into_iter().chain(grants::widened(change));
        all.extend(found.map(|(kind, value, is_open)| Widening {
            resource: resource.clone(),
            type_name: change.type_name.clone(),
            kind,
            value,
            is_open,
        }));
    }
    all.sort_by_key(|widening| !widening.is_open);
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::WideningKind::{Allow, DenyRemoved, Grant, GuardRemoved, Ingress};
    use super::*;

    fn policy(statements: &Json) -> Json {
        json!({"Bucket": "b", "PolicyDocument": {"Statement": statements}})
    }

    #[test]
    fn only_what_widens_is_listed() {
        let says = |effect: &str, principal: Json, action: Json| json!({"Effect": effect, "Principal": principal, "Action": action, "Resource": "r"});
        let one = || json!({"AWS": "1"});
        let (get, both) =
            (says("Allow", one(), json!("s3:Get")), says("Allow", one(), json!(["s3:Get", "s3:Put"])));
        let (deny, public) =
            (says("Deny", json!("*"), json!("s3:Get")), says("Allow", json!("*"), json!("s3:Get")));
        let mut guarded = public.clone();
        guarded["Condition"] = json!({"Bool": {"aws:SecureTransport": "true"}});
        let port = |range: &str| json!({"IpProtocol": "tcp", "FromPort": 22, "CidrIp": range});
        let block = |is_on: bool| json!({"PublicAccessBlockConfiguration": {"BlockPublicPolicy": is_on}});
        let cases = [
            (
                "AWS::S3::BucketPolicy",
                policy(&deny),
                policy(&public),
                vec![(Allow, true), (DenyRemoved, true)],
            ),
            ("AWS::S3::BucketPolicy", policy(&get), policy(&both), vec![(Allow, false)]),
            ("AWS::S3::BucketPolicy", policy(&both), policy(&json!([get, deny])), vec![]),
            ("AWS::S3::BucketPolicy", policy(&guarded), policy(&public), vec![(Allow, true)]),
            ("AWS::S3::BucketPolicy", policy(&public), policy(&guarded), vec![]),
            ("AWS::S3::BucketPolicy", policy(&deny), Json::Null, vec![(DenyRemoved, true)]),
            (
                "AWS::IAM::Policy",
                json!({"Roles": ["a"], "PolicyDocument": {"Statement": [get]}}),
                json!({"Roles": ["a", "b"], "PolicyDocument": {"Statement": [get]}}),
                vec![(Allow, false)],
            ),
            (
                "aws_s3_bucket_policy",
                Json::Null,
                json!({"policy": json!({"Statement": [public]}).to_string()}),
                vec![(Allow, true)],
            ),
            ("AWS::IAM::Role", json!({}), json!({"ManagedPolicyArns": ["Admin"]}), vec![(Grant, false)]),
            ("AWS::IAM::Role", json!({"PermissionsBoundary": "b"}), json!({}), vec![(GuardRemoved, false)]),
            (
                "AWS::EC2::SecurityGroup",
                json!({"SecurityGroupIngress": [port("10.0.0.0/8")]}),
                json!({"SecurityGroupIngress": [port("0.0.0.0/0"), port("10.0.0.0/8")]}),
                vec![(Ingress, true)],
            ),
            (
                "aws_security_group_rule",
                Json::Null,
                json!({"type": "egress", "cidr_blocks": ["::/0"]}),
                vec![],
            ),
            (
                "aws_security_group_rule",
                Json::Null,
                json!({"type": "ingress", "x": ["::/0"]}),
                vec![(Ingress, true)],
            ),
            ("AWS::Lambda::Permission", Json::Null, json!({"Principal": "*"}), vec![(Allow, true)]),
            ("AWS::S3::Bucket", block(true), block(false), vec![(GuardRemoved, false)]),
            ("AWS::S3::Bucket", Json::Null, block(true), vec![]),
            ("AWS::S3::Bucket", block(true), Json::Null, vec![]),
            (
                "aws_s3_bucket_acl",
                json!({"acl": "private"}),
                json!({"acl": "public-read"}),
                vec![(Grant, true)],
            ),
        ];
        for (type_name, before, after, expected) in cases {
            let (before, after) = (Value::from(before), Value::from(after));
            let change = Change { before, after, ..Change::new("R", type_name, ChangeKind::Update) };
            let found = widenings(std::slice::from_ref(&change));
            assert_eq!(Vec::from_iter(found.iter().map(|it| (it.kind, it.is_open))), expected, "{change:?}");
        }
    }
}
