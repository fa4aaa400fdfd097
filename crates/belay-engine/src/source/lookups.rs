//! Reads dynamic references and documents from the cloud.

use belay_core::model::Upload;
use belay_core::provider::Fault;
use belay_core::review::Sources;
use belay_core::{Question, Value};
use futures_util::future::join_all;

use super::files::read_local;
use crate::context::EngineContext;

/// The answers to a resource's dynamic references: all of them, or why not.
pub async fn resolve(cx: &EngineContext, questions: Vec<Question>) -> Result<Vec<(Question, Value)>, Fault> {
    let found = join_all(questions.iter().map(|question| cx.cloud().lookup.look_up(question))).await;
    let answer = |(question, found): (Question, Result<Option<Value>, Fault>)| match found {
        Ok(Some(value)) => Ok((question.clone(), value.secret_if(question.is_secure()))),
        Ok(None) => Err(Fault::permanent(absence(&question))),
        Err(fault) => Err(Fault { message: format!("cannot read {question}: {fault}"), ..fault }),
    };
    questions.into_iter().zip(found).map(answer).collect()
}

/// The text at an S3 location.
pub async fn fetch(cx: &EngineContext, location: &str) -> Result<String, Fault> {
    let question = Question::Document(location.to_owned());
    let text = cx.cloud().lookup.look_up(&question).await?;
    Ok(text.as_ref().and_then(Value::expose_text).ok_or_else(|| Fault::permanent(absence(&question)))?.into())
}

/// The text at an S3 location as a review has it, or else as it is now. A CDK asset among `uploads`
/// is not in its bucket until the deployment starts.
pub async fn fetch_reviewed(
    cx: &EngineContext,
    location: &str,
    reviewed: &Sources,
    uploads: &[Upload],
) -> Result<Value, Fault> {
    let asset = uploads.iter().find(|upload| location.ends_with(&format!("/{}", upload.key)));
    match (reviewed.answers.get(&Question::Document(location.to_owned())), asset) {
        (Some(text), _) => Ok(text),
        (None, Some(asset)) => read_local(&asset.path).map_err(Fault::permanent),
        (None, None) => fetch(cx, location).await.map(Value::from),
    }
}

pub(crate) fn absence(question: &Question) -> String {
    match question {
        Question::Export(name) => format!("No export named {name} found"),
        _ => format!("{question} does not exist"),
    }
}
