//! What a stack exports and what it reads from other stacks, as far as its templates tell before it is planned.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_core::ids::Place;
use belay_core::model::{DesiredState, OperationPolicy, STACK_TYPE};
use belay_core::review::Sources;
use belay_core::{Question, Value};
use belay_template::{Answers, Expr, Pseudo, Resource};

use crate::context::{EngineContext, Result};
use crate::source::binding::{LookupScope, bind};
use crate::source::files::{is_local, read_local};
use crate::source::lookups::fetch_reviewed;
use crate::source::{BoundSource, Source};

/// The planner refuses a larger family.
const MOST_TEMPLATES: usize = 1001;

#[derive(Default)]
pub(super) struct StackSurvey {
    /// The stack's own template, without those nested in it.
    pub desired: Arc<DesiredState>,
    pub exports: BTreeSet<String>,
    pub has_late_exports: bool,
    /// The exports and the outputs that it asks for.
    pub questions: BTreeSet<Question>,
    /// Some template of the family cannot be read before its turn.
    pub is_partial: bool,
}

/// With an unknown for each reference.
pub(super) fn early_value(expr: &Expr) -> Value {
    expr.evaluate(&|_| Ok(Value::Unknown)).unwrap_or(Value::Unknown)
}

/// A template's faults are left to its plan.
pub(super) async fn survey(
    cx: &EngineContext,
    name: &str,
    place: Option<&Place>,
    source: Source,
) -> Result<StackSurvey> {
    let uploads = source.extras.uploads.clone();
    let (mut survey, mut open, mut count) = (StackSurvey::default(), vec![(Some(name), source)], 0);
    while let Some((name, source)) = open.pop() {
        let BoundSource { desired, questions, is_partial, .. } = bound(cx, name, place, source).await?;
        survey.questions.extend(questions.into_iter().filter(is_between_stacks));
        survey.is_partial |= is_partial;
        for export in desired.bound_template.outputs.iter().filter_map(|output| output.export_name.as_ref()) {
            match early_value(export).expose_text() {
                Some(name) => drop(survey.exports.insert(name.into_owned())),
                None => survey.has_late_exports = true,
            }
        }
        for child in desired.bound_template.resources.iter().filter(|it| it.type_name == STACK_TYPE) {
            count += 1;
            match if count < MOST_TEMPLATES {
                nested(cx, child, &desired.folder, &uploads).await
            } else {
                None
            } {
                Some(source) => open.push((None, source)),
                None => survey.is_partial = true,
            }
        }
        if name.is_some() {
            survey.desired = desired;
        }
    }
    survey.has_late_exports |= survey.is_partial;
    Ok(survey)
}

fn is_between_stacks(question: &Question) -> bool {
    matches!(question, Question::Export(_) | Question::StackOutput { .. })
}

async fn bound(
    cx: &EngineContext,
    name: Option<&str>,
    place: Option<&Place>,
    source: Source,
) -> Result<BoundSource> {
    let pseudo = Pseudo {
        stack_name: name.map(String::from),
        account: place.map(|place| place.account.clone()),
        region: place.map(|place| place.region.clone()),
        partition: place.map(|place| place.partition.clone()),
        ..Pseudo::default()
    };
    let bound = source.bind(pseudo.clone(), &Answers::new(), true);
    // Only these answers can change which names the template has.
    let matters = |question: &Question| {
        matches!(question, Question::Transform(_) | Question::Document(_) | Question::Parameter { .. })
    };
    if !bound.questions.iter().any(matters) {
        return Ok(bound);
    }
    let policy = &OperationPolicy::default();
    let scope = LookupScope { place, root_id: "", policy, is_patient: true, earlier_values: &Value::Null };
    Ok(bind(cx, &source.previewing(), &pseudo, &scope).await?.0)
}

async fn nested(
    cx: &EngineContext,
    resource: &Resource,
    folder: &Path,
    uploads: &[belay_core::model::Upload],
) -> Option<Source> {
    let properties = early_value(&resource.properties);
    let location = properties.get("TemplateURL")?.expose_text()?;
    let (text, folder) = match is_local(&location) {
        true => {
            let path = folder.join(&*location);
            (read_local(&path).ok()?, path.parent().map(PathBuf::from)?)
        }
        false => (fetch_reviewed(cx, &location, &Sources::default(), uploads).await.ok()?, folder.to_owned()),
    };
    let source =
        Source::template(String::new(), text.expose_text()?.as_bytes(), folder, BTreeMap::new()).ok()?;
    Some(
        source.with_values(properties.get("Parameters").and_then(Value::as_map).cloned().unwrap_or_default()),
    )
}
