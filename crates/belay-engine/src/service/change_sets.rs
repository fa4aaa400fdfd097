//! Change sets: plans that are kept with their stack.
//!
//! Whether one can run, or has, is read off the stack's history, so no crash can leave it wrong.

use std::collections::BTreeMap;

use belay_core::ids::Timestamp;
use belay_core::machine::OperationResult;
use belay_core::model::{DesiredState, Inventory, OnFailure, StackSummary, Status, Task};
use belay_core::plan::{Explained, Explainer};
use belay_core::{Question, Value};
use belay_store::{AttachmentKind, HistoryEntry, ListedStack, StackRecord};
use belay_template::Kind;
use serde::{Deserialize, Serialize};

use super::api::CloudFormationApi;
use super::orders::{OperationOptions, StackRequest, check_retry};
use crate::control::RunControl;
use crate::error::{ApiErrorCode, Error, Result};
use crate::planning::Plan;

const NO_CHANGES: &str =
    "The submitted information didn't contain changes. Submit different information to create a change set.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeSetKind {
    Create,
    Update,
    Import,
}

/// What the caller says of a change set, besides its [`StackRequest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeSetRequest {
    pub name: String,
    pub kind: ChangeSetKind,
    pub description: Option<String>,
    pub token: Option<String>,
    pub includes_nested: bool,
    pub on_failure: Option<OnFailure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeSet {
    /// Its ARN.
    pub id: String,
    pub order: ChangeSetRequest,
    pub created: Timestamp,
    /// The stack's, when it was planned.
    serial: u64,
    pub profile: StackSummary,
    pub failure: Option<String>,
    /// An export that it imports and that did not exist.
    pub missing_export: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct ChangeSetBody {
    plan: Option<Plan>,
    imports: BTreeMap<String, String>,
    changes: Vec<Explained>,
    /// All that the template read from outside, but for exports. An included document may hold a
    /// `NoEcho` default, so each is stored as a secret.
    #[serde(default)]
    answers: Vec<(Question, Value)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Execution {
    Unavailable,
    Available,
    ExecuteInProgress,
    ExecuteComplete,
    ExecuteFailed,
    Obsolete,
}

pub struct ChangeSetView {
    pub stack: StackRecord,
    pub change_set: ChangeSet,
    pub execution: Execution,
}

impl ChangeSet {
    fn run_in<'a>(&self, history: &'a [HistoryEntry]) -> Option<&'a HistoryEntry> {
        history.iter().find(|entry| entry.request.change_set.as_ref() == Some(&self.id))
    }
}

impl ChangeSetView {
    /// One that has run is in no listing, and its name is free again.
    pub fn is_spent(&self) -> bool {
        matches!(self.execution, Execution::ExecuteComplete | Execution::ExecuteFailed)
    }
}

impl CloudFormationApi {
    pub async fn create_change_set(
        &self,
        name_or_id: &str,
        asked: ChangeSetRequest,
        order: &StackRequest,
    ) -> Result<ChangeSetView> {
        let found = self.find(name_or_id)?;
        let is_repeat = |view: &ChangeSetView| asked.token.is_some() && view.change_set.order == asked;
        let known = found.as_ref().map(|found| self.change_sets_of(&found.record)).transpose()?;
        if let Some(view) = known.into_iter().flatten().find(is_repeat) {
            return Ok(view);
        }
        self.check_kind(name_or_id, found.as_ref(), &asked)?;
        let name = found.as_ref().map_or(name_or_id, |found| &found.record.stack.name);
        let (source, policy) =
            (self.source(order, found.as_ref())?, self.policy(order, found.as_ref()).await?);
        let mut plan = match self.plan(name, found.as_ref(), source, order, policy).await {
            Err(error) => Err(transform_failure(&error).ok_or(error)?),
            Ok(plan) => Ok(plan),
        };
        let record = match found {
            Some(found) => found.record,
            None => self.review(name, plan.as_mut().ok())?,
        };
        let place = &self.place;
        let mut change_set = ChangeSet {
            id: format!(
                "arn:{}:cloudformation:{}:{}:changeSet/{}/{}",
                place.partition,
                place.region,
                place.account,
                asked.name,
                self.base.uuid()
            ),
            order: asked,
            created: self.base.host.now(),
            serial: record.stack.serial,
            profile: plan
                .as_ref()
                .ok()
                .and_then(Plan::desired)
                .map(|desired| desired.profile())
                .unwrap_or_default(),
            failure: plan.as_ref().map_or_else(
                |reason| Some(reason.clone()),
                |plan| plan.is_idle.then(|| NO_CHANGES.to_owned()),
            ),
            missing_export: None,
        };
        let mut body = ChangeSetBody { imports: order.imports.clone(), ..ChangeSetBody::default() };
        if let Ok(plan) = plan {
            change_set.missing_export.clone_from(&plan.missing_export);
            body.changes = if plan.is_idle { Vec::new() } else { self.explain(&record, &plan)? };
            let lasting =
                plan.answers.iter().filter(|(question, _)| !matches!(question, Question::Export(_)));
            body.answers = lasting
                .filter_map(|(question, answer)| Some((question.clone(), answer.clone().ok()?.into_secret())))
                .collect();
            body.plan = Some(plan);
        }
        let history = self.base.store(|store, _| store.history(&record.key))?;
        let name = &change_set.order.name;
        let is_rival = |other: &ChangeSet| other.order.name == *name && other.run_in(&history).is_none();
        if !self.base.store(|store, _| {
            store.attach_change_set(&record.key, &change_set.id, (&change_set, &body), is_rival)
        })? {
            return Err(ApiErrorCode::AlreadyExists.because(format!("ChangeSet [{name}] already exists")));
        }
        Ok(view(&record, change_set, &history))
    }

