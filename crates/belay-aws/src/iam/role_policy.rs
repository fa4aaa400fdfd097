//! `AWS::IAM::RolePolicy`

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::{Observed, Problem, Scope, Subject, TypeTraits};
use serde_json::{Value as Json, json};

use super::common::folded;
use super::inline::{DOCUMENT, InlinePolicyType, NAME};
use super::principal::{Principal, PrincipalKind};
use crate::base::AwsType;

const ROLE: &str = "RoleName";

pub struct RolePolicy;

impl AwsType for RolePolicy {
    type Client = Client;

    const HONOURED: &[&str] = &[DOCUMENT, NAME, ROLE];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new("AWS::IAM::RolePolicy", Scope::Account) }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let problem = || Problem::new(&[], "IAM needs a `PolicyDocument`").with_hint("add one");
        Vec::from_iter(inputs.get(DOCUMENT).is_none().then(problem))
    }

    fn identity(inputs: &Value) -> Option<Value> {
        Some(Value::List(vec![folded(inputs.get(NAME)?), folded(inputs.get(ROLE)?)]))
    }
}

impl InlinePolicyType for RolePolicy {
    fn principals(inputs: &Value) -> Vec<Principal> {
        let name = inputs.get(ROLE).and_then(Value::expose_text);
        Vec::from_iter(name.map(|name| Principal::new(PrincipalKind::Role, name)))
    }

    fn properties(principals: &[Principal]) -> Json {
        json!({ROLE: principals.first().map(|role| &role.name)})
    }

    fn outputs(subject: &Subject) -> Observed {
        let parts = [NAME, ROLE].map(|part| subject.inputs.get(part).and_then(Value::expose_text));
        Observed::new(parts.map(Option::unwrap_or_default).join("|"))
    }
}
