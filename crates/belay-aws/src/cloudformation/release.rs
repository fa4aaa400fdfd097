//! Has CloudFormation forget a stack and keep its resources: it retains them all, and then deletes the stack.
//! Nested stacks are retained too, and then go the same way.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::model::{FORMER_STACK_TYPE, LiveStack, Migration, STACK_TYPE};
use belay_core::provider::{
    Action, Catalog, Context, Fault, Found, Journaled, Outcome, Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_schema::Schema;
use futures_util::future::BoxFuture;
use serde_json::{Value as Json, json};

use super::client::{CloudFormation, StackUpdate, parse_template};
use crate::base::{AwsFailure, AwsSession, QueryClient, Result, Xml, parse};
use crate::staging::Staging;

pub(crate) struct FormerStack {
    facts: TypeTraits,
    schema: Schema,
    staging: Arc<Staging>,
}

impl FormerStack {
    pub fn new(staging: &Arc<Staging>) -> FormerStack {
        let schema = Schema::parse(&json!({"typeName": FORMER_STACK_TYPE, "properties": {}}).to_string());
        FormerStack {
            facts: TypeTraits { is_readable: false, ..TypeTraits::new(FORMER_STACK_TYPE, Scope::Region) },
            schema: schema.expect("the schema is a constant, which the tests load"),
            staging: staging.clone(),
        }
    }

    async fn release_family(&self, subject: &Subject, cx: &dyn Context) -> Result<()> {
        AwsSession::<QueryClient>::open(&self.staging.connection, subject, cx, false).await?;
        let root: Migration = parse(&subject.inputs)?;
        let cloudformation = CloudFormation::new(&self.staging.connection, Some(cx));
        let mut open = vec![&root];
        // A stack cannot go while a sibling imports from it, so one that fails is tried again after the others.
        while !open.is_empty() {
            let (mut next, mut failures) = (Vec::new(), Vec::new());
            for &migration in &open {
                match self.release(cloudformation, migration).await {
                    Ok(()) => next.extend(migration.children.values()),
                    Err(failure) => {
                        next.push(migration);
                        failures.push(failure);
                    }
                }
            }
            if failures.len() == open.len() {
                return Err(failures.swap_remove(0));
            }
            open = next;
        }
        Ok(())
    }

    /// Each step starts from what CloudFormation says, so it can be run again after a crash.
    async fn release(&self, cloudformation: CloudFormation<'_>, migration: &Migration) -> Result<()> {
        let id = &migration.stack_id;
        let read = async || match cloudformation.at_rest(id).await? {
            Some(described) => cloudformation.family(&described).await.map(Some),
            None => Ok(None),
        };
        let Some(mut live) = read().await? else { return Ok(()) };
        if !is_part_of(&live, migration) {
            let message = format!(
                "CloudFormation's stack `{}` has other resources than were migrated, so it was left as it is",
                live.name
            );
            return Err(Fault::permanent(message)
                .with_detail("give each `DeletionPolicy: Retain` there, and delete that stack")
                .into());
        }
        if !retains_all(&live)? {
            let change_set = propose(cloudformation, &self.staging, &live).await?;
            cloudformation.execute(&change_set, id, "UPDATE_COMPLETE").await?;
            let Some(updated) = read().await? else { return Ok(()) };
            live = updated;
        }
        if !retains_all(&live)? {
            return Err(AwsFailure::permanent(format!(
                "CloudFormation's stack `{}` did not take `DeletionPolicy: Retain`",
                live.name
            )));
        }
        if live.is_protected {
            let parameters = [("StackName", id.as_str()), ("EnableTerminationProtection", "false")];
            cloudformation
                .write(
                    "UpdateTerminationProtection",
                    parameters.map(|(name, value)| (name.into(), value.into())).into(),
                )
                .await?;
        }
        cloudformation.delete(id).await
    }
}

pub(crate) async fn rehearse_release(staging: &Staging, live: &LiveStack) -> Result<()> {
    if retains_all(live)? {
        return Ok(());
    }
    let cloudformation = CloudFormation::new(&staging.connection, None);
    let proposed = propose(cloudformation, staging, live).await;
    cloudformation
        .discard(&proposed.map_err(|failure| failure.within(&format!("`{}` cannot be migrated", live.name)))?)
        .await
}

/// Whether every resource that the stack has now was taken over.
fn is_part_of(live: &LiveStack, migration: &Migration) -> bool {
    live.resources.iter().all(|(logical_id, id)| migration.resources.get(logical_id) == Some(id))
        && live.children.iter().all(|(logical_id, child)| {
            migration.children.get(logical_id).is_some_and(|it| is_part_of(child, it))
        })
}

fn retains_all(live: &LiveStack) -> Result<bool> {
    for stack in live.family() {
        let template = parse_template(&stack.template)?;
        let is_ready = |logical_id: &String| template["Resources"][logical_id]["DeletionPolicy"] == "Retain";
        if !stack.resources.keys().chain(stack.children.keys()).all(is_ready) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A change set that retains everything. It is refused if it would do anything else.
async fn propose(cloudformation: CloudFormation<'_>, staging: &Staging, live: &LiveStack) -> Result<String> {
    let mut parameters = retaining(staging, live).await?.parameters(staging, &live.id).await?;
    parameters
        .extend((!live.children.is_empty()).then(|| ("IncludeNestedStacks".to_owned(), "true".to_owned())));
    let id = cloudformation.propose(parameters).await?;
    let changes = cloudformation.changes(&id).await?;
    let changed = Vec::from_iter(
        changes.iter().filter(|change| alters(change)).filter_map(|it| it.text_of("LogicalResourceId")),
    );
    if changed.is_empty() {
        return Ok(id);
    }
    cloudformation.discard(&id).await?;
    let message =
        format!("to retain the resources, CloudFormation would also change `{}`", changed.join("`, `"));
    Err(Fault::permanent(message)
        .with_detail("deploy the stack with CloudFormation once more, so that nothing is pending")
        .into())
}

/// A change that follows from a nested stack's outputs is only a possibility, and those stay as they are.
fn alters(change: &Xml) -> bool {
    let is_certain = |detail: &Xml| {
        let attribute = detail.child("Target").and_then(|target| target.text_of("Attribute"));
        detail.text_of("Evaluation") == Some("Static") && matches!(attribute, Some("Properties" | "Tags"))
    };
    change.text_of("Action") != Some("Modify")
        || (change.text_of("ResourceType") != Some(STACK_TYPE)
            && change.list("Details").iter().any(is_certain))
}

fn retaining<'a>(staging: &'a Staging, live: &'a LiveStack) -> BoxFuture<'a, Result<StackUpdate>> {
    Box::pin(async move {
        let (mut template, mut values) = (parse_template(&live.template)?, BTreeMap::new());
        // CloudFormation would read each SSM parameter again, and a newer image id replaces an instance.
        for (name, value) in &live.resolved_parameters {
            let Some(declared) = template.get_mut("Parameters").and_then(|all| all.get_mut(name)) else {
                continue;
            };
            let is_list = declared["Type"].as_str().is_some_and(|name| name.contains("List"));
            *declared = json!({"Type": if is_list { "CommaDelimitedList" } else { "String" }});
            values.insert(name.clone(), value.expose_text().unwrap_or_default().into_owned());
        }
        let resources = template.get_mut("Resources").and_then(Json::as_object_mut).into_iter().flatten();
        for (logical_id, resource) in resources.filter(|(_, resource)| resource["Type"].is_string()) {
            resource["DeletionPolicy"] = json!("Retain");
            let Some((child, properties)) =
                live.children.get(logical_id).zip(resource["Properties"].as_object())
            else {
                continue;
            };
            let (child, mut properties) = (retaining(staging, child).await?, properties.clone());
            properties.insert(
                "TemplateURL".into(),
                json!(staging.put_template(&child.template.to_string()).await?),
            );
            for (name, value) in child.values {
                if let Json::Object(given) = properties.entry("Parameters").or_insert(json!({})) {
                    given.insert(name, json!(value));
                }
            }
            resource["Properties"] = Json::Object(properties);
        }
        Ok(StackUpdate { template, values })
    })
}

/// No template may use the type, so it is on no list.
impl Catalog for FormerStack {
    fn provider(&self, type_name: &str) -> Option<Arc<dyn Provider>> {
        (type_name == FORMER_STACK_TYPE).then(|| Arc::new(FormerStack::new(&self.staging)) as _)
    }

    fn type_names(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Rules for FormerStack {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }
}

#[async_trait]
impl Provider for FormerStack {
    async fn inspect(&self, _: &Subject, _: &dyn Context) -> std::result::Result<Option<Found>, Fault> {
        Err(Fault::permanent("only `belay migrate` makes one"))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        if call.action != Action::Delete {
            return Outcome::Refused(Fault::permanent("only `belay migrate` makes one"));
        }
        self.release_family(&call.subject, cx)
            .await
            .map_or_else(|failure| Outcome::Partial(None, failure.into()), |()| Outcome::Gone)
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}
