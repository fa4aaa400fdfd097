//! `AWS::CloudFormation::Macro`: a name for a function, which the stacks of this store can use as a transform.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Action, Context, Fault, FaultKind, Found, Journaled, Observed, Outcome, Provider, Rules, Scope,
    SharerQuery, Subject, TypeTraits,
};
use belay_schema::Schema;

use super::record;

const TYPE: &str = "AWS::CloudFormation::Macro";

pub(super) struct MacroDefinition(TypeTraits);

impl MacroDefinition {
    pub fn new() -> MacroDefinition {
        MacroDefinition(record::traits(TYPE, Scope::Region))
    }
}

async fn define(subject: &Subject, cx: &dyn Context) -> Result<Observed, Fault> {
    let name = subject.inputs.get("Name").and_then(Value::expose_text).unwrap_or_default().into_owned();
    let place =
        subject.place.clone().ok_or_else(|| Fault::permanent("a macro needs an account and a region"))?;
    let observed =
        Observed { memo: place.to_string().into(), ..Observed::new(name.as_str()) }.with("Id", name.as_str());
    let others = cx
        .sharers(SharerQuery {
            types: &[TYPE],
            mention: name.clone(),
            place,
            except: subject.marks.object.clone(),
        })
        .await?;
    let is_same =
        |id: &Value, memo: &Value| id.same_as(&observed.physical_id) && memo.same_as(&observed.memo);
    match others
        .iter()
        .find(|it| it.is_in_use && it.stack != subject.marks.stack && is_same(&it.physical_id, &it.memo))
    {
        Some(other) => Err(Fault::new(
            FaultKind::NotOurs,
            format!("the stack `{}` has a macro `{name}` already", other.stack),
        )),
        None => Ok(observed),
    }
}

impl Rules for MacroDefinition {
    fn traits(&self) -> &TypeTraits {
        &self.0
    }

    fn schema(&self) -> &Schema {
        belay_schema::get(TYPE).expect("the type has an embedded schema")
    }

    fn foresee(&self, inputs: &Value, _before: Option<&Observed>, _attribute: Option<&str>) -> Value {
        inputs.get("Name").cloned().unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for MacroDefinition {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        Ok(record::as_recorded(subject))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match call.action {
            Action::Delete => Outcome::Gone,
            _ => define(&call.subject, cx).await.map_or_else(Outcome::Refused, Outcome::Applied),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.perform(call, cx).await
    }
}
