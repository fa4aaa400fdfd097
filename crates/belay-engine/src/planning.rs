//! From a source to a plan: binding, completing the goal, and asking the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_core::change::Summary;
use belay_core::converge::Refusal;
use belay_core::drift::Drift;
use belay_core::ids::{Lineage, Place};
use belay_core::model::{
    ApprovedAction, DesiredState, Failure, Operation, OperationPolicy, Options, Outputs, Pending, STACK_TYPE,
    Site, Stack, StackSummary, Task,
};
use belay_core::plan::{Draft, Planner, PriorState};
use belay_core::provider::Fault;
use belay_core::stack_policy::StackPolicy;
use belay_core::{Question, Value};
use belay_store::{AttachmentKind, Snapshot, StackKey, StackVersion};
use belay_template::{Answers, BoundTemplate, Diagnostic, Expr, Pseudo, has_dynamic_reference};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::answers::{LookupResults, LookupScope, absence};
use crate::control::{Progress, RunControl};
use crate::drift::ResourceDrift;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::guards::{check_capabilities, check_confinement};
use crate::locate::{Located, check_name};
use crate::source::{BoundSource, Diagnostics, Source};

const REGISTRY_TIME: Duration = Duration::from_secs(5);

/// A source that binds, and the stack that it is meant for.
pub struct LocatedSource {
    name: String,
    source: Source,
    /// `None` if it has to be bound again, once more is known.
    bound: Option<BoundSource>,
    uses_region: bool,
    pub(crate) located: Located,
}

/// A deployment that can be applied once, to the state that it was made from. It is self-contained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub stack: String,
    /// Whether the stack has no revision yet.
    pub creates: bool,
    /// Whether applying it would do nothing at all.
    pub is_idle: bool,
    pub summary: Summary,
    /// An export that it imports and that does not exist, where the policy fails late.
    #[serde(default)]
    pub missing_export: Option<String>,
    losses: Vec<Refusal>,
    #[serde(skip)]
    pub(crate) foreseen: Outputs,
    #[serde(skip)]
    pub(crate) is_partial: bool,
    #[serde(skip)]
    pub(crate) answers: Answers,
    pub(crate) basis: Option<StackVersion>,
    pub(crate) lineage: Lineage,
    pub(crate) operation: Operation,
}

impl Plan {
    pub fn place(&self) -> Option<&Place> {
        self.operation.site.place.as_ref()
    }

    pub fn desired(&self) -> Option<&Arc<DesiredState>> {
        self.operation.task.desired()
    }

    /// The serial of the stack that it was made from, which is 0 for one that has had no operation.
    pub fn serial(&self) -> u64 {
        self.basis.as_ref().map_or(0, |basis| basis.serial)
    }

    /// Refuses a plan with a step graded `loses-data`, unless its policy permits that.
    pub fn check_consent(&self) -> Result<()> {
        let Some(first) = self.losses.first().filter(|_| !self.operation.policy.allow_data_loss) else {
            return Ok(());
        };
        let messages: Vec<_> = self.losses.iter().map(|loss| loss.message.as_str()).collect();
        Err(Error::refused(messages.join("\n"), &first.hint))
    }

    /// Makes it no more destructive than a plan that was reviewed, whose steps it may add only updates to.
    pub(crate) fn keep_within(&mut self, reviewed: &BTreeMap<String, ApprovedAction>) {
        if let Task::Deploy(deployment) = &mut self.operation.task {
            for (logical_id, allowed) in &mut deployment.allowed {
                let shown = reviewed.get(logical_id).copied().unwrap_or(ApprovedAction::Nothing);
                *allowed = (*allowed).min(shown.max(ApprovedAction::Update));
            }
        }
    }

    /// What to do on a failure, and whom to tell, may be chosen after the review.
    pub fn policy_mut(&mut self) -> &mut OperationPolicy {
        &mut self.operation.policy
    }
}

