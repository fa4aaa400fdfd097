//! `AWS::IAM::ManagedPolicy`

use async_trait::async_trait;
use aws_sdk_iam::Client;
use aws_sdk_iam::types::{Policy as Live, PolicyUsageType};
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Scope, TypeTraits};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::attachments::{ForeignAttachments, PolicyAttachment};
use super::common::{DELETE_CONFLICT, LAG, MISSING, ROOT_PATH, TAKEN, decoded, folded, from_tags, to_tags};
use super::inheritance::Inheritance;
use super::outsiders::refuse_attachments;
use super::principal::{Principal, PrincipalKind, in_template_form};
use crate::base::{
    AwsFailure, AwsSession, AwsType, Document, Existing, Handler, OwnershipProof, PropsChange, Result,
    TagDiff, Tags,
};

const MOST_VERSIONS: usize = 5;
/// The attributes that an update can change.
const CHANGING: [&str; 4] =
    ["AttachmentCount", "DefaultVersionId", "PermissionsBoundaryUsageCount", "UpdateDate"];

pub struct ManagedPolicy;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ManagedPolicyProps {
    managed_policy_name: String,
    path: Option<String>,
    description: Option<String>,
    policy_document: Document,
    roles: Vec<String>,
    users: Vec<String>,
    groups: Vec<String>,
}

impl ManagedPolicyProps {
    fn principals(&self) -> Vec<Principal> {
        let lists = [
            (PrincipalKind::Role, &self.roles),
            (PrincipalKind::User, &self.users),
            (PrincipalKind::Group, &self.groups),
        ];
        lists
            .iter()
            .flat_map(|&(kind, names)| names.iter().map(move |name| Principal::new(kind, name)))
            .collect()
    }
}

impl AwsType for ManagedPolicy {
    type Client = Client;

    const HONOURED: &[&str] =
        &["Description", "Groups", "ManagedPolicyName", "Path", "PolicyDocument", "Roles", "Users"];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("ManagedPolicyName"),
            // A role that is deleted and made again must have the policy attached again.
            attachment: true,
            defaults: vec![("Path", ROOT_PATH.into()), ("Description", "".into())],
            ..TypeTraits::new("AWS::IAM::ManagedPolicy", Scope::Account)
        }
    }

    fn generate_name(seed: NameSeed<'_>, _: &Value) -> String {
        seed.standard(128)
    }

    fn identity(inputs: &Value) -> Option<Value> {
        inputs.get("ManagedPolicyName").map(folded)
    }

    fn foresee(_: &Value, _: Option<&Observed>, attribute: Option<&str>) -> Option<Value> {
        attribute.is_some_and(|name| CHANGING.contains(&name)).then_some(Value::Unknown)
    }
}

#[async_trait]
impl Handler for ManagedPolicy {
    type Props = ManagedPolicyProps;
    type State = Live;

    const PROOF: OwnershipProof = OwnershipProof::ExclusiveCreate;
    const TAKEN: &[&str] = TAKEN;

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &ManagedPolicyProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Live>>> {
        let named = arn_of(s, props, &props.managed_policy_name);
        Ok(get(s, id.unwrap_or(&named)).await?.map(|policy| {
            // The type has no `Tags`, so any others are not the template's to show or to remove.
            let mut marks = from_tags(policy.tags());
            marks.retain(|key, _| s.subject.marks.tags().iter().any(|(mark, _)| mark == key));
            Existing::new(observed(&policy), marks, policy)
        }))
    }

    async fn resolve(
        s: &AwsSession<'_, Client>,
        props: &ManagedPolicyProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        Ok(Some(if given_id.starts_with("arn:") { given_id.to_owned() } else { arn_of(s, props, given_id) }))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &ManagedPolicyProps, tags: &Tags) -> Result<Observed> {
        let request = (s.client.create_policy().policy_name(&props.managed_policy_name))
            .policy_document(props.policy_document.text())
            .set_path(props.path.clone())
            .set_description(props.description.clone())
            .set_tags(to_tags(tags)?);
        let policy = s.write(|| request.clone().send()).retry_conflicts().await?.policy;
        policy
            .as_ref()
            .map(observed)
            .ok_or_else(|| AwsFailure::permanent("CreatePolicy answered with no policy"))
    }