    fn check_kind(
        &self,
        name_or_id: &str,
        found: Option<&ListedStack>,
        asked: &ChangeSetRequest,
    ) -> Result<()> {
        let is_in_review = found.is_some_and(|found| found.record.stack.status == Status::ReviewInProgress);
        match (asked.kind, found) {
            (ChangeSetKind::Update, None) => self.require(name_or_id).map(drop),
            (_, None) if name_or_id.starts_with("arn:") => self.require(name_or_id).map(drop),
            (_, None) => Ok(()),
            (ChangeSetKind::Create | ChangeSetKind::Import, _) if is_in_review => Ok(()),
            (ChangeSetKind::Create, Some(_)) => Err(Error::invalid(format!(
                "Stack [{name_or_id}] already exists and cannot be created again with the changeSet [{}].",
                asked.name
            ))),
            (_, Some(found)) => self.check_updatable(found),
        }
    }

    /// Makes the stack that a plan for a new one is to wait in, and ties the plan to it.
    fn review(&self, name: &str, plan: Option<&mut Plan>) -> Result<StackRecord> {
        let lineage = plan.as_ref().map_or_else(|| self.base.fresh_lineage(), |plan| plan.lineage.clone());
        let record = self.base.store(|store, host| {
            store.review(name, &self.place, (self.base.fresh_id(), lineage.clone()), host)
        })?;
        if record.stack.lineage != lineage {
            return Err(ApiErrorCode::AlreadyExists.because(format!("Stack [{name}] already exists")));
        }
        plan.into_iter().for_each(|plan| plan.basis = Some(record.basis()));
        Ok(record)
    }

    fn explain(&self, record: &StackRecord, plan: &Plan) -> Result<Vec<Explained>> {
        let old = self.desired(record)?.unwrap_or_default();
        let snapshot =
            self.base.store(|store, host| store.snapshot(&record.stack.name, Some(&self.place), host))?;
        let (objects, new) = (Inventory::new(snapshot.objects), plan.desired().cloned().unwrap_or_default());
        let catalog = self.base.acting_for(&plan.operation.policy.request).catalog;
        Ok(Explainer { old: &old, new: &new, objects: &objects, catalog: &*catalog }
            .explain(&plan.summary.changes))
    }

    /// Oldest first, those that have run too.
    pub fn change_sets_of(&self, record: &StackRecord) -> Result<Vec<ChangeSetView>> {
        let kept = self
            .base
            .store(|store, _| store.attachments(Some(&record.key), AttachmentKind::ChangeSet, None))?;
        let history = self.base.store(|store, _| store.history(&record.key))?;
        Ok(kept.into_iter().map(|each| view(record, each.record, &history)).collect())
    }

