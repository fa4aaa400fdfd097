//! `AWS::IAM::Role`

use std::collections::BTreeSet;

use async_trait::async_trait;
use aws_sdk_iam::Client;
use aws_sdk_iam::types::Role as Live;
use belay_core::Value;
use belay_core::provider::{Fault, Observed, Ownership, Problem, Scope, TypeTraits};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::attachments::{ForeignAttachments, PolicyAttachment};
use super::common::{
    DELETE_CONFLICT, LAG, MISSING, ROOT_PATH, TAKEN, decoded, folded, from_tags, listed, retry_until_visible,
    to_tags,
};
use super::inheritance::Inheritance;
use super::inline_sharers::InlineSharers;
use super::outsiders::refuse_profiles;
use super::principal::{Principal, PrincipalKind};
use super::unmanaged;
use crate::base::{
    AwsFailure, AwsSession, AwsType, Document, Existing, Handler, OwnershipProof, PropsChange, Result,
    TagDiff, Tags,
};

const USUAL_SESSION_SECONDS: i32 = 3600;
/// The checkpoint that says that the role had no policies of the names that an update adds.
const NAMES_WERE_FREE: &str = "names-were-free";

pub struct Role;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RoleProps {
    role_name: String,
    path: Option<String>,
    assume_role_policy_document: Document,
    description: Option<String>,
    max_session_duration: Option<i32>,
    permissions_boundary: Option<String>,
    managed_policy_arns: Vec<String>,
    policies: Vec<EmbeddedPolicy>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EmbeddedPolicy {
    policy_name: String,
    policy_document: Document,
}

impl RoleProps {
    fn has_policy(&self, name: &str) -> bool {
        self.policies.iter().any(|own| own.policy_name.eq_ignore_ascii_case(name))
    }
}

impl AwsType for Role {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "AssumeRolePolicyDocument",
        "Description",
        "ManagedPolicyArns",
        "MaxSessionDuration",
        "Path",
        "PermissionsBoundary",
        "Policies.PolicyDocument",
        "Policies.PolicyName",
        "RoleName",
        "Tags",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("RoleName"),
            // A managed policy that is deleted and made again keeps its ARN, but must be attached again.
            attachment: true,
            defaults: vec![
                ("Path", ROOT_PATH.into()),
                ("MaxSessionDuration", json!(USUAL_SESSION_SECONDS).into()),
            ],
            ..TypeTraits::new("AWS::IAM::Role", Scope::Account)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let mut names = BTreeSet::new();
        let repeated = policy_names(inputs).filter(|(_, name)| !names.insert(name.clone()));
        let problem = |(at, _): (usize, String)| {
            let path = ["Policies", &at.to_string(), "PolicyName"];
            Problem::new(&path, "an earlier policy has the same name, and would be overwritten")
                .with_hint("give the policy another name")
        };
        repeated.map(problem).collect()
    }

    fn identity(inputs: &Value) -> Option<Value> {
        inputs.get("RoleName").map(folded)
    }
}

#[async_trait]
impl Handler for Role {
    type Props = RoleProps;
    type State = Live;

    const PROOF: OwnershipProof = OwnershipProof::ExclusiveCreate;
    const TAKEN: &[&str] = TAKEN;

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &RoleProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Live>>> {
        // An ARN ends in the role's path and name.
        let name = id.and_then(|id| id.rsplit('/').next()).unwrap_or(&props.role_name);
        let answer = s.read(|| s.client.get_role().role_name(name).send()).unless(MISSING).await?;
        let role = answer.and_then(|answer| answer.role);
        Ok(role.map(|role| Existing::new(observed(&role), from_tags(role.tags()), role)))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &RoleProps, tags: &Tags) -> Result<Observed> {
        let request = (s.client.create_role().role_name(&props.role_name))
            .assume_role_policy_document(props.assume_role_policy_document.text())
            .set_path(props.path.clone())
            .set_description(props.description.clone())
            .set_max_session_duration(props.max_session_duration)
            .set_permissions_boundary(props.permissions_boundary.clone())
            .set_tags(to_tags(tags)?);
        let answer = s.write(|| request.clone().send()).retry_conflicts().await?;
        answer
            .role
            .as_ref()
            .map(observed)
            .ok_or_else(|| AwsFailure::permanent("CreateRole answered with no role"))
    }

