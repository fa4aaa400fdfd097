//! From a nested stack's inputs to its plan: once for the reviewer, and again when its turn comes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use belay_core::Value;
use belay_core::ids::{Digest, ObjectId, Token};
use belay_core::model::{
    ApprovedAction, Deployment, OnFailure, OperationPolicy, Outputs, Packaging, Parent, Request, Task,
    parse_stack_id,
};
use belay_core::provider::{Fault, NameSeed, Preview, Proposal, Subject};
use serde::{Deserialize, Serialize};

use super::ParentContext;
use super::rules::tags_in;
use crate::answers::{CONFINED, is_local, read_local};
use crate::error::{Error, Result};
use crate::planning::Plan;
use crate::source::Source;

/// The input that holds the child's text.
const TEMPLATE: &str = "Template";
/// Far beyond real use. It ends a template that nests itself.
const DEEPEST: u32 = 10;

/// What the reviewer was shown, which the plan that runs may not exceed.
#[derive(Default, Serialize, Deserialize)]
struct Reviewed {
    allowed: BTreeMap<String, ApprovedAction>,
    previews: BTreeMap<String, Value>,
    captured: BTreeMap<String, Value>,
}

/// Stands for inputs in the child's goal, by which the parent knows which of them is in force.
pub(super) fn origin(inputs: &Value) -> Value {
    Value::from(Digest::of(&[&inputs.expose().to_string()]).as_str()).secret_if(inputs.has_secret())
}

pub(super) fn attributes(outputs: &Outputs) -> Value {
    outputs.iter().map(|(name, output)| (format!("Outputs.{name}"), output.value.clone())).collect()
}

pub(super) fn name_of(subject: &Subject) -> Option<String> {
    let id = subject.observed.as_ref()?.physical_id.expose_text()?;
    Some(parse_stack_id(&id)?.0.to_owned())
}

impl ParentContext {
    /// The first free one of a fixed series, so that a child made again gets back what it retained.
    pub(super) fn free_name(&self, logical_id: &str) -> Result<String> {
        let stack = self.parent.name.as_str();
        let mut attempt = 0_u32;
        loop {
            let object = ObjectId::new(format!("{stack}/{logical_id}/{attempt}"));
            let name = NameSeed { stack, logical_id, object: &object }.standard(128);
            if self.child(&name)?.is_none() {
                return Ok(name);
            }
            attempt += 1;
        }
    }

    pub(super) async fn capture(&self, inputs: &Value) -> std::result::Result<Value, Fault> {
        let Some(location) = inputs.get("TemplateURL").and_then(Value::expose_text) else {
            return Ok(Value::Null);
        };
        // A CDK asset is not in its bucket until the deployment starts.
        let asset =
            self.desired.uploads.iter().find(|upload| location.ends_with(&format!("/{}", upload.key)));
        let text = match asset {
            _ if is_local(&location) && self.policy.is_confined => return Err(Fault::permanent(CONFINED)),
            _ if is_local(&location) => read_local(Path::new(&*location)).map_err(Fault::permanent)?,
            Some(asset) => read_local(&asset.path).map_err(Fault::permanent)?,
            None => self.engine.fetch(&location).await?.into(),
        };
        let template = belay_template::Template::parse(&text.expose_text().unwrap_or_default());
        let holds_secret = template.map_or(true, |template| template.text_holds_secret());
        Ok(Value::from_iter([(TEMPLATE, text.secret_if(holds_secret))]))
    }

    /// `None` if it is not known yet which template it has.
    async fn source(&self, inputs: &Value) -> Result<Option<Source>> {
        let captured =
            if inputs.get(TEMPLATE).is_some() { inputs.clone() } else { self.capture(inputs).await? };
        let (Some(text), Some(location)) = (
            captured.get(TEMPLATE).and_then(Value::expose_text),
            inputs.get("TemplateURL").and_then(Value::expose_text),
        ) else {
            return Ok(None);
        };
        let folder = Path::new(&*location).parent().filter(|_| is_local(&location));
        let folder = folder.map_or_else(|| self.desired.folder.clone(), PathBuf::from);
        let source = Source::template(location.into_owned(), text.as_bytes(), folder, BTreeMap::new());
        let parameters = inputs.get("Parameters").and_then(Value::as_map).cloned().unwrap_or_default();
        let topics = inputs.get("NotificationARNs").and_then(Value::as_list).unwrap_or_default();
        let templates = self.desired.uploads.iter().filter(|upload| {
            upload.packaging == Packaging::File && upload.key.ends_with(".json") && upload.path.exists()
        });
        Ok(Some(
            source
                .map_err(Error::Template)?
                .with_values(parameters)
                .with_tags(tags_in(inputs))
                .with_topics(topics.iter().filter_map(|topic| Some(topic.expose_text()?.into())).collect())
                .with_capabilities(self.desired.options.capabilities.clone())
                .with_uploads(templates.cloned().collect())
                .with_origin(origin(inputs)),
        ))
    }

