//! The `Provider` for a resource in the companion. For a type that no other route has, it gives the rules too.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Grade;
use belay_core::companion::{CompanionNeed, Declaration, INPUT, IS_FIRST};
use belay_core::provider::{
    Action, Context, Fault, FaultKind, Found, Journaled, NameSeed, Outcome, Problem, Provider, Rules, Scope,
    Subject, TypeTraits,
};
use belay_schema::Schema;

use super::calls::CompanionCall;
use super::need;
use super::stack::{CompanionStack, template_of};
use super::template::{CompanionTemplate, WAIT_CONDITION};
use crate::base::{self, AwsSession, QueryClient, Result, TagProperty};
use crate::cloud_control::{generate_name, name_property};
use crate::cloudformation::CloudFormation;
use crate::staging::Staging;

pub(super) struct Companion {
    facts: TypeTraits,
    schema: &'static Schema,
    /// The provider that the type has outside the companion.
    own: Option<Arc<dyn Provider>>,
    staging: Arc<Staging>,
}

/// The companion's name. A resource stays where it was made even if its stack is renamed.
fn stack_name<'a>(all: impl IntoIterator<Item = &'a Value>) -> Option<String> {
    all.into_iter().find_map(|inputs| Some(inputs.get(INPUT)?.get("Stack")?.expose_text()?.into_owned()))
}

impl Companion {
    pub fn new(schema: &'static Schema, own: Option<Arc<dyn Provider>>, staging: &Arc<Staging>) -> Companion {
        let facts = own.as_ref().map(|own| own.traits().clone()).unwrap_or_else(|| TypeTraits {
            name_property: name_property(schema),
            holds_data: base::holds_data(schema.type_name()),
            ..TypeTraits::new(schema.type_name(), Scope::Region)
        });
        Companion {
            facts: TypeTraits { overlaps: true, is_readable: false, ..facts },
            schema,
            own,
            staging: staging.clone(),
        }
    }

    async fn run(&self, call: &Journaled, cx: &dyn Context, is_settling: bool) -> Outcome {
        match self.attempt(call, cx, is_settling).await {
            Ok(outcome) => outcome,
            // A checkpoint comes before every change.
            Err(failure) if cx.checkpoint().is_null() => Outcome::Refused(failure.into()),
            Err(failure) if failure.may_have_landed() => Outcome::Unknown(failure.into()),
            // The next call waits for whatever CloudFormation is still doing, and finds the entry by its mark.
            Err(failure) => Outcome::Partial(None, failure.into()),
        }
    }

    async fn attempt(&self, call: &Journaled, cx: &dyn Context, is_settling: bool) -> Result<Outcome> {
        let (subject, connection) = (&call.subject, &self.staging.connection);
        AwsSession::<QueryClient>::open(connection, subject, cx, false).await?;
        let mut all = vec![&subject.inputs];
        if let Action::Update { to, also, .. } = &call.action {
            all.extend(also.iter().chain([to]));
        }
        let name = stack_name(all).unwrap_or_else(|| subject.marks.stack.clone());
        // CloudFormation runs one operation on a stack at a time.
        let _turn = connection.turns.take(format!("companion {name}")).await;
        let stack = CompanionStack::open(&self.staging, &name, cx).await?;
        let mut running = CompanionCall { stack, schema: self.schema, own: self.own.as_deref(), call, cx };
        match &call.action {
            Action::Create => running.create(is_settling).await,
            Action::Update { to, .. } => running.update(to).await,
            Action::Finish => running.update(&subject.inputs).await,
            Action::Delete => running.delete(is_settling).await,
        }
    }
}

impl Rules for Companion {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        self.schema
    }

    fn companion_need(&self, declaration: &Declaration) -> Option<CompanionNeed> {
        need::of(self.schema.type_name(), self.own.as_deref(), declaration)
    }

    fn with_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        match TagProperty::of(self.schema) {
            Some(property) => property.with_stack_tags(inputs, tags),
            None => inputs,
        }
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        TagProperty::of(self.schema).map(|tags| tags.check(inputs)).unwrap_or_default()
    }

    fn generate_name(&self, seed: NameSeed<'_>, _inputs: &Value) -> String {
        generate_name(self.schema, self.facts.name_property.unwrap_or_default(), seed)
    }

    /// These schemas name no identifier. A name is unique only under the same parents, which are fixed too.
    fn identity(&self, inputs: &Value) -> Option<Value> {
        let name = format!("{}Name", self.schema.type_name().rsplit("::").next()?);
        let fixed = Vec::from_iter(self.schema.create_only().iter().filter_map(|pointer| pointer.first()));
        let parts = fixed.iter().filter_map(|name| inputs.get(name)).cloned();
        (fixed.contains(&&name) && inputs.get(&name).is_some()).then(|| Value::List(parts.collect()))
    }

    fn one_way_update(&self, old: &Value, new: &Value) -> Option<(Grade, String)> {
        base::one_way_update(self.schema.type_name(), old, new)
    }

    fn deletion_protection(&self, inputs: &Value) -> Option<String> {
        base::deletion_protection(inputs)
    }
}

#[async_trait]
impl Provider for Companion {
    /// CloudFormation's own create fails on a name that is taken.
    async fn inspect(&self, subject: &Subject, _: &dyn Context) -> std::result::Result<Option<Found>, Fault> {
        let recorded = |observed| Found {
            ownership: belay_core::provider::Ownership::Ours,
            observed,
            properties: subject.inputs.clone(),
        };
        Ok(subject.observed.clone().map(recorded))
    }

    async fn is_empty(
        &self,
        subject: &Subject,
        cx: &dyn Context,
    ) -> std::result::Result<Option<bool>, Fault> {
        match &self.own {
            Some(own) => own.is_empty(subject, cx).await,
            None => Ok(None),
        }
    }

    async fn check_offered(&self, inputs: &Value) -> std::result::Result<(), Fault> {
        let Some(name) = stack_name([inputs]) else { return Ok(()) };
        let cloudformation = CloudFormation::new(&self.staging.connection, None);
        let mut probe = CompanionTemplate::empty(&name).update().template;
        probe["Resources"]["Probe"] = serde_json::json!({"Type": format!("{WAIT_CONDITION}Handle")});
        let is_first = inputs.get(INPUT).is_some_and(|input| input.get(IS_FIRST).is_some());
        let checked = async {
            // belay's own server refuses a template with the mark.
            cloudformation.read("ValidateTemplate", &[("TemplateBody", &probe.to_string())]).await?;
            match cloudformation.describe(&name).await? {
                Some(described) => match template_of(cloudformation, &described).await? {
                    Some(template) if is_first && template.logical_ids().any(|it| !template.retains(it)) => {
                        let message = format!(
                            "the companion stack `{name}` in CloudFormation belongs to a stack in another state"
                        );
                        Err(Fault::new(FaultKind::NotOurs, message)
                            .with_detail("name that state with `--state`, or give this stack another name")
                            .into())
                    }
                    _ => Ok(()),
                },
                None => Ok(()),
            }
        };
        let Err(failure): Result<()> = checked.await else { return Ok(()) };
        let is_certain = failure.is_unserved() || failure.mentions(&["belay's own server"]);
        match Fault::from(failure) {
            fault if fault.kind == FaultKind::NotOurs => Err(fault),
            fault if is_certain => {
                Err(Fault::permanent(format!("it needs a companion stack in CloudFormation: {fault}"))
                    .with_detail("point AWS_ENDPOINT_URL_CLOUDFORMATION at CloudFormation itself"))
            }
            _ => Ok(()),
        }
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run(call, cx, false).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run(call, cx, true).await
    }
}
