//! `AWS::Lambda::Permission`: one statement in a function's policy.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_lambda::Client;
use belay_core::provider::{NameSeed, Observed, OwnershipTags, Scope, TypeTraits};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::function::MISSING;
use crate::base::{
    AwsFailure, AwsSession, AwsType, Existing, Handler, OwnershipProof, PropsChange, Result, Tags,
};

pub struct Permission;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PermissionProps {
    function_name: String,
    action: String,
    principal: String,
    source_arn: Option<String>,
    source_account: Option<String>,
    #[serde(rename = "PrincipalOrgID")]
    principal_org_id: Option<String>,
    event_source_token: Option<String>,
    function_url_auth_type: Option<String>,
    invoked_via_function_url: Option<bool>,
}

impl AwsType for Permission {
    type Client = Client;

    const HONOURED: &[&str] = &[
        "Action",
        "EventSourceToken",
        "FunctionName",
        "FunctionUrlAuthType",
        "InvokedViaFunctionUrl",
        "Principal",
        "PrincipalOrgID",
        "SourceAccount",
        "SourceArn",
    ];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new("AWS::Lambda::Permission", Scope::Region) }
    }
}

#[async_trait]
impl Handler for Permission {
    type Props = PermissionProps;
    /// What the statement grants.
    type State = PermissionProps;

    const PROOF: OwnershipProof = OwnershipProof::DerivedName;
    const TAKEN: &[&str] = &["ResourceConflictException"];

    async fn find(
        s: &AwsSession<'_, Client>,
        props: &PermissionProps,
        id: Option<&str>,
    ) -> Result<Option<Existing<PermissionProps>>> {
        // Lambda gives the same error for a function that is gone and for one with no policy.
        let request = s.read(|| s.client.get_policy().function_name(&props.function_name).send());
        let Some(policy) = request.unless(MISSING).await?.and_then(|answer| answer.policy) else {
            return Ok(None);
        };
        let policy: Json = serde_json::from_str(&policy)
            .map_err(|error| AwsFailure::permanent(format!("cannot read the function's policy: {error}")))?;
        let id = id.map_or_else(|| statement_id(s), str::to_owned);
        let statement = policy["Statement"].as_array().into_iter().flatten().find(|item| item["Sid"] == id);
        Ok(statement.map(|statement| Existing::new(observed(&id), Tags::new(), granted(statement, props))))
    }

    async fn resolve(
        _: &AwsSession<'_, Client>,
        _: &PermissionProps,
        given_id: &str,
    ) -> Result<Option<String>> {
        // CloudFormation writes it as `function|statement`.
        Ok(given_id.rsplit('|').next().map(str::to_owned))
    }

    async fn create(s: &AwsSession<'_, Client>, props: &PermissionProps, _: &Tags) -> Result<Observed> {
        let id = statement_id(s);
        let request = (s.client.add_permission().function_name(&props.function_name).statement_id(&id))
            .action(&props.action)
            .principal(&props.principal)
            .set_source_arn(props.source_arn.clone())
            .set_source_account(props.source_account.clone())
            .set_principal_org_id(props.principal_org_id.clone())
            .set_event_source_token(props.event_source_token.clone())
            .set_function_url_auth_type(props.function_url_auth_type.as_deref().map(Into::into))
            .set_invoked_via_function_url(props.invoked_via_function_url);
        // One code stands for a statement that is there already, and for a function that is busy.
        let busy = |failure: &AwsFailure| failure.is(Self::TAKEN) && !failure.mentions(&["already exists"]);
        let add = || {
            let request = s.write(|| request.clone().send());
            request.retry_while(busy, Duration::from_secs(300), "another change of the function to end")
        };
        let _turn = turn(s, props).await;
        add().await?;
        s.report(observed(&id));
        // Someone else's change of the policy may have dropped it. If it is only not shown yet, adding it fails.
        let mut rereads = s.rereads();
        while Self::find(s, props, Some(&id)).await?.is_none() {
            if !rereads.again().await? {
                add().unless(Self::TAKEN).await?;
                break;
            }
        }
        Ok(observed(&id))
    }

    /// Every change replaces, so there is work only if someone has rewritten the statement.
    async fn converge(
        s: &AwsSession<'_, Client>,
        seen: &Existing<PermissionProps>,
        change: &PropsChange<'_, PermissionProps>,
    ) -> Result<Observed> {
        if seen.state == *change.to {
            return Ok(seen.observed.clone());
        }
        Self::delete(s, &seen.state, seen).await?;
        Self::create(s, change.to, &Tags::new()).await
    }

    async fn delete(
        s: &AwsSession<'_, Client>,
        props: &PermissionProps,
        _: &Existing<PermissionProps>,
    ) -> Result<()> {
        let request =
            s.client.remove_permission().function_name(&props.function_name).statement_id(statement_id(s));
        let _turn = turn(s, props).await;
        s.write(|| request.clone().send()).retry_conflicts().unless(MISSING).await.map(drop)
    }

    async fn read(_: &AwsSession<'_, Client>, seen: &Existing<PermissionProps>) -> Result<Json> {
        Ok(json!(seen.state))
    }
}

/// Lambda can drop one of two changes to a function's policy that come at the same time.
async fn turn(s: &AwsSession<'_, Client>, props: &PermissionProps) -> impl Send + use<> {
    let name = props.function_name.rsplit("function:").next().and_then(|name| name.split(':').next());
    s.connection.turns.take(format!("policy of the function {}", name.unwrap_or_default())).await
}

/// An id on record stays, even if the resource has been renamed since.
fn statement_id(s: &AwsSession<'_, Client>) -> String {
    let recorded = s.subject.observed.as_ref().and_then(|observed| observed.physical_id.expose_text());
    let OwnershipTags { stack, logical_id, object, .. } = &s.subject.marks;
    recorded.map_or_else(|| NameSeed { stack, logical_id, object }.standard(100), String::from)
}

fn observed(id: &str) -> Observed {
    Observed::new(id).with("Id", id)
}

/// The properties that give `statement`, spelt as in `given` where Lambda rewrites them.
fn granted(statement: &Json, given: &PermissionProps) -> PermissionProps {
    let text = |json: &Json| json.as_str().map(str::to_owned);
    let condition = |key: &str| {
        let tests = statement["Condition"].as_object()?.values().filter_map(Json::as_object).flatten();
        tests.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).and_then(|(_, value)| text(value))
    };
    let principal = &statement["Principal"];
    let principal = [principal, &principal["Service"], &principal["AWS"]].into_iter().find_map(text);
    let is_given_account = |arn: &String| arn.ends_with(&format!("::{}:root", given.principal));
    PermissionProps {
        function_name: given.function_name.clone(),
        action: text(&statement["Action"]).unwrap_or_default(),
        principal: match principal {
            Some(arn) if is_given_account(&arn) => given.principal.clone(),
            principal => principal.unwrap_or_default(),
        },
        source_arn: condition("aws:SourceArn"),
        source_account: condition("aws:SourceAccount"),
        principal_org_id: condition("aws:PrincipalOrgID"),
        event_source_token: condition("lambda:EventSourceToken"),
        function_url_auth_type: condition("lambda:FunctionUrlAuthType"),
        invoked_via_function_url: condition("lambda:InvokedViaFunctionUrl").map(|flag| flag == "true"),
    }
}