    /// `None` if there is no such change set. That there is no such stack is an error.
    fn find_change_set(&self, name_or_id: &str, stack: Option<&str>) -> Result<Option<ChangeSetView>> {
        if name_or_id.starts_with("arn:") {
            let kept = self
                .base
                .store(|store, _| store.attachments(None, AttachmentKind::ChangeSet, Some(name_or_id)))?
                .pop();
            let Some(kept) = kept else { return Ok(None) };
            let record = self.base.store(|store, host| store.record(&kept.stack, host))?;
            let history = self.base.store(|store, _| store.history(&record.key))?;
            return Ok(self.can_see(&record.stack).then(|| view(&record, kept.record, &history)));
        }
        let stack = stack.ok_or_else(|| {
            Error::invalid("StackName must be specified if ChangeSetName is not specified as an ARN.")
        })?;
        Ok(self
            .change_sets_of(&self.require(stack)?.record)?
            .into_iter()
            .rfind(|view| view.change_set.order.name == name_or_id))
    }

    pub fn change_set(&self, name_or_id: &str, stack: Option<&str>) -> Result<ChangeSetView> {
        let missing =
            || ApiErrorCode::NoSuchChangeSet.because(format!("ChangeSet [{name_or_id}] does not exist"));
        self.find_change_set(name_or_id, stack)?.ok_or_else(missing)
    }

    fn body(&self, view: &ChangeSetView) -> Result<ChangeSetBody> {
        let (key, id) = (&view.stack.key, view.change_set.id.as_str());
        let kept = self
            .base
            .store(|store, _| store.attachments(Some(key), AttachmentKind::ChangeSetPlan, Some(id)))?
            .pop();
        Ok(kept.map(|kept| kept.record).unwrap_or_default())
    }

    /// Its changes, and its goal unless it failed before it had one.
    pub fn contents(
        &self,
        view: &ChangeSetView,
    ) -> Result<(Vec<Explained>, Option<std::sync::Arc<DesiredState>>)> {
        let ChangeSetBody { plan, changes, .. } = self.body(view)?;
        Ok((changes, plan.as_ref().and_then(Plan::desired).cloned()))
    }

    /// One that does not exist needs no deleting.
    pub fn delete_change_set(&self, name_or_id: &str, stack: Option<&str>) -> Result<()> {
        let Some(ChangeSetView { stack, change_set, execution }) = self.find_change_set(name_or_id, stack)?
        else {
            return Ok(());
        };
        if execution == Execution::ExecuteInProgress {
            return Err(ApiErrorCode::ChangeSetStatus
                .because("Cannot delete ChangeSet in execution status EXECUTE_IN_PROGRESS"));
        }
        let kinds = [AttachmentKind::ChangeSet, AttachmentKind::ChangeSetPlan];
        Ok(self.base.store(|store, _| {
            kinds.into_iter().try_for_each(|kind| store.detach(&stack.key, kind, &change_set.id))
        })?)
    }

    pub async fn execute(
        &self,
        name_or_id: &str,
        stack: Option<&str>,
        mut run_options: OperationOptions,
    ) -> Result<()> {
        let view = self.change_set(name_or_id, stack)?;
        let ChangeSetView { stack: record, change_set, execution } = &view;
        let id = &change_set.id;
        let history = self.base.store(|store, _| store.history(&record.key))?;
        if change_set
            .run_in(&history)
            .is_some_and(|run| run_options.token.is_some() && run.request.token == run_options.token)
        {
            return Ok(());
        }
        let refused = |execution: Execution| {
            let status = serde_json::json!(execution);
            let status = status.as_str().unwrap_or_default();
            ApiErrorCode::ChangeSetStatus.because(format!(
                "ChangeSet [{id}] cannot be executed in its current execution status of [{status}]"
            ))
        };
        let ChangeSetBody { plan, imports, answers, .. } = self.body(&view)?;
        let plan = match (plan.filter(|_| change_set.failure.is_none()), execution) {
            (Some(plan), Execution::Available) => plan,
            (Some(_), other) => return Err(refused(*other)),
            (None, _) => {
                return Err(ApiErrorCode::ChangeSetStatus.because(format!(
                    "ChangeSet [{id}] cannot be executed in its current status of [FAILED]"
                )));
            }
        };
        if change_set.order.on_failure.is_some() && run_options.on_failure == OnFailure::Keep {
            return Err(Error::invalid(
                "DisableRollback cannot be given for a change set that has OnStackFailure",
            ));
        }
        run_options.on_failure = change_set.order.on_failure.unwrap_or(run_options.on_failure);
        check_retry(record, &run_options)?;
        let run = async {
            let mut plan = self.refreshed(record, plan, imports, answers).await?;
            run_options.amend(plan.policy_mut());
            (plan.policy_mut().request.change_set, plan.is_idle) = (Some(id.clone()), false);
            self.apply(plan).await
        };
        match run.await {
            Err(Error::Store(error)) if error.is_race() => Err(refused(Execution::Obsolete)),
            result => result,
        }
    }