    async fn complete(
        s: &AwsSession<'_, Client>,
        props: &ManagedPolicyProps,
        made: Observed,
    ) -> Result<Observed> {
        set_attachments(
            s,
            &made.physical_id.to_string(),
            &PropsChange::fresh(props),
            ForeignAttachments::default(),
        )
        .await
    }

    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<Live>,
        change: &PropsChange<'_, ManagedPolicyProps>,
    ) -> Result<Observed> {
        let (arn, wanted) = (seen.observed.physical_id.to_string(), &change.to.policy_document);
        let added = attachments(&arn, change.added(ManagedPolicyProps::principals));
        let foreign = ForeignAttachments::before_update(s, &seen.observed, &added, &[]).await?;
        // Each write pushes a version out of the history, so a repair makes one only if it has to.
        if change.earlier.iter().any(|earlier| earlier.policy_document != *wanted)
            || (change.repair && document(s, &seen.state).await?.as_ref() != Some(wanted))
        {
            prune(s, &arn, MOST_VERSIONS - 2).await?;
            let request = s
                .client
                .create_policy_version()
                .policy_arn(&arn)
                .policy_document(wanted.text())
                .set_as_default(true);
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        set_attachments(s, &arn, change, foreign).await
    }

    async fn retag(s: &AwsSession<'_, Client>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let arn = resource.physical_id.to_string();
        if !diff.remove.is_empty() {
            let request = s.client.untag_policy().policy_arn(&arn).set_tag_keys(Some(diff.remove.clone()));
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        if !diff.set.is_empty() {
            let request = s.client.tag_policy().policy_arn(&arn).set_tags(to_tags(&diff.set)?);
            s.write(|| request.clone().send()).retry_conflicts().await?;
        }
        Ok(())
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        props: &ManagedPolicyProps,
        seen: &Existing<Live>,
    ) -> Result<()> {
        let arn = seen.observed.physical_id.to_string();
        // Removing a permissions boundary would widen someone's permissions, so that is left to whoever set
        // it.
        if seen.state.permissions_boundary_usage_count.is_some_and(|uses| uses > 0) {
            let mut rereads = s.rereads();
            while let Some(bounded) = users(s, &arn, PolicyUsageType::PermissionsBoundary).await?.first() {
                if !rereads.again().await? {
                    return Err(AwsFailure::permanent(format!(
                        "it is the permissions boundary of the {bounded}: give that another boundary first"
                    )));
                }
            }
        }
        let own = props.principals();
        let unlisted = || async {
            let mut principals = users(s, &arn, PolicyUsageType::PermissionsPolicy).await?;
            principals.retain(|it| !own.iter().any(|own| own.is(it)));
            Ok(attachments(&arn, principals))
        };
        refuse_attachments(s, unlisted).await?;
        let inheritance = Inheritance::save(s, attached_by_others(s, &arn, props)).await?;
        let deleted = detach_and_delete(s, &arn).await;
        if deleted.as_ref().is_err_and(|failure| !failure.may_have_landed()) {
            inheritance.give_to_policy(s, &arn).await?;
        }
        deleted
    }

    async fn unmanaged(s: &AwsSession<'_, Client>, id: &str) -> Result<Vec<String>> {
        let (own, mut found) = (Principal::listed(&s.subject.inputs), Vec::new());
        for attachment in attachments(id, users(s, id, PolicyUsageType::PermissionsPolicy).await?) {
            if !own.iter().any(|own| own.is(&attachment.principal)) && attachment.sharers(s).await?.is_empty()
            {
                found.push(format!("attachment to the {}", attachment.principal));
            }
        }
        Ok(found)
    }

    async fn read(s: &AwsSession<'_, Client>, seen: &Existing<Live>) -> Result<Json> {
        let (live, own) = (&seen.state, Principal::listed(&s.subject.inputs));
        let mut principals =
            users(s, live.arn().unwrap_or_default(), PolicyUsageType::PermissionsPolicy).await?;
        principals.retain(|principal| own.iter().any(|own| own.is(principal)));
        let mut properties = in_template_form(&principals);
        properties["ManagedPolicyName"] = json!(live.policy_name);
        properties["Path"] = json!(live.path().filter(|path| *path != ROOT_PATH));
        properties["Description"] = json!(live.description().filter(|text| !text.is_empty()));
        properties["PolicyDocument"] = json!(document(s, live).await?);
        Ok(properties)
    }
}

fn arn_of(s: &AwsSession<'_, Client>, props: &ManagedPolicyProps, name: &str) -> String {
    let path = props.path.as_deref().unwrap_or(ROOT_PATH);
    format!("arn:{}:iam::{}:policy{path}{name}", s.place.partition, s.place.account)
}

fn observed(policy: &Live) -> Observed {
    let arn = policy.arn().unwrap_or_default();
    let attributes = json!({
        "AttachmentCount": policy.attachment_count.unwrap_or_default(),
        "CreateDate": policy.create_date().map(ToString::to_string),
        "DefaultVersionId": policy.default_version_id,
        "IsAttachable": policy.is_attachable,
        "PermissionsBoundaryUsageCount": policy.permissions_boundary_usage_count.unwrap_or_default(),
        "PolicyArn": arn,
        "PolicyId": policy.policy_id,
        "UpdateDate": policy.update_date().map(ToString::to_string),
    });
    Observed { attributes: attributes.into(), ..Observed::new(arn) }
}

async fn get(s: &AwsSession<'_, Client>, arn: &str) -> Result<Option<Live>> {
    let answer = s.read(|| s.client.get_policy().policy_arn(arn).send()).unless(MISSING).await?;
    Ok(answer.and_then(|answer| answer.policy))
}

/// The version that is in force.
async fn document(s: &AwsSession<'_, Client>, policy: &Live) -> Result<Option<Document>> {
    let request = (s.client.get_policy_version().set_policy_arn(policy.arn.clone()))
        .set_version_id(policy.default_version_id.clone());
    let answer = s.read(|| request.clone().send()).unless(MISSING).await?;
    Ok(answer.and_then(|answer| answer.policy_version?.document().map(decoded)))
}

fn attachments(arn: &str, principals: Vec<Principal>) -> Vec<PolicyAttachment> {
    principals.into_iter().map(|principal| PolicyAttachment { principal, arn: arn.to_owned() }).collect()
}

async fn attached_by_others(
    s: &AwsSession<'_, Client>,
    arn: &str,
    own: &ManagedPolicyProps,
) -> Result<Inheritance> {
    let (own, foreign, mut found) =
        (own.principals(), ForeignAttachments::recorded(s)?, Inheritance::default());
    for attachment in attachments(arn, users(s, arn, PolicyUsageType::PermissionsPolicy).await?) {
        if !own.iter().any(|own| own.is(&attachment.principal))
            || foreign.is_asked_by_others(s, &attachment).await?
        {
            found.principals.push(attachment.principal);
        }
    }
    Ok(found)
}

async fn detach_and_delete(s: &AwsSession<'_, Client>, arn: &str) -> Result<()> {
    let mut rereads = s.rereads();
    loop {
        for principal in users(s, arn, PolicyUsageType::PermissionsPolicy).await? {
            principal.detach(s, arn).await?;
        }
        prune(s, arn, 0).await?;
        let request = s.write(|| s.client.delete_policy().policy_arn(arn).send()).retry_conflicts();
        match request.unless(MISSING).await {
            Err(failure) if failure.is(DELETE_CONFLICT) && rereads.again().await? => {}
            answer => return answer.map(drop),
        }
    }
}

/// Returns the policy as it is after the change.
async fn set_attachments(
    s: &AwsSession<'_, Client>,
    arn: &str,
    change: &PropsChange<'_, ManagedPolicyProps>,
    mut foreign: ForeignAttachments,
) -> Result<Observed> {
    Inheritance::of_predecessors(s)?.give_to_policy(s, arn).await?;
    for attachment in attachments(arn, change.dropped(ManagedPolicyProps::principals)) {
        foreign.release(s, &attachment).await?;
    }
    for principal in change.to.principals() {
        if change.repair || change.earlier.iter().any(|earlier| !earlier.principals().contains(&principal)) {
            principal.attach(s, arn).await?;
        }
    }
    let mut poll = s.poll(LAG, "the policy to appear");
    loop {
        match get(s, arn).await? {
            Some(policy) => return Ok(foreign.noted_in(observed(&policy))),
            None => poll.pause().await?,
        }
    }
}

/// Deletes the oldest versions until only `spare` are left beside the one in force.
async fn prune(s: &AwsSession<'_, Client>, arn: &str, spare: usize) -> Result<()> {
    let answer = s.read(|| s.client.list_policy_versions().policy_arn(arn).send()).unless(MISSING).await?;
    let versions = answer.and_then(|answer| answer.versions).unwrap_or_default();
    let mut ids: Vec<_> =
        versions.into_iter().filter(|v| !v.is_default_version).filter_map(|v| v.version_id).collect();
    // `v10` comes after `v9`.
    ids.sort_by_key(|id| (id.len(), id.clone()));
    for id in ids.iter().rev().skip(spare) {
        let request = s.write(|| s.client.delete_policy_version().policy_arn(arn).version_id(id).send());
        request.retry_conflicts().unless(MISSING).await?;
    }
    Ok(())
}

/// The principals that use the policy in that way.
async fn users(s: &AwsSession<'_, Client>, arn: &str, usage: PolicyUsageType) -> Result<Vec<Principal>> {
    let listing = s.client.list_entities_for_policy().policy_arn(arn).policy_usage_filter(usage);
    let pages = s.read(|| listing.clone().into_paginator().send().try_collect()).unless(MISSING).await?;
    let mut principals = Vec::new();
    for page in pages.unwrap_or_default() {
        let roles = page.policy_roles().iter().map(|role| (PrincipalKind::Role, role.role_name()));
        let users = page.policy_users().iter().map(|user| (PrincipalKind::User, user.user_name()));
        let groups = page.policy_groups().iter().map(|group| (PrincipalKind::Group, group.group_name()));
        let all = roles.chain(users).chain(groups);
        principals.extend(all.filter_map(|(kind, name)| Some(Principal::new(kind, name?))));
    }
    Ok(principals)
}
