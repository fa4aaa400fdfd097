//! From a nested stack's inputs to its plan: once for the reviewer, and again when its turn comes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use belay_core::change::Change;
use belay_core::ids::{Digest, Token};
use belay_core::model::{OperationPolicy, Outputs, Packaging};
use belay_core::provider::{Fault, MemberApproval, Preview, Proposal};
use belay_core::review::Sources;
use belay_core::{Question, Value};

use super::children::{Children, name_of};
use super::rules::tags_in;
use crate::context::{Error, PreviewedStack, Result, locate};
use crate::planning::{self, Plan};
use crate::source::Source;
use crate::source::files::{CONFINED, is_local, read_local};
use crate::source::lookups::fetch_reviewed;

/// The input that holds the child's text.
const TEMPLATE: &str = "Template";

/// Stands for inputs in the child's desired state, by which the parent knows which of them is in force.
pub(super) fn origin(inputs: &Value) -> Value {
    let mut inputs = inputs.clone();
    // The parent's record follows the checkout from folder to folder, while the child is left alone.
    if let Value::Map(map) = &mut inputs
        && map.contains_key(TEMPLATE)
    {
        map.remove("TemplateURL");
    }
    origin_in_0_1(&inputs)
}

pub(super) fn origin_in_0_1(inputs: &Value) -> Value {
    Value::from(Digest::of(&[&inputs.expose().to_string()]).as_str()).secret_if(inputs.has_secret())
}

pub(super) fn attributes(outputs: &Outputs) -> Value {
    outputs.iter().map(|(name, output)| (format!("Outputs.{name}"), output.value.clone())).collect()
}

fn location_in(inputs: &Value) -> Option<String> {
    inputs.get("TemplateURL")?.expose_text().map(String::from)
}

async fn read_template(
    children: &Children,
    location: &str,
    reviewed: &Sources,
) -> std::result::Result<Value, Fault> {
    let is_reviewed = reviewed.answers.get(&Question::Document(location.to_owned())).is_some();
    let text = match is_local(location) {
        true if children.parent.policy.api.is_confined => return Err(Fault::permanent(CONFINED)),
        true if !is_reviewed => read_local(Path::new(location)).map_err(Fault::permanent)?,
        _ => fetch_reviewed(&children.cx, location, reviewed, &children.parent.uploads).await?,
    };
    let bytes = text.expose_text().unwrap_or_default().into_owned().into_bytes();
    let source = Source::template(String::new(), &bytes, PathBuf::new(), BTreeMap::new());
    Ok(text.secret_if(source.map_or(true, |source| source.text().has_secret())))
}

pub(super) async fn capture(children: &Children, inputs: &Value) -> std::result::Result<Value, Fault> {
    let Some(location) = location_in(inputs) else { return Ok(Value::Null) };
    Ok(Value::from_iter([(TEMPLATE, read_template(children, &location, &Sources::default()).await?)]))
}

/// The child's text. Its location may hang on another resource, and then the inputs do not have it.
async fn template_of(
    children: &Children,
    inputs: &Value,
    location: &str,
    reviewed: &Sources,
) -> Result<Value> {
    match inputs.get(TEMPLATE) {
        Some(text) => Ok(text.clone()),
        None => Ok(read_template(children, location, reviewed).await?),
    }
}

fn source(children: &Children, inputs: &Value, location: &str, text: &Value) -> Result<Source> {
    let parent = &children.parent;
    let folder = Path::new(location).parent().filter(|_| is_local(location));
    let folder = folder.map_or_else(|| parent.folder.clone(), PathBuf::from);
    let text = text.expose_text().unwrap_or_default();
    let source = Source::template(location.to_owned(), text.as_bytes(), folder, BTreeMap::new());
    let parameters = inputs.get("Parameters").and_then(Value::as_map).cloned().unwrap_or_default();
    let topics = inputs.get("NotificationARNs").and_then(Value::as_list).unwrap_or_default();
    let templates = parent.uploads.iter().filter(|upload| {
        upload.packaging == Packaging::File
            && upload.sha256.is_none()
            && upload.key.ends_with(".json")
            && upload.path.exists()
    });
    Ok(source
        .map_err(Error::Template)?
        .with_values(parameters)
        .with_tags(tags_in(inputs))
        .with_topics(topics.iter().filter_map(|topic| Some(topic.expose_text()?.into())).collect())
        .with_capabilities(parent.options.capabilities.clone())
        .with_uploads(templates.cloned().collect())
        .with_origin(origin(inputs)))
}

