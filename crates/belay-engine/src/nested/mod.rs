//! `AWS::CloudFormation::Stack`: a resource that is a stack of its own, in its parent's transaction.
//!
//! The parent's step deploys the child with [`OperationPolicy::hold`], so it stops short of its commit. The
//! parent's own commit, or its turning back, is the one verdict, which each child is then told. All
//! that a child has done is in its own journal, so every call here can simply be made again.

mod calls;
mod planning;
mod rules;

use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::model::{DesiredState, OperationPolicy, STACK_TYPE, Stack, parse_stack_id};
use belay_core::provider::{
    Catalog, Catalogs, Context, Fault, Found, Journaled, Outcome, Preview, Proposal, Provider, Subject,
};
use belay_store::StackRecord;

use crate::control::RunControl;
use crate::engine::Engine;
use crate::error::{Error, Result};
use rules::Nested;

/// The plan or operation that nested stacks are part of.
pub(crate) struct ParentContext {
    pub engine: Engine,
    pub parent: Stack,
    pub policy: OperationPolicy,
    /// The parent's, without its template.
    pub desired: DesiredState,
    pub control: RunControl,
}

/// `catalog`, and nested stacks too. Without a family they can be checked, but not deployed.
pub(crate) fn with_nesting(catalog: Arc<dyn Catalog>, family: Option<ParentContext>) -> Arc<dyn Catalog> {
    let sets =
        family.as_ref().map(|family| (family.engine.clone(), family.policy.clone(), family.control.clone()));
    let own: Vec<Arc<dyn Provider>> =
        vec![Arc::new(Nested::new(family)), Arc::new(crate::sets::SetResource::new(sets))];
    Arc::new(Catalogs(vec![Arc::new(own), catalog]))
}

impl Engine {
    /// This engine, able to plan and deploy the stacks that are nested in `parent`.
    pub(crate) fn as_parent(
        &self,
        parent: &Stack,
        policy: &OperationPolicy,
        desired: &DesiredState,
        control: &RunControl,
    ) -> Engine {
        let DesiredState { folder, uploads, options, .. } = desired;
        let desired = DesiredState {
            folder: folder.clone(),
            uploads: uploads.clone(),
            options: options.clone(),
            ..DesiredState::default()
        };
        let parent =
            Stack { parent: policy.parent.clone().or_else(|| parent.parent.clone()), ..parent.clone() };
        let family = ParentContext {
            engine: self.clone(),
            parent,
            policy: policy.clone(),
            desired,
            control: control.clone(),
        };
        let mut engine = self.clone();
        engine.catalog = with_nesting(self.catalog.clone(), Some(family));
        engine
    }

    /// The stack that an ARN names, deleted or not.
    pub fn by_id(&self, id: &str) -> Result<Option<StackRecord>> {
        let Some((name, lineage)) = parse_stack_id(id) else { return Ok(None) };
        let lives = self.store(|store, host| store.stacks(Some(name), host))?;
        Ok(lives.into_iter().find(|record| record.stack.lineage.as_str() == lineage))
    }

    /// The parent that still has the stack as a resource, and alone may change it.
    pub fn managing_parent(&self, stack: &Stack) -> Result<Option<StackRecord>> {
        let Some(parent) = stack.parent.as_ref() else { return Ok(None) };
        let Some(record) = self.by_id(&parent.id)? else { return Ok(None) };
        let (objects, id) = (self.store(|store, _| store.objects(&record.key))?, stack.id(None));
        let has_it = objects.iter().any(|object| {
            object.type_name == STACK_TYPE
                && object.lifecycle != belay_core::model::Lifecycle::Left
                && object.physical_id().is_none_or(|known| known == id)
        });
        Ok(has_it.then_some(record))
    }

    pub(crate) fn require_independent(&self, stack: &Stack) -> Result<()> {
        if stack.pending == Some(belay_core::model::Pending::Verdict) && stack.parent.is_none() {
            let message = format!(
                "the stack `{}` waits for the verdict of its stack set's atomic operation",
                stack.name
            );
            return Err(Error::refused(
                message,
                "wait for that to end; `belay recover` finishes it if it was interrupted",
            ));
        }
        let Some(parent) = self.managing_parent(stack)? else { return Ok(()) };
        let (name, parent) = (&stack.name, &parent.stack.name);
        Err(Error::refused(
            format!("the stack `{name}` is nested in `{parent}`"),
            format!("change it through `{parent}`"),
        ))
    }
}

impl Nested {
    fn family(&self) -> std::result::Result<&ParentContext, Fault> {
        self.family.as_ref().ok_or_else(|| Fault::permanent("a nested stack needs a parent"))
    }
}

#[async_trait]
impl Provider for Nested {
    async fn inspect(
        &self,
        _subject: &Subject,
        _cx: &dyn Context,
    ) -> std::result::Result<Option<Found>, Fault> {
        Err(Fault::permanent("a nested stack is read resource by resource"))
    }

    async fn capture(&self, inputs: &Value) -> std::result::Result<Value, Fault> {
        self.family()?.capture(inputs).await
    }

    async fn preview(
        &self,
        proposal: Proposal<'_>,
        _cx: &dyn Context,
    ) -> std::result::Result<Preview, Fault> {
        self.family()?.preview(proposal).await.map_err(fault_of)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.family() {
            Ok(family) => family.carry_out(call, cx, false).await,
            Err(fault) => Outcome::Refused(fault),
        }
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        match self.family() {
            Ok(family) => family.carry_out(call, cx, true).await,
            Err(fault) => Outcome::Unknown(fault),
        }
    }
}

fn fault_of(error: Error) -> Fault {
    let Error::Template(findings) = &error else {
        return Fault::permanent(error.to_string()).with_detail(error.hint().unwrap_or_default());
    };
    let errors = findings.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let lines: Vec<_> = errors.clone().map(|diagnostic| findings.brief(diagnostic)).collect();
    let hint = errors.take(1).filter_map(|diagnostic| diagnostic.hint.clone());
    let detail: Vec<_> = hint.chain(lines.iter().skip(1).cloned()).collect();
    Fault::permanent(lines.first().cloned().unwrap_or_else(|| error.to_string()))
        .with_detail(detail.join("\n"))
}
