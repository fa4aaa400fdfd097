//! Reads what templates take from AWS.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use belay_core::outside::{AssumeTarget, Lookup};
use belay_core::provider::Fault;
use belay_core::{Question, Value};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::base::{Api, AwsFailure, AwsRequest, Connection, Result};
use crate::staging::document;

/// Long enough that one plan lists the exports once, however many it imports.
const EXPORTS_KEPT_FOR: Duration = Duration::from_secs(3);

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
        };
        Ok(answer?.map(|value| value.secret_if(question.is_secure())))
    }
}

impl AwsLookup {
    pub fn new(connection: &Arc<Connection>) -> AwsLookup {
        AwsLookup { connection: connection.clone(), exports: Mutex::default() }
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
        let (mut exports, mut tokens, mut token) = (HashMap::new(), HashSet::new(), None::<String>);
        loop {
            let parameters: Vec<_> = token.iter().map(|token| ("NextToken", token.as_str())).collect();
            let page = self.connection.query(Api::CLOUDFORMATION, "ListExports", &parameters).await?;
            for export in page.list("Exports") {
                if let (Some(name), Some(value)) = (export.text_of("Name"), export.text_of("Value")) {
                    exports.insert(name.to_owned(), value.to_owned());
                }
            }
            token = page.find("NextToken").map(|next| next.text.clone()).filter(|next| !next.is_empty());
            match &token {
                None => return Ok(exports),
                Some(next) if tokens.insert(next.clone()) => {}
                Some(_) => return Err(AwsFailure::permanent("ListExports gave the same page twice")),
            }
        }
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
