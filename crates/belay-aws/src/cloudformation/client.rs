//! Requests about one stack in CloudFormation.

use std::collections::BTreeMap;
use std::time::Duration;

use belay_core::provider::{BackoffKind, Context, Wait};
use belay_template::Template;
use serde_json::Value as Json;

use crate::base::{Api, AwsFailure, Connection, Result, Xml};
use crate::staging::Staging;

/// CloudFormation's own limit on an operation.
const LONGEST_OPERATION: Duration = Duration::from_secs(36 * 3600);
const LONGEST_BODY: usize = 51_200;
const CAPABILITIES: [&str; 3] = ["CAPABILITY_IAM", "CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"];

pub(super) type Parameters = Vec<(String, String)>;

#[derive(Clone, Copy)]
pub(crate) struct CloudFormation<'a> {
    connection: &'a Connection,
    /// `None` outside any call.
    cx: Option<&'a dyn Context>,
}

/// A stack that has not been deleted.
pub(crate) struct Described(pub(super) Xml);

#[derive(Clone)]
pub(crate) struct ListedResource {
    pub type_name: String,
    pub physical_id: String,
}

/// A template, with the values of the parameters that do not keep theirs.
pub(crate) struct StackUpdate {
    pub template: Json,
    pub values: BTreeMap<String, String>,
}

impl Described {
    pub fn text(&self, name: &str) -> &str {
        self.0.text_of(name).unwrap_or_default()
    }

    pub fn id(&self) -> &str {
        self.text("StackId")
    }

    pub fn status(&self) -> &str {
        self.text("StackStatus")
    }

    pub fn is_busy(&self) -> bool {
        self.status().ends_with("_IN_PROGRESS") && self.status() != "REVIEW_IN_PROGRESS"
    }

    pub fn outputs(&self) -> BTreeMap<String, String> {
        self.pairs("Outputs", "OutputKey", "OutputValue")
    }

    pub(super) fn pairs(&self, list: &str, key: &str, value: &str) -> BTreeMap<String, String> {
        let pair = |item: &Xml| Some((item.text_of(key)?.to_owned(), item.text_of(value)?.to_owned()));
        self.0.list(list).iter().filter_map(pair).collect()
    }
}

impl StackUpdate {
    pub async fn parameters(&self, staging: &Staging, stack: &str) -> Result<Parameters> {
        let body = self.template.to_string();
        let template = match body.len() {
            ..=LONGEST_BODY => ("TemplateBody".to_owned(), body),
            _ => ("TemplateURL".to_owned(), staging.put_template(&body).await?),
        };
        let mut parameters = vec![("StackName".to_owned(), stack.to_owned()), template];
        parameters.extend(
            (1..).zip(CAPABILITIES).map(|(n, name)| (format!("Capabilities.member.{n}"), name.to_owned())),
        );
        for (n, (name, _)) in (1..).zip(self.template["Parameters"].as_object().into_iter().flatten()) {
            let (key, value) =
                self.values.get(name).map_or(("UsePreviousValue", "true"), |value| ("ParameterValue", value));
            parameters.push((format!("Parameters.member.{n}.ParameterKey"), name.clone()));
            parameters.push((format!("Parameters.member.{n}.{key}"), value.to_owned()));
        }
        Ok(parameters)
    }
}