    /// The child's share of the parent's policy. The engine is under the parent's role already.
    pub(super) fn child_policy(&self, call: &Token, hold: bool) -> Result<OperationPolicy> {
        let depth = self.parent.parent.as_ref().map_or(0, |parent| parent.depth) + 1;
        if depth > DEEPEST {
            let message = format!("stacks are nested more than {DEEPEST} deep");
            return Err(Error::refused(message, "check that no template nests itself"));
        }
        let parent =
            Parent { id: self.parent.id(None), root_id: self.parent.root_id(), depth, call: call.clone() };
        let Request { role_arn, via, disable_rollback, .. } = self.policy.request.clone();
        Ok(OperationPolicy {
            on_failure: OnFailure::Rollback,
            recipients: Vec::new(),
            stack_policy: None,
            guards: Default::default(),
            request: Request { role_arn, via, disable_rollback, ..Request::default() },
            parent: Some(parent),
            hold,
            ..self.policy.clone()
        })
    }

    async fn plan_child(&self, name: &str, source: Source, policy: OperationPolicy) -> Result<Plan> {
        let prepared = self.engine.prepare_placed(name, source).await?;
        Ok(self.engine.plan(prepared, policy, &self.control).await?.0)
    }

    pub(super) async fn preview(&self, proposal: Proposal<'_>) -> Result<Preview> {
        let notes = vec!["what changes inside it is known only when its turn comes".into()];
        let unknown = Preview { has_work: true, notes, attributes: Value::Unknown, ..Preview::default() };
        let is_opaque = proposal.inputs.get("Parameters") == Some(&Value::Unknown);
        let Some(source) = self.source(proposal.inputs).await?.filter(|_| !is_opaque) else {
            return Ok(unknown);
        };
        let name = match proposal.existing.and_then(name_of) {
            Some(name) => name,
            None => self.free_name(proposal.logical_id)?,
        };
        let plan =
            self.plan_child(&name, source.previewing(), self.child_policy(&Token::new(""), true)?).await?;
        let (Task::Deploy(Deployment { allowed, previews, desired, .. }), false) =
            (plan.operation.task, plan.is_partial)
        else {
            return Ok(unknown);
        };
        let previews =
            previews.into_iter().map(|(logical_id, previewed)| (logical_id, previewed.saved)).collect();
        let reviewed = Reviewed { allowed, previews, captured: desired.captured.clone() };
        let is_vague = proposal.inputs.has_unknown() && proposal.existing.is_some();
        Ok(Preview {
            parts: plan.summary.changes,
            has_work: !plan.is_idle,
            attributes: attributes(&plan.foreseen),
            notes: Vec::from_iter(
                is_vague.then(|| "a condition on a value that is not known yet may remove more".into()),
            ),
            saved: serde_json::to_value(reviewed).and_then(serde_json::from_value).unwrap_or_default(),
        })
    }

    /// The plan to run, which is no more destructive than the preview that was `saved`.
    pub(super) async fn plan_within(
        &self,
        name: &str,
        inputs: &Value,
        saved: &Value,
        mut policy: OperationPolicy,
    ) -> Result<Plan> {
        let reviewed: Option<Reviewed> = serde_json::to_value(saved).and_then(serde_json::from_value).ok();
        let source =
            self.source(inputs).await?.ok_or_else(|| Fault::permanent("`TemplateURL` is not text"))?;
        let source =
            source.with_captured(reviewed.as_ref().map(|each| each.captured.clone()).unwrap_or_default());
        let minutes = inputs.get("TimeoutInMinutes").and_then(|minutes| minutes.expose_text()?.parse().ok());
        policy.request.timeout_minutes =
            minutes.filter(|_| self.child(name).is_ok_and(|child| child.is_none()));
        let mut plan = self.plan_child(name, source, policy).await?;
        // What it imports from a sibling may have changed since, which no preview can foresee.
        reviewed.iter().for_each(|reviewed| plan.keep_within(&reviewed.allowed));
        if let (Task::Deploy(deployment), Some(mut reviewed)) = (&mut plan.operation.task, reviewed) {
            for (logical_id, previewed) in &mut deployment.previews {
                if let Some(saved) = reviewed.previews.remove(logical_id).filter(|saved| !saved.is_null()) {
                    previewed.saved = saved;
                }
            }
        }
        Ok(plan)
    }
}
