//! Change sets: plans that are kept with their stack.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::change::Change;
use belay_core::model::{DesiredState, Inventory, Lifecycle, OnFailure, STACK_TYPE, Stack, Status};
use belay_core::plan::{Explained, Explainer};
use belay_core::rules::Rejection;
use belay_core::{Question, Value};
use belay_store::{AttachmentKind, ListedStack, StackRecord};
use belay_template::Kind;

use super::api::CloudFormationApi;
use super::change_set_records::{
    ChangeSet, ChangeSetBody, ChangeSetKind, ChangeSetRequest, ChangeSetView, Execution, NO_CHANGES, view,
};
use super::create_update::{OperationOptions, StackRequest, check_retry};
use crate::context::{ApiErrorCode, Error, Result, RunControl};
use crate::planning::{self, Plan};
use crate::source::Source;

impl CloudFormationApi {
    pub async fn create_change_set(
        &self,
        name_or_id: &str,
        asked: ChangeSetRequest,
        request: &StackRequest,
    ) -> Result<ChangeSetView> {
        let found = self.find(name_or_id)?;
        let is_repeat = |view: &ChangeSetView| asked.token.is_some() && view.change_set.request == asked;
        let known = found.as_ref().map(|found| self.change_sets_of(&found.record)).transpose()?;
        if let Some(view) = known.into_iter().flatten().find(is_repeat) {
            return Ok(view);
        }
        self.check_kind(name_or_id, found.as_ref(), &asked)?;
        let name = found.as_ref().map_or(name_or_id, |found| &found.record.stack.name);
        let (source, policy) =
            (self.source(request, found.as_ref())?, self.policy(request, found.as_ref()).await?);
        let rollback_configuration = policy.request.rollback_configuration.clone();
        let mut plan = match self.plan(name, found.as_ref(), source, request, policy).await {
            Err(error) => Err(include_failure(&error).ok_or(error)?),
            Ok(Plan { transform_failure: Some(reason), .. }) => Err(reason),
            Ok(plan) => Ok(plan),
        };
        // Without change sets of their own, nested stacks are listed whether or not they change.
        let mut unchanged = Vec::new();
        if let (Ok(plan), Some(found), false) = (&mut plan, &found, asked.includes_nested) {
            let objects = self.cx.store(|store, _| store.objects(&found.record.key))?;
            let stacks =
                objects.iter().filter(|it| it.lifecycle == Lifecycle::Bound && it.type_name == STACK_TYPE);
            unchanged.extend(stacks.filter_map(|it| {
                Some(Explained::unchanged_stack(it.logical_id(), it.observed.as_ref()?.physical_id.clone()))
            }));
            plan.is_idle &= unchanged.is_empty();
        }
        let record = match found {
            Some(found) => found.record,
            None => self.review(name, plan.as_mut().ok())?,
        };
        let mut change_set = ChangeSet {
            id: self.change_set_id(&asked.name),
            request: asked,
            created: self.cx.host.now(),
            serial: record.stack.serial,
            profile: plan
                .as_ref()
                .ok()
                .and_then(Plan::desired)
                .map(|desired| desired.profile())
                .unwrap_or_default(),
            capabilities: request.capabilities.clone(),
            rollback_configuration,
            failure: plan.as_ref().map_or_else(
                |reason| Some(reason.clone()),
                |plan| plan.is_idle.then(|| NO_CHANGES.to_owned()),
            ),
            missing_export: None,
            parent: None,
            nested: Vec::new(),
        };
        let mut body = ChangeSetBody { imports: request.imports.clone(), ..ChangeSetBody::default() };
        if let Ok(plan) = plan {
            change_set.missing_export.clone_from(&plan.missing_export);
            if let Some(desired) = plan.desired().filter(|_| !plan.is_idle) {
                body.changes = self.explain(&record, desired, &plan.summary.changes)?;
                unchanged
                    .retain(|stack| body.changes.iter().all(|change| change.logical_id != stack.logical_id));
                body.changes.append(&mut unchanged);
                body.changes.sort_by(|a, b| a.logical_id.cmp(&b.logical_id));
                if change_set.request.includes_nested {
                    change_set.nested =
                        self.add_nested_change_sets(&change_set, &record, &plan.children, &mut body.changes)?;
                }
            }
            body.plan = Some(plan);
        }
        let history = self.cx.store(|store, _| store.history(&record.key))?;
        let name = &change_set.request.name;
        let is_rival = |other: &ChangeSet| other.request.name == *name && other.run_in(&history).is_none();
        if !self.cx.store(|store, _| {
            store.attach_change_set(&record.key, &change_set.id, (&change_set, &body), is_rival)
        })? {
            self.remove_nested_change_sets(&change_set)?;
            return Err(ApiErrorCode::AlreadyExists.because(format!("ChangeSet [{name}] already exists")));
        }
        Ok(view(&record, change_set, &history))
    }

