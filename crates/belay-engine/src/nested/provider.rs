//! The nested stack as a resource type.

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Change;
use belay_core::provider::{Context, Fault, Found, Journaled, Outcome, Preview, Proposal, Provider, Subject};

use super::calls::carry_out;
use super::children::Children;
use super::planning::{capture, contents, preview};
use super::rules::NestedStack;
use crate::context::Error;

impl NestedStack {
    fn children(&self) -> Result<&Children, Fault> {
        self.children.as_ref().ok_or_else(|| Fault::permanent("a nested stack needs a parent"))
    }
}

#[async_trait]
impl Provider for NestedStack {
    async fn inspect(&self, _subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        Err(Fault::permanent("a nested stack is read resource by resource"))
    }

    async fn capture(&self, inputs: &Value) -> Result<Value, Fault> {
        capture(self.children()?, inputs).await
    }

    async fn preview(&self, proposal: Proposal<'_>, _cx: &dyn Context) -> Result<Preview, Fault> {
        preview(self.children()?, proposal).await.map_err(Error::into_fault)
    }

    fn contents(&self, physical_id: &Value, is_certain: bool) -> Result<Vec<Change>, Fault> {
        contents(self.children()?, physical_id, is_certain).map_err(Error::into_fault)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.children() {
            Ok(children) => carry_out(children, call, cx, false).await,
            Err(fault) => Outcome::Refused(fault),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.children() {
            Ok(children) => carry_out(children, call, cx, true).await,
            Err(fault) => Outcome::Unknown(fault),
        }
    }
}
