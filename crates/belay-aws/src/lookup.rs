//! Reads what templates take from AWS.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use belay_core::arn::Arn;
use belay_core::model::LiveStack;
use belay_core::outside::{AssumeTarget, Lookup};
use belay_core::provider::Fault;
use belay_core::{Question, Value};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::base::{Api, AwsFailure, AwsRequest, Connection, Result};
use crate::cloudformation::CloudFormation;
use crate::ec2;
use crate::staging::document;

/// Long enough that one plan lists the exports once, however many it imports.
const EXPORTS_KEPT_FOR: Duration = Duration::from_secs(3);
const LONGEST_MACRO: Duration = Duration::from_secs(910);

pub(crate) struct AwsLookup {
    connection: Arc<Connection>,
    exports: Mutex<Option<(Instant, HashMap<String, String>)>>,
}

#[async_trait]
impl Lookup for AwsLookup {
    async fn look_up(&self, question: &Question) -> std::result::Result<Option<Value>, Fault> {
        let answer = match question {
            Question::Export(name) => self.export(name).await,
            Question::Zones(region) => self.zones(region).await,
            Question::Parameter { name, is_secure } => self.parameter(name, *is_secure).await,
            Question::Secret { id, stage, version } => self.secret(id, stage, version).await,
            Question::Document(url) => document::read(&self.connection, url).await,
            Question::StackOutput { stack, output, .. } => {
                let found = CloudFormation::new(&self.connection, None).describe(stack).await;
                found.map(|stack| stack?.outputs().remove(output).map(Value::from))
            }
            Question::Resources { parameter_type, ids, attribute } => {
                ec2::listing::list(&self.connection, parameter_type, ids, attribute.as_deref()).await
            }
            Question::Transform(_) => Err(AwsFailure::permanent("a transform is not looked up")),
        };
        Ok(answer?.map(|value| value.secret_if(question.is_secure())))
    }

    async fn call_macro(&self, function: &str, event: &str) -> std::result::Result<Option<String>, Fault> {
        let lambda: aws_sdk_lambda::Client = self.near(function).await?.client().await?;
        let request = lambda.invoke().function_name(function).payload(event.as_bytes().into());
        // A function may run for 15 minutes, and a second call would only start it anew.
        let patient = aws_sdk_lambda::config::Builder::new()
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(LONGEST_MACRO).build());
        let send = || request.clone().customize().config_override(patient.clone()).send();
        let is_waking = |failure: &AwsFailure| failure.is(&["ResourceNotReadyException"]);
        let answer = AwsRequest::read(None, send)
            .retry_conflicts()
            .retry_while(is_waking, LONGEST_MACRO, "the function")
            .await?;
        let reply = answer.payload.filter(|_| answer.function_error.is_none());
        Ok(reply.map(|reply| String::from_utf8_lossy(reply.as_ref()).into_owned()))
    }

    async fn is_firing(&self, alarm: &str) -> std::result::Result<Option<bool>, Fault> {
        let parameters = [
            ("AlarmNames.member.1", alarm_name(alarm)),
            ("AlarmTypes.member.1", "MetricAlarm"),
            ("AlarmTypes.member.2", "CompositeAlarm"),
        ];
        let answer = self.near(alarm).await?.query(Api::CLOUDWATCH, "DescribeAlarms", &parameters).await?;
        let mut found = answer.list("MetricAlarms").iter().chain(answer.list("CompositeAlarms"));
        // An ARN of another account must not be taken for its namesake here.
        let is_it =
            |it: &&crate::base::Xml| [it.text_of("AlarmName"), it.text_of("AlarmArn")].contains(&Some(alarm));
        Ok(found.find(is_it).map(|it| it.text_of("StateValue") == Some("ALARM")))
    }

    async fn has_fired(
        &self,
        alarm: &str,
        since: belay_core::ids::Timestamp,
    ) -> std::result::Result<bool, Fault> {
        let since = since.to_string();
        let parameters = [
            ("AlarmName", alarm_name(alarm)),
            ("AlarmTypes.member.1", "MetricAlarm"),
            ("AlarmTypes.member.2", "CompositeAlarm"),
            ("HistoryItemType", "StateUpdate"),
            ("StartDate", &since),
        ];
        let pages = self
            .near(alarm)
            .await?
            .query_pages(Api::CLOUDWATCH, "DescribeAlarmHistory", &parameters, "NextToken")
            .await?;
        let mut items = pages.iter().flat_map(|page| page.list("AlarmHistoryItems"));
        Ok(items
            .any(|item| item.text_of("HistorySummary").is_some_and(|summary| summary.ends_with("to ALARM"))))
    }

    async fn live_stack(&self, name: &str) -> std::result::Result<Option<LiveStack>, Fault> {
        Ok(CloudFormation::new(&self.connection, None).family_to_take_over(name).await?)
    }
}

