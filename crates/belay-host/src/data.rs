//! `Belay::Data::Value`: a value that lives only in the stack's records.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Provider, Rules, Scope, Subject,
    TypeTraits,
};
use belay_schema::Schema;

use crate::properties::{embedded_schema, import_id};

pub struct DataValue {
    facts: TypeTraits,
    schema: Schema,
}

impl DataValue {
    pub fn new() -> DataValue {
        DataValue {
            facts: TypeTraits::new("Belay::Data::Value", Scope::Record),
            schema: embedded_schema(include_str!("../schemas/value.json")),
        }
    }

    fn observed(&self, subject: &Subject, inputs: &Value) -> Observed {
        let reference = self.foresee(inputs, None, None);
        Observed { reference: reference.clone(), ..Observed::new(subject.marks.object.as_str()) }
            .with("Value", reference)
    }
}

impl Rules for DataValue {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn attributes(&self) -> Vec<&str> {
        vec!["Value"]
    }

    fn foresee(&self, inputs: &Value, _before: Option<&Observed>, attribute: Option<&str>) -> Value {
        match attribute {
            None | Some("Value") => inputs.get("Value").cloned().unwrap_or(Value::Unknown),
            Some(_) => Value::Unknown,
        }
    }
}

#[async_trait]
impl Provider for DataValue {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        if import_id(subject).is_some() {
            return Err(Fault::permanent(
                "a value cannot be imported, since it exists only in belay's records",
            ));
        }
        let properties = subject.inputs.clone();
        Ok(subject.observed.clone().map(|observed| Found {
            ownership: Ownership::Ours,
            observed,
            properties,
        }))
    }

    async fn perform(&self, call: &Journaled, _cx: &dyn Context) -> Outcome {
        match &call.action {
            Action::Create | Action::Finish => {
                Outcome::Applied(self.observed(&call.subject, &call.subject.inputs))
            }
            Action::Update { to, .. } => Outcome::Applied(self.observed(&call.subject, to)),
            Action::Delete => Outcome::Gone,
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}
