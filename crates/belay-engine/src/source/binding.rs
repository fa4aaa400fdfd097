//! Binds a template, finding the answers to what it asks of the outside.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::ids::Place;
use belay_core::model::{DesiredState, OperationPolicy, Upload};
use belay_core::{Question, Value};
use belay_template::{Answer, Answers, Pseudo, TransformCall};
use futures_util::future::join_all;

use super::files::{CONFINED, is_local, read_local};
use super::input::{BoundSource, Source};
use super::lookups::absence;
use super::stack_outputs;
use super::transforms::{macros, serverless};
use crate::context::{EngineContext, Result};

/// An answer can raise a new question, as an included document may, but not for ever.
const MOST_ROUNDS: usize = 32;

/// Who is asking.
pub(crate) struct LookupScope<'a> {
    /// `None` while it is not known whether the stack uses AWS, which is then left unasked.
    pub place: Option<&'a Place>,
    pub root_id: &'a str,
    pub policy: &'a OperationPolicy,
    /// A missing export binds as unknown, since it may be there when it is needed.
    pub is_patient: bool,
    /// What the stack's SSM-typed parameters stood for when it was last deployed.
    pub earlier_values: &'a Value,
}

#[derive(Default)]
pub(crate) struct LookupResults {
    pub answers: Answers,
    /// The exports that came from this store.
    pub imports: BTreeMap<String, Value>,
    /// The exports that were not found, in a scope that tolerates that.
    pub missing_exports: Vec<String>,
    /// What the expanded template needs uploaded.
    uploads: Vec<Upload>,
    /// The exports of its own family, which this very deployment may change.
    of_family: BTreeSet<Question>,
}

impl LookupResults {
    /// Keeps the answers with the desired state, so that a later plan can be given the same.
    pub fn record_in(&self, desired: &mut DesiredState) {
        let has_secrets = [&desired.text, &desired.parameters, &desired.resolved_parameters]
            .into_iter()
            .any(Value::has_secret);
        for (question, answer) in
            self.answers.iter().filter(|(question, _)| !self.of_family.contains(question))
        {
            for value in answer.iter().filter(|value| !value.has_unknown()) {
                desired.answers.record(question, value.clone(), has_secrets);
            }
        }
        desired.imports.extend(self.imports.clone());
        for upload in &self.uploads {
            if !desired.uploads.contains(upload) {
                desired.uploads.push(upload.clone());
            }
        }
    }
}

/// Binds, answers what that asks, and binds again until it asks nothing that can be answered.
pub async fn bind(
    cx: &EngineContext,
    source: &Source,
    pseudo: &Pseudo,
    scope: &LookupScope<'_>,
) -> Result<(BoundSource, LookupResults)> {
    let mut results = LookupResults::default();
    let mut bound = source.bind(pseudo.clone(), &results.answers, false);
    for _ in 0..MOST_ROUNDS {
        let open = bound.questions.iter().filter(|question| !results.answers.contains_key(question));
        let open: Vec<Question> = open.cloned().collect();
        let before = results.answers.len();
        let found = join_all(open.iter().map(|question| answer(cx, question, source, scope))).await;
        for (question, found) in open.into_iter().zip(found) {
            let answer = match (found?, &question) {
                (LookupOutcome::Unasked, _) => continue,
                (LookupOutcome::InStore { value, is_of_family }, Question::Export(name)) => {
                    results.of_family.extend(is_of_family.then(|| question.clone()));
                    results.imports.insert(name.clone(), value.clone());
                    Ok(value)
                }
                (LookupOutcome::Nowhere, Question::Export(name)) if scope.is_patient => {
                    results.missing_exports.push(name.clone());
                    Ok(Value::Unknown)
                }
                (LookupOutcome::Nowhere, Question::Export(_)) => Err(absence(&question)),
                // A client may send back the value that a name stood for, in place of the name.
                (LookupOutcome::Nowhere, Question::Parameter { name, .. })
                    if scope
                        .earlier_values
                        .as_map()
                        .into_iter()
                        .flatten()
                        .any(|(_, it)| it.same_as(&name.as_str().into())) =>
                {
                    Ok(name.as_str().into())
                }
                (LookupOutcome::Nowhere, _) => Err("it does not exist".to_owned()),
                (LookupOutcome::InStore { value, is_of_family }, _) => {
                    results.of_family.extend(is_of_family.then(|| question.clone()));
                    Ok(value)
                }
                (LookupOutcome::Outside(answer), _) => answer,
                (LookupOutcome::Expanded(answer, uploads), _) => {
                    results.uploads.extend(uploads);
                    answer
                }
            };
            results.answers.insert(question, answer);
        }
        if results.answers.len() == before {
            break;
        }
        bound = source.bind(pseudo.clone(), &results.answers, false);
    }
    results.imports.retain(|name, _| bound.questions.contains(&Question::Export(name.clone())));
    Ok((bound, results))
}