impl<'a> CloudFormation<'a> {
    pub fn new(connection: &'a Connection, cx: Option<&'a dyn Context>) -> CloudFormation<'a> {
        CloudFormation { connection, cx }
    }

    pub async fn read(&self, action: &str, parameters: &[(&str, &str)]) -> Result<Xml> {
        self.connection.query(Api::CLOUDFORMATION, action, parameters).await
    }

    /// The members of `list`, from all pages.
    pub async fn list(&self, action: &str, parameters: &[(&str, &str)], list: &str) -> Result<Vec<Xml>> {
        let pages = self.connection.query_pages(Api::CLOUDFORMATION, action, parameters, "NextToken").await?;
        Ok(pages.iter().flat_map(|page| page.list(list)).cloned().collect())
    }

    /// A change. Its token makes it as safe to repeat as a read.
    pub async fn write(&self, action: &str, mut parameters: Parameters) -> Result<Xml> {
        let token = match action {
            "DeleteChangeSet" | "UpdateTerminationProtection" => None,
            "CreateChangeSet" => Some("ClientToken"),
            _ => Some("ClientRequestToken"),
        };
        parameters.extend(token.map(|name| (name.to_owned(), unique_name())));
        if let Some(cx) = self.cx {
            cx.permit().await?;
        }
        self.read(
            action,
            &Vec::from_iter(parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()))),
        )
        .await
    }

    /// A change that takes nothing but the stack.
    pub async fn tell(&self, action: &str, stack: &str) -> Result<()> {
        self.write(action, vec![("StackName".to_owned(), stack.to_owned())]).await.map(drop)
    }

    pub async fn describe(&self, stack: &str) -> Result<Option<Described>> {
        match self.read("DescribeStacks", &[("StackName", stack)]).await {
            Err(failure) if failure.mentions(&["does not exist"]) => Ok(None),
            answer => Ok(answer?
                .list("Stacks")
                .first()
                .cloned()
                .map(Described)
                .filter(|it| it.status() != "DELETE_COMPLETE")),
        }
    }

    /// The stack, once no operation is running on it.
    pub async fn at_rest(&self, stack: &str) -> Result<Option<Described>> {
        let mut wait = self.wait();
        loop {
            match self.describe(stack).await? {
                Some(described) if described.is_busy() => self.pause(&mut wait).await?,
                resting => return Ok(resting),
            }
        }
    }

    pub fn wait(&self) -> Wait {
        Wait::new(BackoffKind::Poll, LONGEST_OPERATION, "CloudFormation")
    }

    pub async fn pause(&self, wait: &mut Wait) -> Result<()> {
        match self.cx {
            Some(cx) => cx.pause(wait).await?,
            None => tokio::time::sleep(wait.next_delay(fastrand::f64())?).await,
        }
        Ok(())
    }

    /// After its transforms.
    pub async fn template_text(&self, stack: &str) -> Result<String> {
        let answer =
            self.read("GetTemplate", &[("StackName", stack), ("TemplateStage", "Processed")]).await?;
        Ok(answer.find("TemplateBody").map(|body| body.text.clone()).unwrap_or_default())
    }

    pub async fn resources(&self, stack: &str) -> Result<BTreeMap<String, ListedResource>> {
        let listed =
            self.list("ListStackResources", &[("StackName", stack)], "StackResourceSummaries").await?;
        let resource = |item: &Xml| {
            let text = |name| item.text_of(name).unwrap_or_default().to_owned();
            let resource =
                ListedResource { type_name: text("ResourceType"), physical_id: text("PhysicalResourceId") };
            (text("ResourceStatus") != "DELETE_COMPLETE").then(|| (text("LogicalResourceId"), resource))
        };
        Ok(listed.iter().filter_map(resource).collect())
    }

    /// The latest page of events, newest first.
    pub async fn events(&self, stack: &str) -> Result<Vec<Xml>> {
        Ok(self.read("DescribeStackEvents", &[("StackName", stack)]).await?.list("StackEvents").to_vec())
    }

    /// Why the stack's latest operation failed, in CloudFormation's words.
    pub async fn cause_of_failure(&self, stack: &str) -> Result<String> {
        let events = self.events(stack).await?;
        let latest =
            events.iter().take_while(|event| event.text_of("ResourceStatusReason") != Some("User Initiated"));
        let failures =
            latest.filter(|event| event.text_of("ResourceStatus").is_some_and(|it| it.ends_with("_FAILED")));
        let first = failures
            .filter_map(|event| event.text_of("ResourceStatusReason"))
            .filter(|it| !it.is_empty())
            .last();
        Ok(first.unwrap_or("it gave no reason").to_owned())
    }

    /// Deletes the stack, and waits until it is gone.
    pub async fn delete(&self, id: &str) -> Result<()> {
        self.tell("DeleteStack", id).await?;
        match self.at_rest(id).await? {
            None => Ok(()),
            Some(left) => {
                let (name, cause) = (left.text("StackName"), self.cause_of_failure(id).await?);
                Err(AwsFailure::permanent(format!(
                    "CloudFormation could not delete its stack `{name}`: {cause}"
                )))
            }
        }
    }
}

pub(super) fn unique_name() -> String {
    format!("belay-{:032x}", fastrand::u128(..))
}

pub(super) fn parse_template(text: &str) -> Result<Json> {
    Template::parse(text)
        .map(|template| template.to_json())
        .map_err(|_| AwsFailure::permanent("the template that CloudFormation has cannot be read"))
}