fn alarm_name(alarm: &str) -> &str {
    alarm.split_once(":alarm:").filter(|_| Arn::parse(alarm).is_some()).map_or(alarm, |(_, name)| name)
}

impl AwsLookup {
    pub fn new(connection: &Arc<Connection>) -> AwsLookup {
        AwsLookup { connection: connection.clone(), exports: Mutex::default() }
    }

    /// The connection to the region of an ARN, or to the stack's own for a name.
    async fn near(&self, arn: &str) -> Result<Arc<Connection>> {
        let (_, own) = self.connection.region().await?;
        Ok(match Arn::region_of(arn).filter(|region| *region != own) {
            Some(region) => Arc::new(self.connection.in_region(region).await?),
            None => self.connection.clone(),
        })
    }

    async fn export(&self, name: &str) -> Result<Option<Value>> {
        let mut kept = self.exports.lock().await;
        if kept.as_ref().is_none_or(|(at, _)| at.elapsed() > EXPORTS_KEPT_FOR) {
            let exports = self.list_exports().await.map_err(|failure| {
                let hint = "deploy the stack that exports it with this state first; an export of \
                            CloudFormation's needs `cloudformation:ListExports`, at CloudFormation's endpoint";
                Fault::from(failure.within("CloudFormation could not be asked for its exports")).with_detail(hint)
            })?;
            *kept = Some((Instant::now(), exports));
        }
        Ok(kept.as_ref().and_then(|(_, exports)| exports.get(name)).map(|value| value.as_str().into()))
    }

    async fn list_exports(&self) -> Result<HashMap<String, String>> {
        let pages = self.connection.query_pages(Api::CLOUDFORMATION, "ListExports", &[], "NextToken").await?;
        let exports = pages.iter().flat_map(|page| page.list("Exports"));
        Ok(exports
            .filter_map(|it| Some((it.text_of("Name")?.to_owned(), it.text_of("Value")?.to_owned())))
            .collect())
    }

    /// As CloudFormation has it: the zones with a default subnet, or all if none has one.
    async fn zones(&self, region: &str) -> Result<Option<Value>> {
        let elsewhere =
            self.connection.visit(&AssumeTarget { region: Some(region.to_owned()), role_arn: None });
        let connection = if region.is_empty() { &*self.connection } else { &elsewhere };
        let filter = [("Filter.1.Name", "default-for-az"), ("Filter.1.Value.1", "true")];
        let (zones, subnets) = tokio::try_join!(
            connection.query(Api::EC2, "DescribeAvailabilityZones", &[]),
            connection.query(Api::EC2, "DescribeSubnets", &filter),
        )?;
        let available: BTreeSet<_> = (zones.list("availabilityZoneInfo").iter())
            .filter(|zone| zone.text_of("zoneState") == Some("available"))
            .filter(|zone| zone.text_of("zoneType").is_none_or(|kind| kind == "availability-zone"))
            .filter_map(|zone| zone.text_of("zoneName"))
            .collect();
        let defaults =
            subnets.list("subnetSet").iter().filter_map(|subnet| subnet.text_of("availabilityZone"));
        let preferred: BTreeSet<_> = defaults.filter(|zone| available.contains(zone)).collect();
        let chosen = if preferred.is_empty() { available } else { preferred };
        Ok((!chosen.is_empty()).then(|| Value::List(chosen.into_iter().map(Value::from).collect())))
    }

    async fn parameter(&self, name: &str, is_secure: bool) -> Result<Option<Value>> {
        const MISSING: &[&str] =
            &["ParameterNotFound", "ParameterVersionNotFound", "ParameterVersionLabelNotFound"];
        let ssm: aws_sdk_ssm::Client = self.connection.client().await?;
        let request = ssm.get_parameter().name(name).with_decryption(is_secure);
        let answer = AwsRequest::read(None, || request.clone().send()).unless(MISSING).await?;
        let Some(parameter) = answer.and_then(|answer| answer.parameter) else { return Ok(None) };
        if !is_secure && parameter.r#type == Some(aws_sdk_ssm::types::ParameterType::SecureString) {
            let hint = "read it with `{{resolve:ssm-secure:NAME}}`, which keeps it secret";
            return Err(Fault::permanent("it is a SecureString").with_detail(hint).into());
        }
        Ok(parameter.value.map(Value::from))
    }

    async fn secret(
        &self,
        id: &str,
        stage: &Option<String>,
        version: &Option<String>,
    ) -> Result<Option<Value>> {
        let secrets: aws_sdk_secretsmanager::Client = self.connection.client().await?;
        let request = (secrets.get_secret_value().secret_id(id))
            .set_version_stage(stage.clone())
            .set_version_id(version.clone());
        let answer = AwsRequest::read(None, || request.clone().send()).unless(&["ResourceNotFoundException"]);
        let Some(secret) = answer.await? else { return Ok(None) };
        let text = secret.secret_string.ok_or_else(|| AwsFailure::permanent("it is binary, and not text"))?;
        Ok(Some(text.into()))
    }
}
