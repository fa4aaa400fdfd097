//! Finds the answers to what a template asks of the outside.

use std::collections::BTreeMap;
use std::path::Path;

use belay_core::ids::Place;
use belay_core::model::Policy;
use belay_core::provider::Fault;
use belay_core::{Question, Value};
use belay_template::{Answer, Answers, Pseudo};
use futures_util::future::join_all;

use crate::engine::Engine;
use crate::error::Result;
use crate::source::{Bound, Source};

/// An answer can raise a new question, as an included document may, but not for ever.
const MOST_ROUNDS: usize = 32;

/// Who is asking.
pub(crate) struct Asker<'a> {
    /// `None` while it is not known whether the stack uses AWS, which is then left unasked.
    pub place: Option<&'a Place>,
    pub root_id: &'a str,
    pub policy: &'a Policy,
    /// A missing export binds as unknown, since it may be there when it is needed.
    pub is_patient: bool,
}

#[derive(Default)]
pub(crate) struct Inquiry {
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
        asker: &Asker<'_>,
    ) -> Result<(Bound, Inquiry)> {
        let mut inquiry = Inquiry { answers: source.extras.answers.clone(), ..Inquiry::default() };
        let mut bound = source.bind(pseudo.clone(), &inquiry.answers, false);
        for _ in 0..MOST_ROUNDS {
            let open = bound.questions.iter().filter(|question| !inquiry.answers.contains_key(question));
            let open: Vec<Question> = open.cloned().collect();
            let before = inquiry.answers.len();
            let found =
                join_all(open.iter().map(|question| self.answer(question, source.folder(), asker))).await;
            for (question, found) in open.into_iter().zip(found) {
                let answer = match (found?, &question) {
                    (Found::Unasked, _) => continue,
                    (Found::Here(value), Question::Export(name)) => {
                        inquiry.imports.insert(name.clone(), value.clone());
                        Ok(value)
                    }
                    (Found::Nowhere, Question::Export(name)) if asker.is_patient => {
                        inquiry.missing_exports.push(name.clone());
                        Ok(Value::Unknown)
                    }
                    (Found::Nowhere, Question::Export(_)) => Err(absence(&question)),
                    (Found::Nowhere, _) => Err("it does not exist".to_owned()),
                    (Found::Here(value), _) => Ok(value),
                    (Found::Outside(answer), _) => answer,
                };
                inquiry.answers.insert(question, answer);
            }
            if inquiry.answers.len() == before {
                break;
            }
            bound = source.bind(pseudo.clone(), &inquiry.answers, false);
        }
        inquiry.imports.retain(|name, _| bound.questions.contains(&Question::Export(name.clone())));
        Ok((bound, inquiry))
    }

    async fn answer(&self, question: &Question, folder: &Path, asker: &Asker<'_>) -> Result<Found> {
        match question {
            Question::Document(location) if is_local(location) => {
                let is_confined = asker.policy.is_confined;
                return Ok(Found::Outside(if is_confined {
                    Err(CONFINED.into())
                } else {
                    read_local(&folder.join(location))
                }));
            }
            Question::Export(name) => {
                if let Some(value) = self
                    .store(|store, _| store.export(name, asker.place, !asker.policy.is_tied, asker.root_id))?
                {
                    return Ok(Found::Here(value));
                }
            }
            _ => {}
        }
        if asker.place.is_none() {
            return Ok(Found::Unasked);
        }
        Ok(match self.cloud.lookup.look_up(question).await {
            Ok(Some(value)) => Found::Outside(Ok(value)),
            Ok(None) => Found::Nowhere,
            // CloudFormation is only the second place to look, and may not be there to ask.
            Err(_) if asker.is_patient && matches!(question, Question::Export(_)) => Found::Nowhere,
            Err(fault) if matches!(question, Question::Export(_)) => Found::Outside(Err(format!(
                "{} in this state, and CloudFormation could not be asked: {fault}",
                absence(question)
            ))),
            Err(fault) => Found::Outside(Err(fault.message)),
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

enum Found {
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
