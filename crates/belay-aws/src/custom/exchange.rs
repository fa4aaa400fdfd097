//! One request to a custom resource's handler, and the wait for its response.
//!
//! 1. The response's location is checkpointed before the request is sent. No checkpoint means no request.
//! 2. A Create or an Update that may have been sent is never sent again: either could make a second resource.
//! 3. The wait ends only with the response or at the deadline, even if the operation starts to roll back.

use std::time::Duration;

use belay_core::Value;
use belay_core::ids::Place;
use belay_core::provider::{Action, BackoffKind, Call, Context, Fault, NameSeed, Note, Observed, Outcome};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::deadline::Deadline;
use super::record::from_record;
use super::request::{self, RequestIds, ServiceToken};
use super::response::HandlerResponse;
use crate::base::{AwsFailure, AwsSession, Result};
use crate::staging::{Inbox, Staging};

const LONGEST_TIMEOUT: u64 = 3600;
/// Longer than any timeout, so that a late response to a Create still tells what to delete.
const URL_VALID_FOR: Duration = Duration::from_secs(2 * LONGEST_TIMEOUT);

/// In seconds. `None` if it is invalid.
pub(super) fn timeout(properties: &Value) -> Option<u64> {
    let Some(given) = properties.get("ServiceTimeout") else { return Some(LONGEST_TIMEOUT) };
    given.expose_text()?.parse().ok().filter(|seconds| (1..=LONGEST_TIMEOUT).contains(seconds))
}

/// The checkpoint. Once the response has been read, it is stored beside these fields.
#[derive(Clone, Serialize, Deserialize)]
struct SentRequest {
    inbox: Inbox,
    ids: RequestIds,
    deadline: Deadline,
    /// False while the request may or may not have been handed over.
    is_sent: bool,
}

#[derive(Serialize, Deserialize)]
struct Memo {
    place: Place,
    /// A Create that got no response in time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unanswered: Option<SentRequest>,
}

struct Exchange<'a> {
    staging: &'a Staging,
    type_name: &'a str,
    call: &'a Call,
    s: AwsSession<'a, aws_sdk_s3::Client>,
    memo: Option<Memo>,
}

pub(super) async fn run(staging: &Staging, type_name: &str, call: &Call, cx: &dyn Context) -> Outcome {
    let outcome = async { Exchange::open(staging, type_name, call, cx).await?.run().await };
    outcome.await.unwrap_or_else(|failure| match cx.checkpoint().is_null() {
        true => Outcome::Refused(failure.into()),
        false => Outcome::Unknown(failure.into()),
    })
}

