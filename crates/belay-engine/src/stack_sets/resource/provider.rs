//! The stack set as a resource type.

use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Change;
use belay_core::model::{OperationPolicy, SET_TYPE};
use belay_core::provider::{
    Action, Call, Context, Fault, Found, Journaled, Observed, Outcome, Ownership, Preview, Problem, Proposal,
    Provider, Rules, Scope, Subject, TypeTraits,
};
use belay_schema::Schema;

use super::call::{StackSetCall, observed};
use super::preview::{contents, preview};
use super::properties::{named, own};
use crate::context::{EngineContext, Error, ParentContext, Progress, Result, RunControl};
use crate::driver::MemberReadings;
use crate::stack_sets::handle::StackSets;

const HONOURED: &str = "StackSetName AdministrationRoleARN AutoDeployment CallAs Capabilities Description ExecutionRoleName \
    ManagedExecution OperationPreferences Parameters PermissionModel StackInstancesGroup Tags TemplateBody TemplateURL";

pub(crate) struct SetResource {
    traits: TypeTraits,
    /// Without a stack it can be checked, but not deployed.
    parent: Option<(EngineContext, ParentContext)>,
}

impl SetResource {
    pub fn new(parent: Option<(EngineContext, ParentContext)>) -> SetResource {
        let traits = TypeTraits {
            name_property: Some("StackSetName"),
            has_parts: true,
            has_members: true,
            is_readable: false,
            ..TypeTraits::new(SET_TYPE, Scope::Region)
        };
        SetResource { traits, parent }
    }

    fn parent(&self) -> Result<&(EngineContext, ParentContext)> {
        self.parent.as_ref().ok_or_else(|| Error::invalid("a stack set needs a stack"))
    }

    async fn sets(&self, logical_id: &str, inputs: &Value) -> Result<(StackSets, &ParentContext)> {
        let (cx, parent) = self.parent()?;
        // The instances are deployed as CloudFormation would, but lose data only with the stack's consent.
        let mut policy = OperationPolicy::cloudformation(parent.policy.api.is_confined);
        policy.api.awaits_signals = parent.policy.api.awaits_signals;
        policy.inherit_consent(&parent.policy, logical_id);
        let sets = StackSets { fence: parent.control.fence.clone(), ..StackSets::open(cx, policy).await? };
        let is_delegated =
            inputs.get("CallAs").and_then(Value::expose_text).is_some_and(|who| who == "DELEGATED_ADMIN");
        Ok((if is_delegated { sets.delegated().await? } else { sets }, parent))
    }

    async fn carry_out(&self, call: &Call, cx: &dyn Context) -> Outcome {
        let inputs = if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs };
        let (mut sets, parent) = match self.sets(&call.subject.marks.logical_id, inputs).await {
            Ok(found) => found,
            Err(error) if cx.checkpoint().is_null() => {
                return Outcome::Refused(Fault::permanent(error.summary()));
            }
            Err(error) => return Outcome::Unknown(Fault::transient(error.summary())),
        };
        if let Err(fault) = cx.save(Value::Bool(true)).await {
            return Outcome::Refused(fault);
        }
        sets.policy.keeps_data = !call.approval.may_lose_data;
        let readings = MemberReadings::default();
        let (outer, collected) = (parent.control.observer.clone(), readings.clone());
        let observer = Arc::new(move |progress: Progress<'_>| match progress {
            Progress::Warning(_) => outer(progress),
            Progress::Ended(report) => collected.add(report),
            _ => {}
        });
        let control = RunControl {
            parallel: parent.control.parallel,
            withdraws_consent: parent.control.withdraws_consent,
            permission_changes: parent.control.permission_changes.clone(),
            observer,
            ..RunControl::default()
        };
        let set_call =
            StackSetCall { sets: &sets, call, inputs, uploads: &parent.uploads, control: &control };
        let result = set_call.run().await;
        readings.report(call, cx);
        let error = match result {
            Ok(observed) => return observed.map_or(Outcome::Gone, Outcome::Applied),
            Err(error) => error,
        };
        let before = call.subject.observed.as_ref();
        let is_untouched = |set| {
            matches!(call.action, Action::Update { .. })
                && !before.is_some_and(|it| it.unfinished)
                && !set_call.has_begun(set)
        };
        match (&error, &own(&sets, &call.subject)) {
            (Error::Store(_) | Error::Interrupted { .. }, _) | (_, Err(_)) => {
                Outcome::Unknown(Fault::transient(error.summary()))
            }
            (_, Ok(Some(set))) if !is_untouched(set) => {
                // A finish that is tried again must still know which instances are to go.
                let memo = before
                    .filter(|_| call.action == Action::Finish)
                    .map(|it| it.memo.clone())
                    .unwrap_or_default();
                Outcome::Partial(Some(Observed { memo, ..observed(set) }), Fault::permanent(error.summary()))
            }
            _ => Outcome::Refused(Fault::permanent(error.summary())),
        }
    }
}

impl Rules for SetResource {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        belay_schema::get(SET_TYPE).expect("the embedded schemas have the type")
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let refusal = |(name, value): (&String, &Value)| {
            let message = match name.as_str() {
                _ if !HONOURED.split_whitespace().any(|honoured| honoured == name) => {
                    format!("belay does not support `{name}` of a stack set")
                }
                "Parameters" => return None,
                _ if value.has_secret() => {
                    format!("`{name}` of a stack set cannot hold a secret; pass it in `Parameters`")
                }
                _ => return None,
            };
            Some(Problem::new(&[name], message))
        };
        inputs.as_map().into_iter().flatten().filter_map(refusal).collect()
    }
}

#[async_trait]
impl Provider for SetResource {
    async fn inspect(
        &self,
        subject: &Subject,
        _cx: &dyn Context,
    ) -> std::result::Result<Option<Found>, Fault> {
        let found = async {
            let (sets, _) = self.sets(&subject.marks.logical_id, &subject.inputs).await?;
            let ownership =
                if own(&sets, subject)?.is_some() { Ownership::Ours } else { Ownership::Unmarked };
            Ok(named(&sets, &subject.inputs)?.map(|set| Found {
                ownership,
                observed: observed(&set),
                properties: Value::Unknown,
            }))
        };
        found.await.map_err(|error: Error| Fault::permanent(error.summary()))
    }

    async fn preview(
        &self,
        proposal: Proposal<'_>,
        _cx: &dyn Context,
    ) -> std::result::Result<Preview, Fault> {
        let (sets, parent) =
            self.sets(proposal.logical_id, proposal.inputs).await.map_err(Error::into_fault)?;
        preview(&sets, parent, &proposal).await.map_err(Error::into_fault)
    }

    fn contents(&self, physical_id: &Value, is_certain: bool) -> std::result::Result<Vec<Change>, Fault> {
        self.parent()
            .and_then(|(cx, parent)| contents(cx, parent, physical_id, is_certain))
            .map_err(Error::into_fault)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.carry_out(call, cx).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        if cx.checkpoint().is_null() {
            Outcome::Refused(Fault::interrupted("it had not begun"))
        } else {
            self.carry_out(call, cx).await
        }
    }
}
