//! The permissions that a template needs: use of this host, and CloudFormation's capabilities.

use std::collections::BTreeSet;

use belay_core::converge::PlanDiagnostic;
use belay_core::model::{Capability, DesiredState, OperationPolicy};
use belay_core::provider::{Catalog, Scope};
use belay_template::Expr;

use crate::context::{Error, Result};
use crate::source::files::CONFINED;

/// Each with the property that makes it a named one.
const IAM_TYPES: [(&str, Option<&str>); 11] = [
    ("AWS::IAM::AccessKey", None),
    ("AWS::IAM::Group", Some("GroupName")),
    ("AWS::IAM::GroupPolicy", None),
    ("AWS::IAM::InstanceProfile", Some("InstanceProfileName")),
    ("AWS::IAM::ManagedPolicy", Some("ManagedPolicyName")),
    ("AWS::IAM::Policy", None),
    ("AWS::IAM::Role", Some("RoleName")),
    ("AWS::IAM::RolePolicy", None),
    ("AWS::IAM::User", Some("UserName")),
    ("AWS::IAM::UserPolicy", None),
    ("AWS::IAM::UserToGroupAddition", None),
];

/// The IAM capability that a desired state needs, and the types that call for it.
pub fn iam_capability(desired: &DesiredState) -> Option<(Capability, BTreeSet<String>)> {
    let needs = desired.bound_template.resources.iter().filter_map(|resource| {
        let (_, name) = IAM_TYPES.iter().find(|(type_name, _)| *type_name == resource.type_name)?;
        let is_named = name.is_some_and(|name| match &resource.properties {
            Expr::Value(properties) => properties.get(name).is_some(),
            Expr::Map(properties) => properties.contains_key(name),
            _ => false,
        });
        Some((if is_named { Capability::NamedIam } else { Capability::Iam }, resource.type_name.clone()))
    });
    let (capabilities, types): (BTreeSet<_>, _) = needs.unzip();
    Some((*capabilities.last()?, types))
}

pub(crate) fn check_capabilities(desired: &DesiredState, policy: &OperationPolicy) -> Result<()> {
    let given = &desired.options.capabilities;
    let needed = iam_capability(desired).map(|(needed, _)| needed).filter(|_| policy.api.needs_capabilities);
    match needed.filter(|needed| !given.contains(needed) && !given.contains(&Capability::NamedIam)) {
        Some(needed) => Err(Error::Capability(needed)),
        None => Ok(()),
    }
}

pub(crate) fn check_confinement(
    desired: &DesiredState,
    policy: &OperationPolicy,
    catalog: &dyn Catalog,
) -> Vec<PlanDiagnostic> {
    let touches_host = |type_name: &str| {
        type_name.starts_with("Belay::")
            && catalog
                .provider(type_name)
                .is_some_and(|rules| matches!(rules.traits().scope, Scope::Host | Scope::Stack))
    };
    let resources = desired.bound_template.resources.iter().filter(|_| policy.api.is_confined);
    resources
        .filter(|resource| touches_host(&resource.type_name))
        .map(|resource| {
            let message = format!("`{}` is a {}, and {CONFINED}", resource.logical_id, resource.type_name);
            PlanDiagnostic::error(&["Resources", &resource.logical_id, "Type"], message, None)
        })
        .collect()
}