    /// Imports, exports and the stack policy count as they are when it runs, so a plan that hangs
    /// on them is made again, and held to what was reviewed.
    async fn refreshed(
        &self,
        record: &StackRecord,
        plan: Plan,
        imports: BTreeMap<String, String>,
        answers: Vec<(Question, Value)>,
    ) -> Result<Plan> {
        let Task::Deploy(reviewed) = &plan.operation.task else { return Ok(plan) };
        let has_policy = self
            .base
            .store(|store, _| store.attachment::<String>(&record.key, AttachmentKind::StackPolicy))?
            .is_some();
        let DesiredState { text, parameters, options, folder, captured, .. } = &*reviewed.desired;
        let is_confined = plan.operation.policy.is_confined || !self.service.allows_commands;
        if !has_policy
            && reviewed.preflight_failure.is_none()
            && reviewed.desired.imports.is_empty()
            && is_confined == plan.operation.policy.is_confined
        {
            return Ok(plan);
        }
        let text = text.expose_text().unwrap_or_default();
        let source = crate::source::Source::template(
            "template".into(),
            text.as_bytes(),
            folder.clone(),
            BTreeMap::new(),
        );
        let mut source = (source.map_err(Error::Template)?)
            .with_values(parameters.as_map().cloned().unwrap_or_default())
            .with_tags(options.tags.clone())
            .with_topics(options.notification_arns.clone())
            .with_capabilities(options.capabilities.clone())
            .with_captured(captured.clone())
            .with_imports(imports);
        for (question, value) in answers {
            let value = Value::from(value.expose()).secret_if(question.is_secure());
            source.extras.answers.insert(question, Ok(value));
        }
        let policy = belay_core::model::OperationPolicy { is_confined, ..plan.operation.policy.clone() };
        let engine = self.base.acting_for(&policy.request);
        let prepared = engine.prepare_placed(&record.stack.name, source).await?;
        let (mut fresh, _) = engine.plan(prepared, policy, &RunControl::default()).await?;
        // What has come to stand under a new resource's name since the review may be anyone's.
        if matches!(&fresh.operation.task, Task::Deploy(now) if now.imports != reviewed.imports) {
            return Err(belay_store::Error::Stale("it would import other resources now".into()).into());
        }
        fresh.keep_within(&reviewed.allowed);
        // So it runs once, and only on the stack that was reviewed.
        fresh.basis.clone_from(&plan.basis);
        Ok(fresh)
    }
}

fn view(record: &StackRecord, change_set: ChangeSet, history: &[HistoryEntry]) -> ChangeSetView {
    let execution = match change_set.run_in(history).map(|run| run.verdict) {
        Some(None) => Execution::ExecuteInProgress,
        Some(Some(OperationResult::RolledBack)) => Execution::ExecuteFailed,
        Some(Some(_))
            if change_set.run_in(history).is_some_and(|run| run.status.is_some_and(Status::is_failed)) =>
        {
            Execution::ExecuteFailed
        }
        Some(Some(_)) => Execution::ExecuteComplete,
        None if change_set.failure.is_some() => Execution::Unavailable,
        None if change_set.serial == record.stack.serial && !record.stack.is_deleted() => {
            Execution::Available
        }
        None => Execution::Obsolete,
    };
    ChangeSetView { stack: record.clone(), change_set, execution }
}

/// A transform that fails makes a failed change set, where any other fault refuses the call.
fn transform_failure(error: &Error) -> Option<String> {
    let Error::Template(findings) = error else { return None };
    findings.diagnostics.iter().find_map(|diagnostic| {
        let Kind::Unanswered { question: question @ Question::Document(_) } = &diagnostic.kind else {
            return None;
        };
        let cause = diagnostic
            .message
            .strip_prefix(&format!("cannot read {question}: "))
            .unwrap_or(&diagnostic.message);
        Some(format!("Transform AWS::Include failed with: {cause}"))
    })
}
