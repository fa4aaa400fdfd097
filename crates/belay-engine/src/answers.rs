//! Finds the answers to what a template asks of the outside.

use std::collections::BTreeMap;
use std::path::Path;

use belay_core::ids::Place;
use belay_core::model::OperationPolicy;
use belay_core::provider::Fault;
use belay_core::{Question, Value};
use belay_template::{Answer, Answers, Pseudo};
use futures_util::future::join_all;

use crate::engine::Engine;
use crate::error::Result;
use crate::source::{BoundSource, Source};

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
}

#[derive(Default)]
pub(crate) struct LookupResults {
    pub answers: Answers,
    /// The exports that came from this store.
    pub imports: BTreeMap<String, Value>,
    /// Those that a patient asker did not find.
    pub missing_exports: Vec<String>,
}

pub(crate) fn is_local(location: &str) -> bool {
    !location.contains("://")
}

/// A local file as text. Confinement is the caller's to check.
pub(crate) fn read_local(path: &Path) -> Answer {
    let failed = |problem: String| format!("cannot read {}: {problem}", path.display());
    let metadata = std::fs::metadata(path).map_err(|error| failed(error.to_string()))?;
    if !metadata.is_file() || metadata.len() > belay_template::MAX_BYTES as u64 {
        return Err(failed(format!("it is not a file of at most {} MiB", belay_template::MAX_BYTES >> 20)));
    }
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    belay_template::decode(&bytes).map(Value::from).map_err(|error| failed(error.message))
}

pub(crate) const CONFINED: &str = "a template that arrives over the API cannot use the server's files or run \
    commands on it, unless the server has `--allow-commands`";

impl Engine {
    /// Binds, answers what that asks, and binds again until it asks nothing that can be answered.
    pub(crate) async fn bind(
        &self,
        source: &Source,
        pseudo: &Pseudo,
        scope: &LookupScope<'_>,
    ) -> Result<(BoundSource, LookupResults)> {
        let mut results =
            LookupResults { answers: source.extras.answers.clone(), ..LookupResults::default() };
        let mut bound = source.bind(pseudo.clone(), &results.answers, false);
        for _ in 0..MOST_ROUNDS {
            let open = bound.questions.iter().filter(|question| !results.answers.contains_key(question));
            let open: Vec<Question> = open.cloned().collect();
            let before = results.answers.len();
            let found =
                join_all(open.iter().map(|question| self.answer(question, source.folder(), scope))).await;
            for (question, found) in open.into_iter().zip(found) {
                let answer = match (found?, &question) {
                    (LookupOutcome::Unasked, _) => continue,
                    (LookupOutcome::Here(value), Question::Export(name)) => {
                        results.imports.insert(name.clone(), value.clone());
                        Ok(value)
                    }
                    (LookupOutcome::Nowhere, Question::Export(name)) if scope.is_patient => {
                        results.missing_exports.push(name.clone());
                        Ok(Value::Unknown)
                    }
                    (LookupOutcome::Nowhere, Question::Export(_)) => Err(absence(&question)),
                    (LookupOutcome::Nowhere, _) => Err("it does not exist".to_owned()),
                    (LookupOutcome::Here(value), _) => Ok(value),
                    (LookupOutcome::Outside(answer), _) => answer,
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
        &self,
        question: &Question,
        folder: &Path,
        scope: &LookupScope<'_>,
    ) -> Result<LookupOutcome> {
        match question {
            Question::Document(location) if is_local(location) => {
                let is_confined = scope.policy.is_confined;
                return Ok(LookupOutcome::Outside(if is_confined {
                    Err(CONFINED.into())
                } else {
                    read_local(&folder.join(location))
                }));
            }
            Question::Export(name) => {
                if let Some(value) = self
                    .store(|store, _| store.export(name, scope.place, !scope.policy.is_tied, scope.root_id))?
                {
                    return Ok(LookupOutcome::Here(value));
                }
            }
            _ => {}
        }
        if scope.place.is_none() {
            return Ok(LookupOutcome::Unasked);
        }
        Ok(match self.cloud.lookup.look_up(question).await {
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

    /// The answers to a resource's dynamic references: all of them, or why not.
    pub(crate) async fn resolve(
        &self,
        questions: Vec<Question>,
    ) -> std::result::Result<Vec<(Question, Value)>, Fault> {
        let found = join_all(questions.iter().map(|question| self.cloud.lookup.look_up(question))).await;
        let answer = |(question, found): (Question, std::result::Result<Option<Value>, Fault>)| match found {
            Ok(Some(value)) => Ok((question.clone(), value.secret_if(question.is_secure()))),
            Ok(None) => Err(Fault::permanent(absence(&question))),
            Err(fault) => Err(Fault { message: format!("cannot read {question}: {fault}"), ..fault }),
        };
        questions.into_iter().zip(found).map(answer).collect()
    }

    /// The text at an S3 location.
    pub async fn fetch(&self, location: &str) -> std::result::Result<String, Fault> {
        let question = Question::Document(location.to_owned());
        let text = self.cloud.lookup.look_up(&question).await?;
        Ok(text
            .as_ref()
            .and_then(Value::expose_text)
            .ok_or_else(|| Fault::permanent(absence(&question)))?
            .into())
    }
}

enum LookupOutcome {
    /// In this store.
    Here(Value),
    Outside(Answer),
    Nowhere,
    Unasked,
}

pub(crate) fn absence(question: &Question) -> String {
    match question {
        Question::Export(name) => format!("No export named {name} found"),
        _ => format!("{question} does not exist"),
    }
}