impl Engine {
    /// Binds the source and finds its stack, changing nothing.
    pub async fn prepare(&self, name: &str, source: Source, control: &RunControl) -> Result<LocatedSource> {
        check_name(name)?;
        let pseudo = Pseudo { stack_name: Some(name.to_owned()), ..Pseudo::default() };
        let scope =
            LookupScope { place: None, root_id: "", policy: &OperationPolicy::default(), is_patient: false };
        let (bound, results) = self.bind(&source, &pseudo, &scope).await?;
        let offline = || source.offline(&bound, self.catalog.clone(), true);
        if bound.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::Template(Box::new(offline())));
        }
        let uses_aws = bound.uses_account
            || bound.questions.iter().any(|question| !results.answers.contains_key(question))
            || self.needs_cloud(&bound.desired);
        let located = self.locate(name, uses_aws).await.map_err(|error| {
            // Faults in the template come first: they are faults whatever the credentials.
            Some(offline())
                .filter(Diagnostics::has_errors)
                .map_or(error, |findings| Error::Template(Box::new(findings)))
        })?;
        match located.elsewhere() {
            Some(message) if uses_aws => {
                control.tell(Progress::Warning(&format!("{message}; this is a separate stack")))
            }
            _ => located.refuse_if_elsewhere()?,
        }
        let is_final =
            bound.questions.is_empty() && !(bound.uses_account || bound.uses_region || bound.uses_stack_id);
        Ok(LocatedSource {
            name: name.to_owned(),
            source,
            uses_region: bound.uses_region,
            bound: is_final.then_some(bound),
            located,
        })
    }

    /// As [`Engine::prepare`], for a stack that is where the credentials lead whatever it holds.
    pub async fn prepare_placed(&self, name: &str, source: Source) -> Result<LocatedSource> {
        check_name(name)?;
        let located = self.locate(name, true).await?;
        Ok(LocatedSource { name: name.to_owned(), source, uses_region: true, bound: None, located })
    }

    fn needs_cloud(&self, desired: &DesiredState) -> bool {
        let is_aws = |type_name: &str| match self.catalog.provider(type_name) {
            Some(rules) => rules.traits().scope.is_aws(),
            // It may be newer than this belay.
            None => !type_name.starts_with("Belay::") && type_name.matches("::").count() == 2,
        };
        let asks = mentions_dynamic_reference;
        let BoundTemplate { resources, outputs } = &desired.bound_template;
        !desired.uploads.is_empty()
            || resources
                .iter()
                .any(|each| is_aws(&each.type_name) || asks(&each.properties) || asks(&each.metadata))
            || outputs.iter().any(|output| asks(&output.value))
    }

    /// Makes a plan, changing nothing. The findings are its warnings.
    pub async fn plan(
        &self,
        prepared: LocatedSource,
        policy: OperationPolicy,
        control: &RunControl,
    ) -> Result<(Plan, Diagnostics)> {
        let LocatedSource { name, mut source, bound, uses_region, located: Located { place, .. } } = prepared;
        let Snapshot { basis, key, stack, revision, objects } =
            self.store(|store, host| store.snapshot(&name, place.as_ref(), host))?;
        if let Some(stack) = &stack {
            check_deployable(stack)?;
            policy.parent.as_ref().map_or_else(|| self.require_independent(stack), |_| Ok(()))?;
        }
        let is_new = stack.is_none();
        let stack = stack.unwrap_or_else(|| {
            Stack::new(
                name.clone(),
                source.extras.lineage.clone().unwrap_or_else(|| self.fresh_lineage()),
                self.host.now(),
            )
        });
        let stack = Stack { place: place.clone(), parent: policy.parent.clone(), ..stack };

        let kept = &stack.profile.options;
        source.inherit(kept);
        let (bound, results) = match bound.filter(|_| *kept == Options::default()) {
            Some(bound) => (bound, LookupResults::default()),
            None => {
                let mut pseudo = self.pseudo(&name, &stack.lineage, place.as_ref(), uses_region).await?;
                pseudo.stack_id.take_if(|_| is_new && source.extras.is_preview);
                let is_patient = policy.fails_late || source.extras.is_preview;
                let scope = LookupScope {
                    place: place.as_ref(),
                    root_id: &stack.root_id(),
                    policy: &policy,
                    is_patient,
                };
                self.bind(&source, &pseudo, &scope).await?
            }
        };
        let is_partial = bound.is_partial;
        let (engine, desired, diagnostics) =
            self.complete(&source, bound, results.imports, &stack, &policy, control).await?;
        if place.is_some() {
            engine.learn_types(objects.iter().map(|object| object.type_name.clone()).collect()).await?;
        }

        let (id, site, creates) = (self.fresh_id(), self.site(place), revision.is_none());
        let is_settled =
            !creates && stack.pending.is_none() && has_same_ties(&stack.profile, &desired.profile());
        let drifts = match policy.refresh {
            true => self.drift_of(&name, objects.clone(), control).await,
            false => Vec::new(),
        };
        let prior =
            PriorState { name: name.clone(), revision, outputs: stack.outputs, objects, site: site.clone() };
        let mut planner = Planner::new(&id, prior, desired, &policy, &*engine.catalog, self.host.now());
        drifts.into_iter().for_each(|drift| refresh(&mut planner, drift, control));
        source
            .extras
            .imports
            .iter()
            .for_each(|(logical_id, physical_id)| planner.import(logical_id, physical_id));
        let mut draft = engine.draft(&mut planner, control).await?;
        let findings = source.findings(diagnostics, std::mem::take(&mut draft.issues));
        if findings.has_errors() {
            return Err(Error::Template(Box::new(findings)));
        }
        let missing_export = results.missing_exports.into_iter().next();
        if let Some(name) = missing_export.clone() {
            draft.preflight_failure =
                Some(Failure { logical_id: None, fault: Fault::permanent(absence(&Question::Export(name))) });
        }
        if is_partial && draft.preflight_failure.is_none() && !source.extras.is_preview {
            let message = "a loop or an include of the template hangs on a value that is not known";
            return Err(Error::refused(message, "give it a parameter instead"));
        }
        self.vet(&mut draft, key.as_ref(), &site, &policy)?;

        self.add_nested(&mut draft.changes, &policy)?;
        let deployment = planner.approve(&mut draft);
        let summary = Summary { changes: draft.changes, outputs: draft.outputs };
        let is_idle = is_settled && summary.is_empty() && deployment.preflight_failure.is_none();
        let operation = Operation { id, task: Task::Deploy(deployment), policy, site };
        let (losses, foreseen, lineage) = (draft.losses, draft.foreseen, stack.lineage);
        let plan = Plan {
            stack: name,
            creates,
            is_idle,
            summary,
            missing_export,
            is_partial,
            answers: results.answers,
            losses,
            foreseen,
            basis,
            lineage,
            operation,
        };
        Ok((plan, findings))
    }

    /// Adds to a bound goal all that it takes from this host. Gives the engine to plan it with, and the warnings.
    async fn complete(
        &self,
        source: &Source,
        mut bound: BoundSource,
        imports: BTreeMap<String, Value>,
        stack: &Stack,
        policy: &OperationPolicy,
        control: &RunControl,
    ) -> Result<(Engine, Arc<DesiredState>, Vec<Diagnostic>)> {
        if bound.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::Template(Box::new(source.offline(
                &bound,
                self.catalog.clone(),
                !policy.is_confined,
            ))));
        }
        let refused =
            |diagnostics, issues| Err(Error::Template(Box::new(source.findings(diagnostics, issues))));
        let issues = check_confinement(&bound.desired, policy, &*self.catalog);
        if !issues.is_empty() {
            return refused(bound.diagnostics, issues);
        }
        check_capabilities(&bound.desired, policy)?;
        let desired = Arc::make_mut(&mut bound.desired);
        desired.imports.extend(imports);
        let mut issues = self.package(desired, policy).await;
        if stack.place.is_some() {
            // The type is then refused as unknown, which a misspelt one should be without a long wait.
            for name in
                desired.bound_template.resources.iter().map(|each| &each.type_name).collect::<BTreeSet<_>>()
            {
                let cause = match timeout(REGISTRY_TIME, self.learn_types([name.clone()].into())).await {
                    Ok(Ok(())) => continue,
                    Ok(Err(fault)) => fault.message,
                    Err(_) => "it did not answer in time".to_owned(),
                };
                control.tell(Progress::Warning(&format!(
                    "cannot look {name} up in CloudFormation's registry: {cause}"
                )));
            }
        }
        let engine = self.as_parent(stack, policy, &bound.desired, control);
        issues.extend(engine.capture(&mut bound.desired).await);
        if !issues.is_empty() {
            issues.extend(belay_core::plan::check(bound.desired, &*engine.catalog));
            return refused(bound.diagnostics, issues);
        }
        Ok((engine, bound.desired, bound.diagnostics))
    }

    /// Holds a draft to the stack policy, and to the exports that are taken or in use.
    fn vet(
        &self,
        draft: &mut Draft,
        key: Option<&StackKey>,
        site: &Site,
        policy: &OperationPolicy,
    ) -> Result<()> {
        let stored = key
            .map(|key| self.store(|store, _| store.attachment::<String>(key, AttachmentKind::StackPolicy)));
        let text = policy.stack_policy.clone().or(stored.transpose()?.flatten());
        let denial = text.and_then(|text| draft.submit_to(&StackPolicy::parse(&text)?));
        if let Some(denial) = denial.as_ref().filter(|_| !policy.fails_late) {
            return Err(Error::refused(
                denial.to_string(),
                "change it with `aws cloudformation set-stack-policy`",
            ));
        }
        draft.preflight_failure = draft.preflight_failure.take().or(denial);
        match self.store(|store, _| store.check_exports(key, site.place.as_ref(), &draft.foreseen)) {
            Err(belay_store::Error::Export(cause)) if policy.fails_late => {
                draft
                    .preflight_failure
                    .get_or_insert(Failure { logical_id: None, fault: Fault::permanent(cause) });
                Ok(())
            }
            checked => Ok(checked?),
        }
    }

    async fn pseudo(
        &self,
        name: &str,
        lineage: &Lineage,
        place: Option<&Place>,
        uses_region: bool,
    ) -> Result<Pseudo> {
        let (partition, region) = match place {
            Some(place) => (place.partition.clone(), place.region.clone()),
            None if uses_region => self.cloud.accounts.region().await?,
            None => ("aws".to_owned(), String::new()),
        };
        let account = place.map(|place| place.account.clone()).unwrap_or_default();
        Ok(Pseudo {
            stack_name: Some(name.to_owned()),
            stack_id: Some(format!(
                "arn:{partition}:cloudformation:{region}:{account}:stack/{name}/{lineage}"
            )),
            account: Some(account),
            region: Some(region),
            partition: Some(partition),
            notification_arns: Vec::new(),
        })
    }
}