async fn answer(
    cx: &EngineContext,
    question: &Question,
    source: &Source,
    scope: &LookupScope<'_>,
) -> Result<LookupOutcome> {
    let (reviewed, pending_writes) = (&source.extras.sources, &source.extras.pending_writes);
    if let Some(value) = cx.reads.get(belay_core::review::answer_key(question).as_str()) {
        return Ok(LookupOutcome::InStore { value: value.clone(), is_of_family: true });
    }
    match (question, reviewed.answers.get(question)) {
        // The import is recorded only if the export still has the reviewed value.
        (Question::Export(name), Some(value)) if reviewed.imports.contains(name) => {
            return Ok(LookupOutcome::InStore { value, is_of_family: false });
        }
        (Question::Transform(_), Some(value)) => {
            let text = value.expose_text().unwrap_or_default();
            let named = reviewed
                .uploads
                .iter()
                .filter(|upload| upload.sha256.is_some() && text.contains(&upload.key));
            let uploads = named.cloned().collect();
            return Ok(LookupOutcome::Expanded(Ok(value), uploads));
        }
        (_, Some(value)) => return Ok(LookupOutcome::Outside(Ok(value))),
        _ if pending_writes.iter().any(|write| write.affects(question)) => {
            return Ok(LookupOutcome::Outside(Ok(Value::Unknown)));
        }
        (Question::Document(location), _) if is_local(location) => {
            let is_confined = scope.policy.api.is_confined;
            return Ok(LookupOutcome::Outside(if is_confined {
                Err(CONFINED.into())
            } else {
                read_local(&source.folder().join(location))
            }));
        }
        (Question::Transform(call), _) => {
            let Some(place) = scope.place else { return Ok(LookupOutcome::Unasked) };
            if call.name != TransformCall::SERVERLESS {
                return Ok(LookupOutcome::Outside(macros::expand(cx, call, place).await?));
            }
            let is_confined = scope.policy.api.is_confined;
            let (answer, uploads) =
                serverless::expand(cx, call, source.folder(), &place.region, is_confined).await;
            return Ok(LookupOutcome::Expanded(answer, uploads));
        }
        (Question::StackOutput { .. }, _) => {
            return Ok(
                match stack_outputs::read(cx, question, scope.place, scope.policy.api.is_tied).await? {
                    // The stack may be deployed before this one's turn.
                    Some(Err(_)) if source.extras.is_preview => LookupOutcome::Outside(Ok(Value::Unknown)),
                    answer => answer.map_or(LookupOutcome::Unasked, LookupOutcome::Outside),
                },
            );
        }
        (Question::Export(name), _) => {
            let (with_unplaced, app) = (!scope.policy.api.is_tied, scope.policy.membership.app_id());
            let importer =
                belay_store::Importer { place: scope.place, with_unplaced, root: scope.root_id, app };
            let found = cx.store(|store, _| store.export(name, importer))?.map(|(export, _)| export);
            if let Some((export, value)) =
                found.as_ref().and_then(|export| Some((export, export.seen_from(scope.root_id)?)))
            {
                return Ok(LookupOutcome::InStore {
                    value: value.clone(),
                    is_of_family: export.root == scope.root_id,
                });
            }
        }
        _ => {}
    }
    if scope.place.is_none() {
        return Ok(LookupOutcome::Unasked);
    }
    Ok(match cx.cloud().lookup.look_up(question).await {
        Ok(Some(value)) => LookupOutcome::Outside(Ok(value)),
        Ok(None) => LookupOutcome::Nowhere,
        // CloudFormation is only the second place to look, and may not be there to ask.
        Err(_) if scope.is_patient && matches!(question, Question::Export(_)) => LookupOutcome::Nowhere,
        Err(fault) if matches!(question, Question::Export(_)) => LookupOutcome::Outside(Err(format!(
            "{} in this state, and CloudFormation could not be asked: {fault}",
            absence(question)
        ))),
        Err(fault) => LookupOutcome::Outside(Err(fault.message)),
    })
}

enum LookupOutcome {
    InStore { value: Value, is_of_family: bool },
    Outside(Answer),
    Expanded(Answer, Vec<Upload>),
    Nowhere,
    Unasked,
}