    pub(super) fn change_set_id(&self, name: &str) -> String {
        let (place, uuid) = (&self.place, self.cx.uuid());
        format!(
            "arn:{}:cloudformation:{}:{}:changeSet/{name}/{uuid}",
            place.partition, place.region, place.account
        )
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
        let lineage = plan.as_ref().map_or_else(|| self.cx.fresh_lineage(), |plan| plan.lineage.clone());
        let stack = Stack {
            place: Some(self.place.clone()),
            ..Stack::new(name.to_owned(), lineage.clone(), self.cx.host.now())
        };
        let record = self.cx.store(|store, host| store.add_review(stack, &self.cx.fresh_id(), host))?;
        if record.stack.lineage != lineage {
            return Err(ApiErrorCode::AlreadyExists.because(format!("Stack [{name}] already exists")));
        }
        plan.into_iter().for_each(|plan| plan.basis = Some(record.basis()));
        Ok(record)
    }

    pub(super) fn explain(
        &self,
        record: &StackRecord,
        new: &DesiredState,
        changes: &[Change],
    ) -> Result<Vec<Explained>> {
        let old = self.desired(record)?.unwrap_or_default();
        let objects = Inventory::new(self.cx.store(|store, _| store.contents(&record.key))?.1);
        Ok(Explainer { old: &old, new, objects: &objects, catalog: &*self.cx.catalog }.explain(changes))
    }

    /// Oldest first, those that have run too.
    pub fn change_sets_of(&self, record: &StackRecord) -> Result<Vec<ChangeSetView>> {
        let kept = self
            .cx
            .store(|store, _| store.attachments(Some(&record.key), AttachmentKind::ChangeSet, None))?;
        let history = self.cx.store(|store, _| store.history(&record.key))?;
        let views = kept.into_iter().map(|each| self.under_its_root(view(record, each.record, &history)));
        views.filter_map(Result::transpose).collect()
    }

    /// `None` if there is no such change set. That there is no such stack is an error.
    pub(super) fn find_change_set(
        &self,
        name_or_id: &str,
        stack: Option<&str>,
    ) -> Result<Option<ChangeSetView>> {
        if name_or_id.starts_with("arn:") {
            let kept = self
                .cx
                .store(|store, _| store.attachments(None, AttachmentKind::ChangeSet, Some(name_or_id)))?
                .pop();
            let Some(kept) = kept else { return Ok(None) };
            let record = self.cx.store(|store, host| store.record(&kept.stack, host))?;
            let history = self.cx.store(|store, _| store.history(&record.key))?;
            return match self.can_see(&record.stack) {
                true => self.under_its_root(view(&record, kept.record, &history)),
                false => Ok(None),
            };
        }
        let stack = stack.ok_or_else(|| {
            Error::invalid("StackName must be specified if ChangeSetName is not specified as an ARN.")
        })?;
        Ok(self
            .change_sets_of(&self.require(stack)?.record)?
            .into_iter()
            .rfind(|view| view.change_set.request.name == name_or_id))
    }

    pub fn change_set(&self, name_or_id: &str, stack: Option<&str>) -> Result<ChangeSetView> {
        let missing =
            || ApiErrorCode::NoSuchChangeSet.because(format!("ChangeSet [{name_or_id}] does not exist"));
        self.find_change_set(name_or_id, stack)?.ok_or_else(missing)
    }

    fn body(&self, view: &ChangeSetView) -> Result<ChangeSetBody> {
        let (key, id) = (&view.stack.key, view.change_set.id.as_str());
        let kept = self
            .cx
            .store(|store, _| store.attachments(Some(key), AttachmentKind::ChangeSetPlan, Some(id)))?
            .pop();
        Ok(kept.map(|kept| kept.record).unwrap_or_default())
    }