/// Whether the stack would be tied to the outside as it is, which no resource's change may show.
fn has_same_ties(now: &StackSummary, next: &StackSummary) -> bool {
    now.imports == next.imports
        && now.options.tags == next.options.tags
        && now.options.notification_arns == next.options.notification_arns
}

fn refresh(planner: &mut Planner<'_>, ResourceDrift { object, drift }: ResourceDrift, control: &RunControl) {
    match drift {
        Drift::InSync => {}
        Drift::Deleted => planner.learn_drift(object, None),
        Drift::Modified { actual, differences } => planner.learn_drift(object, Some((actual, differences))),
        // Its own plan reads its resources.
        Drift::NotChecked(_) if object.type_name == STACK_TYPE => {}
        Drift::NotChecked(why) => control
            .tell(Progress::Warning(&format!("`{}` was not checked for drift: {why}", object.logical_id()))),
    }
}

fn check_deployable(stack: &Stack) -> Result<()> {
    let name = &stack.name;
    let problem = match stack.pending {
        _ if !stack.blocks_deployment() => return Ok(()),
        Some(Pending::Destroy) => "is partly destroyed",
        _ => "failed to be created, and what that made is not all gone",
    };
    let hint =
        format!("run `belay recover {name}` to delete the rest; `--skip LOGICAL_ID` gives up on a resource");
    Err(Error::refused(format!("the stack `{name}` {problem}"), hint))
}

fn mentions_dynamic_reference(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => has_dynamic_reference(value),
        Expr::List(items) | Expr::Call(_, items) => items.iter().any(mentions_dynamic_reference),
        Expr::Map(map) => map.values().any(mentions_dynamic_reference),
        Expr::Ref(_) | Expr::GetAtt(..) => false,
    }
}
