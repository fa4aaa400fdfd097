//! `AWS::AppSync::GraphQLSchema`. An API has one schema, which can be overwritten but not removed.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, OwnershipTags, Problem, Scope, TypeTraits};
use reqwest::Method;
use serde_json::{Value as Json, json};

use crate::base::{
    Api, AwsFailure, AwsSession, AwsType, DirectCalls, QueryClient, Result, Route, UpdateInputs,
};
use crate::staging::document;

const API: &str = "ApiId";
const INLINE: &str = "Definition";
const IN_S3: &str = "DefinitionS3Location";
const READY_WITHIN: Duration = Duration::from_secs(1800);

pub struct GraphQlSchema;

impl AwsType for GraphQlSchema {
    type Client = QueryClient;

    const HONOURED: &[&str] = &[API, INLINE, IN_S3];

    fn traits() -> TypeTraits {
        TypeTraits {
            attachment: true,
            is_readable: false,
            ..TypeTraits::new("AWS::AppSync::GraphQLSchema", Scope::Region)
        }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let is_missing = inputs.get(INLINE).is_none() && inputs.get(IN_S3).is_none();
        Vec::from_iter(is_missing.then(|| Problem::new(&[], format!("it needs `{INLINE}` or `{IN_S3}`"))))
    }

    fn replacing(old: &Value, new: &Value) -> Vec<String> {
        let stays = old.get(API).zip(new.get(API)).is_some_and(|(old, new)| old.same_as(new));
        Vec::from_iter((!stays).then(|| API.to_owned()))
    }
}

#[async_trait]
impl DirectCalls for GraphQlSchema {
    type Kind = GraphQlSchema;

    async fn inspect(s: &AwsSession<'_, QueryClient>) -> Result<Option<Found>> {
        let inputs = &s.subject.inputs;
        let exists = s.subject.observed.is_some() && get(s, "GetGraphqlApi", &[]).await?.is_some();
        Ok(exists.then(|| Found {
            ownership: s.ownership_by_record(),
            observed: observed(s),
            properties: inputs.clone(),
        }))
    }

    async fn create(s: &AwsSession<'_, QueryClient>) -> Result<Observed> {
        if s.cx.checkpoint().is_null() {
            s.found_nothing();
            let api = get(s, "GetGraphqlApi", &[])
                .await?
                .ok_or_else(|| AwsFailure::permanent("its API does not exist"))?;
            // A schema that this stack's own API has is one that an earlier resource left.
            let is_own = api["graphqlApi"]["tags"][OwnershipTags::STACK] == s.subject.marks.stack;
            if !is_own
                && status(s).await?["status"].as_str().is_some_and(|it| matches!(it, "ACTIVE" | "SUCCESS"))
            {
                return Err(
                    Fault::not_ours(&observed(s).physical_id.to_string(), &Ownership::Unmarked).into()
                );
            }
            s.cx.save(Value::Bool(true)).await?;
        }
        put(s, &s.subject.inputs).await
    }

    async fn update(s: &AwsSession<'_, QueryClient>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        match get(s, "GetGraphqlApi", &[]).await? {
            Some(_) => put(s, update.to).await.map(Some),
            None => Ok(None),
        }
    }

    /// As in CloudFormation, the schema stays until its API goes.
    async fn delete(_: &AwsSession<'_, QueryClient>) -> Result<()> {
        Ok(())
    }
}

fn api_id(s: &AwsSession<'_, QueryClient>) -> String {
    s.subject.inputs.get(API).and_then(Value::expose_text).unwrap_or_default().into_owned()
}

fn observed(s: &AwsSession<'_, QueryClient>) -> Observed {
    let id = format!("{}GraphQLSchema", api_id(s));
    Observed::new(id.as_str()).with("Id", id)
}

async fn get(s: &AwsSession<'_, QueryClient>, action: &str, below: &[&str]) -> Result<Option<Json>> {
    let id = api_id(s);
    let route = Route {
        method: Method::GET,
        path: &[&[Api::APPSYNC.version, "apis", &id], below].concat(),
        query: &[],
    };
    s.read(|| s.client.rest_json(Api::APPSYNC, action, &route, None)).unless(&["NotFoundException"]).await
}

async fn status(s: &AwsSession<'_, QueryClient>) -> Result<Json> {
    Ok(get(s, "GetSchemaCreationStatus", &["schemacreation"]).await?.unwrap_or_default())
}

async fn put(s: &AwsSession<'_, QueryClient>, inputs: &Value) -> Result<Observed> {
    s.settle(s.is_unsettled());
    let definition = match (inputs.get(INLINE), inputs.get(IN_S3).and_then(Value::expose_text)) {
        (None, Some(url)) => document::read(s.connection, &url).await?,
        (inline, _) => inline.cloned(),
    };
    let text = definition.as_ref().and_then(Value::expose_text);
    let text = text.ok_or_else(|| AwsFailure::permanent(format!("there is no object at `{IN_S3}`")))?;
    let (id, body) = (api_id(s), json!({"definition": BASE64_STANDARD.encode(text.as_bytes())}));
    let route = Route {
        method: Method::POST,
        path: &[Api::APPSYNC.version, "apis", &id, "schemacreation"],
        query: &[],
    };
    s.write(|| s.client.rest_json(Api::APPSYNC, "StartSchemaCreation", &route, Some(&body)))
        .retry_conflicts()
        .await?;
    let mut poll = s.poll(READY_WITHIN, "the schema");
    loop {
        let answer = status(s).await?;
        match answer["status"].as_str() {
            Some("ACTIVE" | "SUCCESS") => return Ok(observed(s)),
            Some("PROCESSING") => poll.pause().await?,
            _ => {
                let details = answer["details"].as_str().unwrap_or("it gave no reason");
                return Err(AwsFailure::permanent(format!("AppSync refused the schema: {details}")));
            }
        }
    }
}