    async fn complete(s: &AwsSession<'_, Client>, props: &RoleProps, made: Observed) -> Result<Observed> {
        let role = Principal::new(PrincipalKind::Role, &props.role_name);
        let mut poll = s.poll(LAG, "the role to appear");
        while role.unique_id(s).await?.is_none() {
            poll.pause().await?;
        }
        inherit(s, &role, props).await?;
        set_policies(s, &role, &PropsChange::fresh(props), &mut ForeignAttachments::default()).await?;
        Ok(made)
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<Live>,
        change: &PropsChange<'_, RoleProps>,
    ) -> Result<Observed> {
        let (name, to) = (&seen.state.role_name, change.to);
        let role = Principal::new(PrincipalKind::Role, name);
        reserve_names(s, &role, change).await?;
        let added = on_role(&role, change.added(|props| &props.managed_policy_arns));
        let dropped = on_role(&role, change.dropped(|props| &props.managed_policy_arns));
        let mut foreign = ForeignAttachments::before_update(s, &seen.observed, &added, &dropped).await?;
        if change.changed(|props| &props.assume_role_policy_document) {
            let request = (s.client.update_assume_role_policy().role_name(name))
                .policy_document(to.assume_role_policy_document.text());
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        if change.changed(|props| &props.description) || change.changed(|props| &props.max_session_duration) {
            let request = (s.client.update_role().role_name(name))
                .description(to.description.as_deref().unwrap_or_default())
                .max_session_duration(to.max_session_duration.unwrap_or(USUAL_SESSION_SECONDS));
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        // The role never has its new policies without its new boundary, nor its old ones with none.
        let boundary_changed = change.changed(|props| &props.permissions_boundary);
        if let Some(boundary) = to.permissions_boundary.as_ref().filter(|_| boundary_changed) {
            let request =
                s.client.put_role_permissions_boundary().role_name(name).permissions_boundary(boundary);
            retry_until_visible(s.write(|| request.clone().send())).await?;
        }
        set_policies(s, &role, change, &mut foreign).await?;
        let had_boundary = seen.state.permissions_boundary.is_some()
            || change.earlier.iter().any(|earlier| earlier.permissions_boundary.is_some());
        if boundary_changed && had_boundary && to.permissions_boundary.is_none() {
            let request = s.write(|| s.client.delete_role_permissions_boundary().role_name(name).send());
            request.retry_conflicts().unless(MISSING).await?;
        }
        inherit(s, &role, to).await?;
        Ok(foreign.noted_in(seen.observed.clone()))
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let name = resource.physical_id.to_string();
        if !diff.remove.is_empty() {
            let request = s.client.untag_role().role_name(&name).set_tag_keys(Some(diff.remove.clone()));
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        if !diff.set.is_empty() {
            let request = s.client.tag_role().role_name(&name).set_tags(to_tags(&diff.set)?);
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        Ok(())
    }

    async fn delete(s: &AwsSession<'_, Client>, props: &RoleProps, seen: &Existing<Live>) -> Result<()> {
        let role = Principal::new(PrincipalKind::Role, &seen.state.role_name);
        refuse_profiles(s, &role).await?;
        let inheritance = Inheritance::save(s, put_on_by_others(s, &role, props, &seen.state)).await?;
        let deleted = strip_and_delete(s, &role).await;
        if deleted.as_ref().is_err_and(|failure| !failure.may_have_landed()) {
            inheritance.give_to_role(s, &role).await?;
        }
        deleted
    }

    async fn unmanaged(s: &AwsSession<'_, Client>, name: &str) -> Result<Vec<String>> {
        unmanaged::policies_on(s, &Principal::new(PrincipalKind::Role, name)).await
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<Live>) -> Result<Json> {
        let (live, inputs) = (&seen.state, &s.subject.inputs);
        let role = Principal::new(PrincipalKind::Role, &live.role_name);
        let mut policies = Vec::new();
        for policy_name in role.inline_names(s).await? {
            if policy_names(inputs).any(|(_, own)| own.eq_ignore_ascii_case(&policy_name))
                && let Some(policy_document) = role.policy(s, &policy_name).await?
            {
                policies.push(EmbeddedPolicy { policy_name, policy_document });
            }
        }
        let own_arns = listed(inputs, "ManagedPolicyArns");
        let mut arns = role.attached(s).await?;
        arns.retain(|arn| own_arns.contains(arn));
        Ok(json!({
            "RoleName": live.role_name,
            "Path": Some(&live.path).filter(|path| *path != ROOT_PATH),
            "AssumeRolePolicyDocument": live.assume_role_policy_document().map(decoded),
            "Description": live.description().filter(|text| !text.is_empty()),
            "MaxSessionDuration": live.max_session_duration.filter(|&limit| limit != USUAL_SESSION_SECONDS),
            "PermissionsBoundary": live.permissions_boundary().and_then(|limit| limit.permissions_boundary_arn()),
            "ManagedPolicyArns": Some(arns).filter(|arns| !arns.is_empty()),
            "Policies": Some(policies).filter(|policies| !policies.is_empty()),
        }))
    }
}

fn observed(role: &Live) -> Observed {
    Observed::new(role.role_name()).with("Arn", role.arn()).with("RoleId", role.role_id())
}

/// The known names in `Policies`, in lower case, each with its index.
fn policy_names(inputs: &Value) -> impl Iterator<Item = (usize, String)> {
    let policies = inputs.get("Policies").and_then(Value::as_list).unwrap_or_default().iter().enumerate();
    policies.filter_map(|(at, policy)| Some((at, policy.get("PolicyName")?.expose_text()?.to_lowercase())))
}

/// Refuses an update that would overwrite a policy which something else put on the role.
async fn reserve_names(
    s: &AwsSession<'_, Client>,
    role: &Principal,
    change: &PropsChange<'_, RoleProps>,
) -> Result<()> {
    let mut added =
        change.added(|props| props.policies.iter().map(|policy| policy.policy_name.to_lowercase()));
    // No checkpoint is saved before this check has passed.
    if added.is_empty() || !s.cx.checkpoint().is_null() {
        return Ok(());
    }
    let sharers = InlineSharers::of(s, role).await?;
    for policy in
        change.to.policies.iter().filter(|it| sharers.have_put(&it.policy_name, &it.policy_document))
    {
        added.retain(|name| !name.eq_ignore_ascii_case(&policy.policy_name));
    }
    // An undo adds back a policy that was just deleted, and a stale listing may still show that policy.
    let mut rereads = s.rereads();
    let is_added = |name: &String| added.contains(&name.to_lowercase());
    while let Some(taken) = role.inline_names(s).await?.into_iter().find(is_added) {
        if !rereads.again().await? {
            return Err(Fault::not_ours(&format!("policy {taken} of {role}"), &Ownership::Unmarked).into());
        }
    }
    Ok(s.cx.save(NAMES_WERE_FREE.into()).await?)
}

/// Removals go first, since IAM limits the number of attachments and the total size of inline policies.
async fn set_policies(
    s: &AwsSession<'_, Client>,
    role: &Principal,
    change: &PropsChange<'_, RoleProps>,
    foreign: &mut ForeignAttachments,
) -> Result<()> {
    let recorded = change.earlier.first().map_or(&[][..], |recorded| &recorded.policies);
    for name in change.dropped(|props| props.policies.iter().map(|policy| &policy.policy_name)) {
        // A failed update may have failed because the name was taken.
        if recorded.iter().any(|policy| policy.policy_name == *name)
            || was_tried(s, role, change, name).await?
        {
            match InlineSharers::of(s, role).await?.wanted(name) {
                Some(document) => role.put_policy(s, name, &document).await?,
                None => role.delete_policy(s, name).await?,
            }
        }
    }
    for attachment in on_role(role, change.dropped(|props| &props.managed_policy_arns)) {
        foreign.release(s, &attachment).await?;
    }
    for policy in &change.to.policies {
        if change.repair || change.earlier.iter().any(|earlier| !earlier.policies.contains(policy)) {
            role.put_policy(s, &policy.policy_name, &policy.policy_document).await?;
        }
    }
    for arn in &change.to.managed_policy_arns {
        if change.repair || change.earlier.iter().any(|earlier| !earlier.managed_policy_arns.contains(arn)) {
            role.attach(s, arn).await?;
        }
    }
    Ok(())
}

/// Whether the role's policy of that name can be what a failed update put there.
async fn was_tried(
    s: &AwsSession<'_, Client>,
    role: &Principal,
    change: &PropsChange<'_, RoleProps>,
    name: &str,
) -> Result<bool> {
    let live = role.policy(s, name).await?;
    let mut tried = change.earlier.iter().flat_map(|earlier| &earlier.policies);
    Ok(live.is_none_or(|live| {
        tried.any(|own| own.policy_name == name && own.policy_document.same_policy(&live))
    }))
}

fn on_role(role: &Principal, arns: Vec<&String>) -> Vec<PolicyAttachment> {
    arns.into_iter().map(|arn| PolicyAttachment { principal: role.clone(), arn: arn.clone() }).collect()
}

async fn put_on_by_others(
    s: &AwsSession<'_, Client>,
    role: &Principal,
    own: &RoleProps,
    live: &Live,
) -> Result<Inheritance> {
    // Asking also makes the secrets in the sharers' policies known, so that the checkpoint hides them.
    let sharers = InlineSharers::of(s, role).await?;
    let mut found =
        Inheritance { instance_profiles: role.instance_profiles(s).await?, ..Inheritance::default() };
    for name in role.inline_names(s).await? {
        if (!own.has_policy(&name) || sharers.wanted(&name).is_some())
            && let Some(document) = role.policy(s, &name).await?
        {
            found.policies.push((name, document.text()));
        }
    }
    let foreign = ForeignAttachments::recorded(s)?;
    for attachment in on_role(role, role.attached(s).await?.iter().collect()) {
        if !own.managed_policy_arns.contains(&attachment.arn)
            || foreign.is_asked_by_others(s, &attachment).await?
        {
            found.policy_arns.insert(attachment.arn);
        }
    }
    let boundary = live.permissions_boundary().and_then(|limit| limit.permissions_boundary_arn());
    found.boundary = boundary.filter(|_| own.permissions_boundary.is_none()).map(String::from);
    Ok(found)
}

/// Gives a new role what others had put on the one that it replaces. Its own properties win.
async fn inherit(s: &AwsSession<'_, Client>, role: &Principal, own: &RoleProps) -> Result<()> {
    let mut inheritance = Inheritance::of_predecessors(s)?;
    inheritance.policies.retain(|(name, _)| !own.has_policy(name));
    inheritance.boundary.take_if(|_| own.permissions_boundary.is_some());
    inheritance.give_to_role(s, role).await
}

/// Removes everything that keeps IAM from deleting the role, whoever added it, and then the role.
async fn strip_and_delete(s: &AwsSession<'_, Client>, role: &Principal) -> Result<()> {
    let mut rereads = s.rereads();
    loop {
        for policy in role.inline_names(s).await? {
            role.delete_policy(s, &policy).await?;
        }
        for arn in role.attached(s).await? {
            role.detach(s, &arn).await?;
        }
        for profile in role.instance_profiles(s).await? {
            let request = s
                .client
                .remove_role_from_instance_profile()
                .role_name(&role.name)
                .instance_profile_name(profile);
            s.write(|| request.clone().send()).retry_conflicts().unless(MISSING).await?;
        }
        let request = s.write(|| s.client.delete_role().role_name(&role.name).send()).retry_conflicts();
        match request.unless(MISSING).await {
            // A stale listing can miss a policy that was just added.
            Err(failure) if failure.is(DELETE_CONFLICT) && rereads.again().await? => {}
            answer => return answer.map(drop),
        }
    }
}
