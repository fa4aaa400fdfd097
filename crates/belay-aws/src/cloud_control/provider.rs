//! The `Provider` for a type that Cloud Control provisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Grade;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, NameSeed, Observed, Outcome, Problem, Provider, Rules, Subject,
    TypeTraits,
};
use belay_schema::Schema;

use super::patch::PatchInputs;
use super::reader::ResourceReader;
use super::requests::RequestRunner;
use super::resource_type::CloudControlType;
use super::{create, delete, inspect, names, snapshot, update};
use crate::base::{self, AwsSession, Connection};
use crate::iam;

pub struct CloudControl {
    connection: Arc<Connection>,
    resource_type: CloudControlType,
}

impl CloudControl {
    pub fn new(connection: &Arc<Connection>, schema: &'static Schema) -> CloudControl {
        CloudControl { connection: connection.clone(), resource_type: CloudControlType::new(schema) }
    }

    /// Performs the call from its last checkpoint. `Err` if the outcome is unknown.
    async fn run_from_checkpoint(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, Fault> {
        let subject = &call.subject;
        let s = match AwsSession::open(&self.connection, subject, cx, false).await {
            Err(fault) if cx.checkpoint().is_null() => return Ok(Outcome::Refused(fault)),
            session => session?,
        };
        let mut requests =
            RequestRunner::resume(ResourceReader { s: &s, resource_type: &self.resource_type }, &call.token)?;
        Ok(match &call.action {
            Action::Create => create::create(&mut requests).await?,
            Action::Update { to, also, repair } => {
                let earlier = std::iter::once(&subject.inputs).chain(also).collect();
                let marks = (!call.approval.unmarking).then_some(&subject.marks);
                update::update(&mut requests, &PatchInputs { to, earlier, repair: *repair, marks }).await?
            }
            Action::Delete => {
                let snapshot = async {
                    if !call.approval.snapshot_first {
                        return Ok(());
                    }
                    let s = AwsSession::open(&self.connection, subject, cx, false).await?;
                    snapshot::take(&s, self.resource_type.type_name(), &call.token).await
                };
                delete::delete(&mut requests, snapshot).await?
            }
            Action::Finish => {
                let message = format!("{} never leaves an update unfinished", self.resource_type.type_name());
                Outcome::Refused(Fault::permanent(message))
            }
        })
    }
}

impl Rules for CloudControl {
    fn traits(&self) -> &TypeTraits {
        &self.resource_type.facts
    }

    fn schema(&self) -> &Schema {
        self.resource_type.schema
    }

    fn with_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        match self.resource_type.tags {
            Some(property) => property.with_stack_tags(inputs, tags),
            None => inputs,
        }
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        self.resource_type.tags.map(|tags| tags.check(inputs)).unwrap_or_default()
    }

    fn generate_name(&self, seed: NameSeed<'_>, _inputs: &Value) -> String {
        names::generate(
            self.resource_type.schema,
            self.resource_type.facts.name_property.unwrap_or_default(),
            seed,
        )
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        self.resource_type.identity(inputs)
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        self.resource_type.replacing(old, new)
    }

    fn one_way_update(&self, old: &Value, new: &Value) -> Option<(Grade, String)> {
        base::one_way_update(self.resource_type.type_name(), old, new)
    }

    fn deletion_protection(&self, inputs: &Value) -> Option<String> {
        base::deletion_protection(inputs)
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        before
            .and_then(|before| self.resource_type.foresee(inputs, before, attribute))
            .unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for CloudControl {
    async fn inspect(&self, subject: &Subject, cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let s = AwsSession::open(&self.connection, subject, cx, false).await?;
        Ok(inspect::inspect(ResourceReader { s: &s, resource_type: &self.resource_type }).await?)
    }

    async fn unmanaged(&self, subject: &Subject, cx: &dyn Context) -> Result<Vec<String>, Fault> {
        Ok(iam::unmanaged_policies(&self.connection, self.resource_type.type_name(), subject, cx).await?)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run_from_checkpoint(call, cx).await.unwrap_or_else(Outcome::Unknown)
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        // A checkpoint comes before every request that changes the resource.
        if cx.checkpoint().is_null() && call.action == Action::Create {
            return Outcome::Refused(Fault::interrupted("it was interrupted before anything was sent"));
        }
        self.perform(call, cx).await
    }
}