async fn plan(children: &Children, name: &str, source: Source, policy: OperationPolicy) -> Result<Plan> {
    let located = planning::prepare_placed(&children.cx, name, source).await?;
    Ok(planning::plan(&children.cx, located, policy, &children.parent.control).await?.0)
}

pub(super) async fn preview(children: &Children, proposal: Proposal<'_>) -> Result<Preview> {
    let name =
        proposal.existing.and_then(name_of).map_or_else(|| children.free_name(proposal.logical_id), Ok)?;
    let mut sources = proposal.sources.cloned().unwrap_or_default();
    let (preview, previewed) = match foresee(children, &name, &proposal, &mut sources).await {
        Ok(Some(plan)) => {
            let (mut preview, previewed) = plan.into_preview();
            preview.attributes = attributes(&previewed.foreseen);
            preview
                .review
                .iter_mut()
                .for_each(|review| review.sources.answers.extend(sources.answers.clone()));
            (preview, previewed)
        }
        // Through the API, what is wrong with a child fails it when its turn comes, if it still is.
        Err(error) if !children.parent.policy.api.fails_late => return Err(error),
        Ok(None) | Err(_) => {
            let id = proposal
                .existing
                .and_then(|subject| subject.observed.as_ref())
                .map(|observed| &observed.physical_id);
            let changes = id.map_or(Ok(Vec::new()), |id| contents(children, id, false))?;
            let lineage = children.cx.fresh_lineage();
            (
                Preview::of_anything(changes.clone(), sources),
                PreviewedStack::unplanned(name, lineage, changes),
            )
        }
    };
    children.parent.note_preview(proposal.logical_id, previewed);
    Ok(preview)
}

/// `None` if the child cannot be planned before its turn. A template that is read only now joins `sources`.
async fn foresee(
    children: &Children,
    name: &str,
    proposal: &Proposal<'_>,
    sources: &mut Sources,
) -> Result<Option<Plan>> {
    let inputs = proposal.inputs;
    let Some(location) = location_in(inputs) else { return Ok(None) };
    let text = template_of(children, inputs, &location, sources).await?;
    if inputs.get(TEMPLATE).is_none() {
        sources.answers.record(&Question::Document(location.clone()), text.clone(), false);
    }
    if inputs.get("Parameters") == Some(&Value::Unknown) {
        return Ok(None);
    }
    let source = source(children, inputs, &location, &text)?.reviewed(sources.clone(), None);
    let source = source.previewing().after(proposal.pending_writes);
    let plan =
        plan(children, name, source, children.policy(proposal.logical_id, &Token::new(""), true)).await?;
    if plan.is_partial {
        // The sources that could be read are part of the review all the same.
        let template = std::mem::replace(sources, plan.review().sources).answers;
        sources.answers.extend(template);
        return Ok(None);
    }
    Ok(Some(plan))
}

/// What deleting the child does.
pub(super) fn contents(children: &Children, id: &Value, is_certain: bool) -> Result<Vec<Change>> {
    let (cx, policy) = (&children.cx, &children.parent.policy);
    let Some(child) = locate::by_id(cx, &id.to_string())?.filter(|child| !child.stack.is_deleted()) else {
        return Ok(Vec::new());
    };
    if is_certain && !policy.api.fails_late {
        cx.store(|store, _| {
            store.check_unimported_outside(&child.key, &child.stack, &children.parent.family())
        })?;
    }
    planning::stack_contents(cx, &child, policy, is_certain)
}

/// The plan to run, which reads what the review read, and goes no further than the review.
pub(super) async fn plan_within(
    children: &Children,
    name: &str,
    inputs: &Value,
    approval: &MemberApproval,
    mut policy: OperationPolicy,
) -> Result<Plan> {
    let location = location_in(inputs).ok_or_else(|| Fault::permanent("`TemplateURL` is not text"))?;
    let text = template_of(children, inputs, &location, &approval.sources).await?;
    let source = source(children, inputs, &location, &text)?
        .reviewed(approval.sources.clone(), approval.approved.clone());
    let minutes = inputs.get("TimeoutInMinutes").and_then(|minutes| minutes.expose_text()?.parse().ok());
    policy.request.timeout_minutes =
        minutes.filter(|_| children.find(name).is_ok_and(|child| child.is_none()));
    plan(children, name, source, policy).await
}