    /// Its changes, and its desired state unless it failed before it had one.
    pub fn contents(&self, view: &ChangeSetView) -> Result<(Vec<Explained>, Option<Arc<DesiredState>>)> {
        let ChangeSetBody { plan, changes, desired, .. } = self.body(view)?;
        Ok((changes, desired.or_else(|| plan?.desired().cloned())))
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
        if let Some(parent) = &change_set.parent {
            return Err(Error::invalid(format!(
                "A nested change set is deleted with its root change set, [{}]",
                parent.root_id
            )));
        }
        // Without their root the nested ones do not count, so a crash leaves no part of the tree.
        self.remove_change_set(&stack, &change_set.id)?;
        self.remove_nested_change_sets(&change_set)
    }

    pub(super) fn remove_change_set(&self, record: &StackRecord, id: &str) -> Result<()> {
        let kinds = [AttachmentKind::ChangeSet, AttachmentKind::ChangeSetPlan];
        Ok(self
            .cx
            .store(|store, _| kinds.into_iter().try_for_each(|kind| store.detach(&record.key, kind, id)))?)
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
        let history = self.cx.store(|store, _| store.history(&record.key))?;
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
            (None, other) if change_set.parent.is_some() => return Err(refused(*other)),
            (None, _) => {
                return Err(ApiErrorCode::ChangeSetStatus.because(format!(
                    "ChangeSet [{id}] cannot be executed in its current status of [FAILED]"
                )));
            }
        };
        if change_set.request.on_failure.is_some() && run_options.on_failure == OnFailure::Keep {
            return Err(Error::invalid(
                "DisableRollback cannot be given for a change set that has OnStackFailure",
            ));
        }
        run_options.on_failure = change_set.request.on_failure.unwrap_or(run_options.on_failure);
        check_retry(record, &run_options)?;
        let run = async {
            let mut plan = self.refreshed(record, plan, imports, answers).await?;
            plan.forget_secrets();
            run_options.amend(plan.policy_mut());
            (plan.policy_mut().request.change_set, plan.is_idle) = (Some(id.clone()), false);
            self.apply(plan).await
        };
        match run.await {
            Err(error) if error.is_race() => Err(refused(Execution::Obsolete)),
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
        let Some(reviewed) = plan.deployment() else { return Ok(plan) };
        let has_policy = self
            .cx
            .store(|store, _| store.attachment::<String>(&record.key, AttachmentKind::StackPolicy))?
            .is_some();
        let DesiredState { text, parameters, options, folder, .. } = &*reviewed.desired;
        let is_confined = plan.operation.policy.api.is_confined || !self.service.allows_commands;
        if !has_policy
            && reviewed.preflight_failure.is_none()
            && reviewed.desired.imports.is_empty()
            && is_confined == plan.operation.policy.api.is_confined
        {
            return Ok(plan);
        }
        let text = text.expose_text().unwrap_or_default();
        let source = Source::template("template".into(), text.as_bytes(), folder.clone(), BTreeMap::new());
        let mut sources = reviewed.desired.sources();
        sources.answers.forget_exports();
        for (question, value) in answers {
            sources.answers.record(
                &question,
                Value::from(value.expose()).secret_if(question.is_secure()),
                true,
            );
        }
        let source = (source.map_err(Error::Template)?)
            .with_values(parameters.as_map().cloned().unwrap_or_default())
            .with_tags(options.tags.clone())
            .with_topics(options.notification_arns.clone())
            .with_capabilities(options.capabilities.clone())
            .reviewed(sources, Some(reviewed.approved.clone()))
            .with_imports(imports);
        let mut policy = plan.operation.policy.clone();
        policy.api.is_confined = is_confined;
        let cx = self.cx.acting_for(&policy.request);
        let prepared = planning::prepare_placed(&cx, &record.stack.name, source).await?;
        let (mut fresh, _) = planning::plan(&cx, prepared, policy, &RunControl::default()).await?;
        // A resource that has taken a planned name since the review may be anyone's.
        if fresh.deployment().is_some_and(|now| now.approved.imports != reviewed.approved.imports) {
            return Err(Rejection::Stale("it would import other resources now".into()).into());
        }

        // So it runs once, and only on the stack that was reviewed.
        fresh.basis.clone_from(&plan.basis);
        Ok(fresh)
    }
}

/// An include that fails makes a failed change set, as a macro does, where any other fault refuses the call.
fn include_failure(error: &Error) -> Option<String> {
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
