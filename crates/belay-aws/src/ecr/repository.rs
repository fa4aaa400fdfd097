//! `AWS::ECR::Repository`, as far as `cdk bootstrap` needs it where there is no Cloud Control.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Scope, TypeTraits};
use belay_template::dns_suffix;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::base::{
    Api, AwsSession, AwsType, Document, Existing, Handler, OwnershipProof, PropsChange, QueryClient, Result,
    TagDiff, Tags,
};

const MISSING: &[&str] = &["RepositoryNotFoundException"];
const NO_POLICY: &[&str] = &["LifecyclePolicyNotFoundException", "RepositoryPolicyNotFoundException"];
const MUTABILITY: &str = "ImageTagMutability";
const MUTABLE: &str = "MUTABLE";

pub struct Repository;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RepositoryProps {
    repository_name: String,
    image_tag_mutability: Option<String>,
    #[serde(default)]
    empty_on_delete: bool,
    #[serde(default)]
    lifecycle_policy: RepositoryLifecycle,
    repository_policy_text: Option<Document>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RepositoryLifecycle {
    lifecycle_policy_text: Option<Document>,
}

/// One of a repository's two policies: its field in requests and answers, and its actions.
struct RepositoryPolicyKind {
    field: &'static str,
    get: &'static str,
    put: &'static str,
    delete: &'static str,
    of: fn(&RepositoryProps) -> &Option<Document>,
}

const LIFECYCLE: RepositoryPolicyKind = RepositoryPolicyKind {
    field: "lifecyclePolicyText",
    get: "GetLifecyclePolicy",
    put: "PutLifecyclePolicy",
    delete: "DeleteLifecyclePolicy",
    of: |props| &props.lifecycle_policy.lifecycle_policy_text,
};
const ACCESS: RepositoryPolicyKind = RepositoryPolicyKind {
    field: "policyText",
    get: "GetRepositoryPolicy",
    put: "SetRepositoryPolicy",
    delete: "DeleteRepositoryPolicy",
    of: |props| &props.repository_policy_text,
};

impl AwsType for Repository {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[
        "EmptyOnDelete",
        MUTABILITY,
        "LifecyclePolicy.LifecyclePolicyText",
        "RepositoryName",
        "RepositoryPolicyText",
        "Tags",
    ];

    fn traits() -> TypeTraits {
        TypeTraits {
            name_property: Some("RepositoryName"),

            defaults: vec![(MUTABILITY, MUTABLE.into())],
            ..TypeTraits::new("AWS::ECR::Repository", Scope::Region)
        }
    }

    /// A name is lower case, with no two hyphens in a row.
    fn generate_name(seed: NameSeed<'_>, _: &Value) -> String {
        let name = seed.standard(256).to_lowercase();
        Vec::from_iter(name.split('-').filter(|part| !part.is_empty())).join("-")
    }
}

#[async_trait]
impl Handler for Repository {
    type Props = RepositoryProps;
    type State = Json;

    const PROOF: OwnershipProof = OwnershipProof::ExclusiveCreate;
    const TAKEN: &[&str] = &["RepositoryAlreadyExistsException"];