impl<'a> Exchange<'a> {
    async fn open(
        staging: &'a Staging,
        type_name: &'a str,
        call: &'a Call,
        cx: &'a dyn Context,
    ) -> Result<Exchange<'a>> {
        let s = AwsSession::open(&staging.connection, &call.subject, cx, false).await?;
        let memo: Option<Memo> =
            call.subject.observed.as_ref().map_or(Ok(None), |it| from_record(&it.memo))?;
        if let Some(Memo { place: home, .. }) = memo.as_ref().filter(|memo| memo.place != s.place) {
            return Err(AwsFailure::permanent(format!(
                "it belongs in {home}, but the credentials lead to {}: \
                 choose others with --profile, --role-arn or --region",
                s.place
            )));
        }
        Ok(Exchange { staging, type_name, call, s, memo })
    }

    async fn run(&self) -> Result<Outcome> {
        let checkpoint = self.s.cx.checkpoint();
        let sent_request = match from_record::<SentRequest>(&checkpoint)? {
            None => self.send_request().await?,
            Some(sent_request) if sent_request.is_sent || checkpoint.get("answer").is_some() => sent_request,
            Some(sent_request) => self.resume_in_doubt(sent_request).await?,
        };
        let answer = match checkpoint.get("answer") {
            Some(stored) => HandlerResponse::from_stored(stored),
            None => match self.await_response(&sent_request).await? {
                Some(answer) => answer,
                None => return Ok(self.timed_out(sent_request)),
            },
        };
        // The response may hold secrets, so it is deleted from the bucket as soon as the journal has it.
        let mut stored = Value::from(json!(sent_request));
        if let Value::Map(map) = &mut stored {
            map.insert("answer".to_owned(), answer.stored());
        }
        self.s.cx.save(stored).await?;
        if let Err(failure) = sent_request.inbox.empty(&self.s).await {
            self.note_progress(format!(
                "its answer stays in {}: {}",
                sent_request.inbox.location(),
                Fault::from(failure)
            ));
        }
        Ok(self.outcome_of(answer))
    }

    async fn send_request(&self) -> Result<SentRequest> {
        let target = self.target()?;
        let ids = RequestIds::of(self.call);
        let inbox = Inbox::open(self.staging, &ids.request).await?;
        // If belay cannot read the response, that must show before the handler has done anything.
        inbox.read(&self.s, None).await?;
        // A function that starts too soon keeps its stale permissions, and a Create cannot be sent again.
        self.s.lag().await_permissions(self.s.cx).await?;
        let body = self.body(&inbox, &ids).await?;
        let mut sent_request =
            SentRequest { inbox, ids, deadline: Deadline::after(self.timeout()), is_sent: false };
        self.s.cx.save(json!(sent_request).into()).await?;
        if let Err(failure) = target.send(&self.s, body).await {
            if !failure.may_have_landed() {
                self.s.cx.save(Value::Null).await?;
            }
            return Err(failure);
        }
        (sent_request.is_sent, sent_request.deadline) = (true, Deadline::after(self.timeout()));
        self.s.cx.save(json!(sent_request).into()).await?;
        Ok(sent_request)
    }

    async fn resume_in_doubt(&self, mut sent_request: SentRequest) -> Result<SentRequest> {
        if sent_request.inbox.read(&self.s, None).await?.is_some() {
            return Ok(sent_request);
        }
        if self.call.action != Action::Delete {
            let left = sent_request.deadline.left().as_secs();
            self.note_progress(format!(
                "its handler may have been asked, so belay waits up to {left} s for an answer"
            ));
            return Ok(sent_request);
        }
        let body = self.body(&sent_request.inbox, &sent_request.ids).await?;
        self.target()?.send(&self.s, body).await?;
        (sent_request.is_sent, sent_request.deadline) = (true, Deadline::after(self.timeout()));
        self.s.cx.save(json!(sent_request).into()).await?;
        Ok(sent_request)
    }

    fn target(&self) -> Result<ServiceToken> {
        let (properties, recorded) = (request::properties(self.call), &self.call.subject.inputs);
        let token = |properties: &Value| properties.get("ServiceToken").map(Value::expose);
        if token(properties) != token(recorded) {
            let hint = "give the resource a new logical id, so that the old handler deletes what it made";
            return Err(Fault::permanent("`ServiceToken` cannot be changed").with_detail(hint).into());
        }
        let region = &self.s.place.region;
        ServiceToken::of(properties).filter(|target| target.region == *region).ok_or_else(|| {
            AwsFailure::permanent(format!(
                "`ServiceToken` must be a Lambda function or an SNS topic in {region}"
            ))
        })
    }

    fn timeout(&self) -> u64 {
        timeout(request::properties(self.call)).unwrap_or(LONGEST_TIMEOUT)
    }

    async fn body(&self, inbox: &Inbox, ids: &RequestIds) -> Result<String> {
        let late = match self.memo.as_ref().and_then(|memo| memo.unanswered.as_ref()) {
            Some(create) => {
                create.inbox.read(&self.s, None).await?.map(|it| HandlerResponse::read(it, &create.ids))
            }
            None => None,
        };
        let physical_id = (self.call.action != Action::Create)
            .then(|| late.and_then(|answer| answer.physical_id).unwrap_or_else(|| self.physical_id()));
        let url = inbox.url(&self.s, URL_VALID_FOR).await?;
        Ok(request::body(self.call, self.type_name, ids, physical_id.as_deref(), &url))
    }

    /// The recorded id. Until a handler has given one, it is made up as CloudFormation does.
    fn physical_id(&self) -> String {
        let subject = &self.call.subject;
        let marks = &subject.marks;
        match subject.observed.as_ref().and_then(|observed| observed.physical_id.expose_text()) {
            Some(id) => id.into_owned(),
            None => NameSeed { stack: &marks.stack, logical_id: &marks.logical_id, object: &marks.object }
                .standard(255),
        }
    }

    async fn await_response(&self, sent_request: &SentRequest) -> Result<Option<HandlerResponse>> {
        let mut wait = sent_request.deadline.wait(BackoffKind::Poll, "its handler's answer");
        loop {
            let is_last_look = sent_request.deadline.left().is_zero();
            let message = sent_request.inbox.read(&self.s, None).await?;
            if message.is_some() || is_last_look {
                return Ok(message.map(|message| HandlerResponse::read(message, &sent_request.ids)));
            }
            self.s.cx.pause(&mut wait).await?;
        }
    }

    fn observed(&self, physical_id: String, attributes: Value, unanswered: Option<SentRequest>) -> Observed {
        let memo = json!(Memo { place: self.s.place.clone(), unanswered }).into();
        Observed { attributes, memo, ..Observed::new(physical_id) }
    }

    fn timed_out(&self, sent_request: SentRequest) -> Outcome {
        let (kind, seconds) = (request::kind(&self.call.action), self.timeout());
        let doubt = if sent_request.is_sent { "" } else { ", which may never have reached it," };
        let fault =
            Fault::permanent(format!("its handler did not answer the {kind}{doubt} within {seconds} s"))
                .with_detail(
                    "see the handler's logs: it must PUT an answer to `ResponseURL`, even when it fails",
                );
        let made = (self.call.action == Action::Create)
            .then(|| self.observed(self.physical_id(), Value::Null, Some(sent_request)));
        Outcome::Partial(made, fault)
    }

    fn outcome_of(&self, HandlerResponse { physical_id, data, failure }: HandlerResponse) -> Outcome {
        let id = physical_id.unwrap_or_else(|| self.physical_id());
        let is_another = id != self.physical_id();
        let observed = self.observed(id, data, None);
        match (&self.call.action, failure.map(Fault::permanent)) {
            (Action::Delete, None) => Outcome::Gone,
            (Action::Delete, Some(fault)) => Outcome::Partial(None, fault),
            (Action::Create, None) => Outcome::Applied(observed),
            // The handler may have created a resource, so the rollback sends a Delete.
            (Action::Create, Some(fault)) => Outcome::Partial(Some(observed), fault),
            (_, None) if is_another => Outcome::Replaced(observed),
            (_, None) => Outcome::Applied(observed),
            (_, Some(fault)) => Outcome::Partial(is_another.then_some(observed), fault),
        }
    }

    fn note_progress(&self, message: String) {
        self.s.cx.note(Note::Message(message));
    }
}
