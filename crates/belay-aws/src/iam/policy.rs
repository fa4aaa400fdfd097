//! `AWS::IAM::Policy`

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, OwnershipTags, Problem, Scope, Subject, TypeTraits};
use serde_json::Value as Json;

use super::common::folded;
use super::inline::{DOCUMENT, InlinePolicyType, NAME};
use super::principal::{LISTS, Principal, in_template_form};
use crate::base::AwsType;

pub struct IamPolicy;

fn lists(inputs: &Value) -> impl Iterator<Item = &Value> {
    LISTS.into_iter().filter_map(|(list, _)| inputs.get(list))
}

impl AwsType for IamPolicy {
    type Client = Client;

    const HONOURED: &[&str] = &[DOCUMENT, NAME, "Groups", "Roles", "Users"];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new("AWS::IAM::Policy", Scope::Account) }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let empty = lists(inputs).all(|list| list.as_list().is_some_and(<[Value]>::is_empty));
        let problem =
            Problem::new(&[], "`Roles`, `Users` and `Groups` are empty, so the policy would apply to nobody");
        Vec::from_iter(empty.then(|| problem.with_hint("list at least one, or remove the resource")))
    }

    fn identity(inputs: &Value) -> Option<Value> {
        if lists(inputs).any(Value::has_unknown) {
            return Some(Value::Unknown);
        }
        let mut principals: Vec<_> =
            Principal::listed(inputs).iter().map(|p| p.to_string().to_lowercase()).collect();
        principals.sort();
        principals.dedup();
        let principals = Value::from(principals.join(", ")).secret_if(lists(inputs).any(Value::has_secret));
        Some(Value::List(vec![folded(inputs.get(NAME)?), principals]))
    }
}

impl InlinePolicyType for IamPolicy {
    fn principals(inputs: &Value) -> Vec<Principal> {
        Principal::listed(inputs)
    }

    fn properties(principals: &[Principal]) -> Json {
        in_template_form(principals)
    }

    /// The id is generated, since the name is not unique and every property can change in place.
    fn outputs(subject: &Subject) -> Observed {
        let OwnershipTags { stack, logical_id, object, .. } = &subject.marks;
        let id = match &subject.observed {
            Some(observed) => observed.physical_id.clone(),
            None => NameSeed { stack, logical_id, object }.standard(128).into(),
        };
        Observed::new(id.clone()).with("Id", id)
    }
}
