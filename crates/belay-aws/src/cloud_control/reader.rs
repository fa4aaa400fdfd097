//! Reads resources through Cloud Control.

use std::time::Duration;

use aws_sdk_cloudcontrol::Client;
use belay_core::Value;
use belay_core::provider::{Fault, Note, Ownership, OwnershipTags};

use super::model::LiveResource;
use super::quirks::{self, LISTED_BY_NAME, OVERWRITES};
use super::resource_type::CloudControlType;
use crate::base::{AwsFailure, AwsSession, Poll, Result};

const MISSING: &[&str] = &["ResourceNotFoundException"];
/// What some read handlers answer for a resource whose parent is missing, or for a malformed identifier.
const BAD_IDENTIFIER_CODES: &[&str] =
    &["GeneralServiceException", "InvalidRequestException", "ValidationException"];
const MOST_PAGES: usize = 200;

#[derive(Clone, Copy)]
pub struct ResourceReader<'a> {
    pub s: &'a AwsSession<'a, Client>,
    pub resource_type: &'a CloudControlType,
}

/// Whether the name in the subject's inputs is in use.
pub enum NameStatus {
    Taken(LiveResource),
    Free,
    /// Only the create can tell.
    Unseen,
}

impl ResourceReader<'_> {
    /// Reads the resource once.
    pub async fn find(&self, identifier: &str) -> Result<Option<LiveResource>> {
        let request =
            self.s.client.get_resource().type_name(self.resource_type.type_name()).identifier(identifier);
        let is_busy = |failure: &AwsFailure| failure.is(&["ResourceConflictException"]);
        let answer = self.s.read(|| request.clone().send());
        let answer =
            answer.retry_while(is_busy, Duration::from_secs(60), "it to be readable").unless(MISSING).await?;
        let Some(answer) = answer else { return Ok(None) };
        let text =
            answer.resource_description.and_then(|description| description.properties).unwrap_or_default();
        let mut model =
            serde_json::from_str(&text).ok().filter(serde_json::Value::is_object).ok_or_else(|| {
                AwsFailure::permanent("GetResource answered with properties that are not a JSON object")
            })?;
        // Converts the model as the inputs were converted. Findings about the service's own values are
        // ignored.
        self.resource_type.schema.conform(&mut model);
        Ok(Some(LiveResource { identifier: identifier.to_owned(), model: Value::from(model) }))
    }

    /// Reads by an identifier that may be malformed, or may name nothing.
    pub async fn guess(&self, identifier: &str) -> Result<Option<LiveResource>> {
        match self.find(identifier).await {
            Err(failure) if failure.is(BAD_IDENTIFIER_CODES) => Ok(None),
            found => found,
        }
    }

    /// Reads until the resource exists and `is_current`, or until lag can no longer explain the result.
    pub async fn find_until(
        &self,
        identifier: &str,
        is_current: impl Fn(&LiveResource) -> bool + Send,
    ) -> Result<Option<LiveResource>> {
        self.reread(self.s.rereads(), identifier, is_current).await
    }

    /// Reads a resource that Cloud Control has just reported made.
    pub async fn find_new(&self, identifier: &str) -> Result<Option<LiveResource>> {
        self.reread(self.s.rereads_after_write(), identifier, |_| true).await
    }

    /// Whether the subject's resource has gone.
    pub async fn is_gone(&self, identifier: &str) -> Result<bool> {
        Ok(self.reread(self.s.rereads_of_subject(), identifier, |_| true).await?.is_none())
    }

    async fn reread(
        &self,
        mut rereads: Poll<'_>,
        identifier: &str,
        is_current: impl Fn(&LiveResource) -> bool + Send,
    ) -> Result<Option<LiveResource>> {
        loop {
            let live = self.find(identifier).await?;
            if live.as_ref().is_some_and(&is_current) || !rereads.again().await? {
                return Ok(live);
            }
        }
    }

    pub async fn find_consistent(&self, identifier: &str) -> Result<Option<LiveResource>> {
        self.find_until(identifier, |_| true).await
    }

    /// The resource to update or delete, or `None` if it is gone.
    pub async fn ours(&self, identifier: &str) -> Result<Option<LiveResource>> {
        let (subject, resource_type) = (self.s.subject, self.resource_type);
        let is_marked = |live: &LiveResource| resource_type.ownership(live, subject) != Ownership::Unmarked;
        let Some(live) = self.reread(self.s.rereads_of_subject(), identifier, is_marked).await? else {
            return Ok(None);
        };
        match resource_type.ownership(&live, subject) {
            Ownership::Ours => Ok(Some(live)),
            // Another object could take the name only after our resource was deleted.
            Ownership::Marked(marks) if marks.is_another_object(&subject.marks) => {
                let OwnershipTags { stack, logical_id, .. } = marks;
                let message =
                    format!("it is gone, and `{logical_id}` of the stack `{stack}` has its name now");
                self.s.cx.note(Note::Message(message));
                Ok(None)
            }
            ownership => {
                let tags = subject.marks.tags().map(|(key, value)| format!("{key}={value}")).join(", ");
                let detail =
                    format!("if it is this stack's and has only lost its tags, put them back: {tags}");
                Err(Fault::not_ours(identifier, &ownership).with_detail(detail).into())
            }
        }
    }

    pub async fn name(&self) -> Result<NameStatus> {
        let (inputs, type_name) = (&self.s.subject.inputs, self.resource_type.type_name());
        let identifier =
            match (self.resource_type.identifier(inputs, &self.s.place), self.resource_type.name(inputs)) {
                (Some(identifier), _) => identifier,
                (None, Some(name)) if quirks::among(LISTED_BY_NAME, type_name) => {
                    let has_name = |arn: &String| {
                        arn.rsplit('/').nth(1).is_some_and(|it| it.eq_ignore_ascii_case(&name))
                    };
                    let Some(arn) = self.identifiers().await?.into_iter().find(has_name) else {
                        return Ok(NameStatus::Free);
                    };
                    arn
                }
                _ => return Ok(NameStatus::Unseen),
            };
        match self.find(&identifier).await {
            Err(failure) if failure.is(BAD_IDENTIFIER_CODES) && !quirks::among(OVERWRITES, type_name) => {
                Ok(NameStatus::Unseen)
            }
            found => Ok(found?.map_or(NameStatus::Free, NameStatus::Taken)),
        }
    }

    /// The identifiers of every resource of the type. Fails for a type that is listed only by its parent.
    pub async fn identifiers(&self) -> Result<Vec<String>> {
        let (mut identifiers, mut next) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let request =
                self.s.client.list_resources().type_name(self.resource_type.type_name()).set_next_token(next);
            let page = self.s.read(|| request.clone().send()).await?;
            identifiers
                .extend(page.resource_descriptions.into_iter().flatten().filter_map(|it| it.identifier));
            next = page.next_token.filter(|token| !token.is_empty());
            if next.is_none() {
                return Ok(identifiers);
            }
        }
        Err(AwsFailure::permanent(format!("ListResources gave more than {MOST_PAGES} pages")))
    }

    /// The identifier that belay recorded.
    pub fn recorded(&self) -> Option<String> {
        self.s.subject.observed.as_ref()?.physical_id.expose_text().map(String::from)
    }
}