    async fn find(
        s: &AwsSession<'_, QueryClient>,
        props: &RepositoryProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<Json>>> {
        let name = id.unwrap_or(&props.repository_name);
        let Some(mut page) =
            read(s, "DescribeRepositories", json!({"repositoryNames": [name]}), MISSING).await?
        else {
            return Ok(None);
        };
        let Some(live) = page.pointer_mut("/repositories/0").map(Json::take) else { return Ok(None) };
        let listed = read(s, "ListTagsForResource", json!({"resourceArn": arn(s, name)}), MISSING).await?;
        let pair = |tag: &Json| Some((tag["Key"].as_str()?.to_owned(), tag["Value"].as_str()?.to_owned()));
        let tags =
            listed.map(|listed| listed["tags"].as_array().into_iter().flatten().filter_map(pair).collect());
        Ok(tags.map(|tags| Existing::new(observed(s, name), tags, live)))
    }

    async fn resolve(
        s: &AwsSession<'_, QueryClient>,
        _: &RepositoryProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        Ok(Some(given_id.strip_prefix(&arn(s, "")).unwrap_or(given_id).to_owned()))
    }

    async fn create(
        s: &AwsSession<'_, QueryClient>,
        props: &RepositoryProps,
        tags: &Tags,
    ) -> Result<Observed> {
        let name = &props.repository_name;
        let input =
            json!({"repositoryName": name, "imageTagMutability": mutability(props), "tags": pairs(tags)});
        write(s, "CreateRepository", input, &[]).await.map(|()| observed(s, name))
    }

    async fn complete(
        s: &AwsSession<'_, QueryClient>,
        props: &RepositoryProps,
        made: Observed,
    ) -> Result<Observed> {
        set_policies(s, &props.repository_name, &PropsChange::fresh(props)).await.map(|()| made)
    }

    async fn converge(
        s: &AwsSession<'_, QueryClient>,
        seen: &Existing<Json>,
        change: &PropsChange<'_, RepositoryProps>,
    ) -> Result<Observed> {
        let name = seen.observed.physical_id.to_string();
        if change.changed(mutability) {
            let input = json!({"repositoryName": name, "imageTagMutability": mutability(change.to)});
            write(s, "PutImageTagMutability", input, &[]).await?;
        }
        set_policies(s, &name, change).await.map(|()| seen.observed.clone())
    }

    async fn retag(s: &AwsSession<'_, QueryClient>, resource: &Observed, diff: &TagDiff) -> Result<()> {
        let arn = arn(s, &resource.physical_id.to_string());
        if !diff.remove.is_empty() {
            write(s, "UntagResource", json!({"resourceArn": arn, "tagKeys": diff.remove}), &[]).await?;
        }
        if !diff.set.is_empty() {
            write(s, "TagResource", json!({"resourceArn": arn, "tags": pairs(&diff.set)}), &[]).await?;
        }
        Ok(())
    }

    /// Without `EmptyOnDelete`, a repository that holds images stays.
    async fn delete(
        s: &AwsSession<'_, QueryClient>,
        props: &RepositoryProps,
        seen: &Existing<Json>,
    ) -> Result<()> {
        let input =
            json!({"repositoryName": seen.observed.physical_id.to_string(), "force": props.empty_on_delete});
        write(s, "DeleteRepository", input, MISSING).await
    }

    async fn is_empty(s: &AwsSession<'_, QueryClient>, name: &str) -> Result<Option<bool>> {
        let page = read(s, "ListImages", json!({"repositoryName": name}), MISSING).await?;
        Ok(Some(page.is_none_or(|page| {
            page["imageIds"].as_array().is_some_and(Vec::is_empty) && page["nextToken"].is_null()
        })))
    }

    async fn read(s: &AwsSession<'_, QueryClient>, seen: &Existing<Json>) -> Result<Json> {
        let name = seen.observed.physical_id.to_string();
        let text = async |policy: RepositoryPolicyKind| {
            let answer = read(s, policy.get, json!({"repositoryName": name}), NO_POLICY).await;
            answer.map(|answer| Some(answer?[policy.field].as_str()?.to_owned()))
        };
        let (lifecycle, access) = (text(LIFECYCLE).await?, text(ACCESS).await?);
        Ok(json!({
            "RepositoryName": name,
            MUTABILITY: seen.state["imageTagMutability"].as_str().filter(|it| *it != MUTABLE),
            "LifecyclePolicy": lifecycle.map(|text| json!({"LifecyclePolicyText": text})),
            "RepositoryPolicyText": access.as_deref().map(Document::parse),
        }))
    }
}

async fn set_policies(
    s: &AwsSession<'_, QueryClient>,
    name: &str,
    change: &PropsChange<'_, RepositoryProps>,
) -> Result<()> {
    for policy in [LIFECYCLE, ACCESS] {
        match (policy.of)(change.to) {
            _ if !change.changed(policy.of) => {}
            Some(document) => {
                write(s, policy.put, json!({"repositoryName": name, policy.field: document.text()}), &[])
                    .await?
            }
            None => write(s, policy.delete, json!({"repositoryName": name}), NO_POLICY).await?,
        }
    }
    Ok(())
}

async fn read(
    s: &AwsSession<'_, QueryClient>,
    action: &str,
    input: Json,
    unless: &[&str],
) -> Result<Option<Json>> {
    s.read(|| s.client.send_json(Api::ECR, action, &input)).unless(unless).await
}

async fn write(s: &AwsSession<'_, QueryClient>, action: &str, input: Json, unless: &[&str]) -> Result<()> {
    s.write(|| s.client.send_json(Api::ECR, action, &input)).unless(unless).await.map(drop)
}

fn mutability(props: &RepositoryProps) -> &str {
    props.image_tag_mutability.as_deref().unwrap_or(MUTABLE)
}

fn pairs(tags: &Tags) -> Json {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

fn arn(s: &AwsSession<'_, QueryClient>, name: &str) -> String {
    s.arn("ecr", &format!("repository/{name}"))
}

fn observed(s: &AwsSession<'_, QueryClient>, name: &str) -> Observed {
    let (account, region, suffix) = (&s.place.account, &s.place.region, dns_suffix(&s.place.partition));
    let uri = format!("{account}.dkr.ecr.{region}.{suffix}/{name}");
    Observed::new(name).with("Arn", arn(s, name)).with("RepositoryUri", uri)
}
