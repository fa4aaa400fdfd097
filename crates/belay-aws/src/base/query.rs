//! A client for AWS's query, EC2 and JSON protocols, for services whose SDK crates are too slow to build.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_types::error::ErrorMetadata;
use belay_template::dns_suffix;
use reqwest::StatusCode;
use serde_json::Value as Json;
use tokio::sync::{Mutex, OnceCell};

use super::config::{self, APP_NAME};
use super::connection::Connection;
use super::failure::{AwsFailure, CREDENTIALS_HINT, FailureClass, Result};
use super::request::AwsRequest;
use super::service::{Service, endpoint_url};
use super::xml::Xml;

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const JSON: &str = "application/x-amz-json-1.1";
const RENEW_BEFORE: Duration = Duration::from_secs(120);

/// A regional service that speaks one of those protocols.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// As in `AWS_ENDPOINT_URL_<id>`.
    pub id: &'static str,
    /// Its name in host names and signatures.
    pub prefix: &'static str,
    /// In the JSON protocol, what stands before the action in `X-Amz-Target`.
    pub version: &'static str,
}

impl Api {
    pub const CLOUDFORMATION: Api =
        Api { id: "CloudFormation", prefix: "cloudformation", version: "2010-05-15" };
    pub const EC2: Api = Api { id: "EC2", prefix: "ec2", version: "2016-11-15" };
    pub const ECR: Api = Api { id: "ECR", prefix: "ecr", version: "AmazonEC2ContainerRegistry_V20150921" };
    pub const RDS: Api = Api { id: "RDS", prefix: "rds", version: "2014-10-31" };
}

#[derive(Clone)]
pub struct QueryClient(Arc<QueryClientState>);

struct QueryClientState {
    config: SdkConfig,
    http: OnceCell<reqwest::Client>,
    credentials: Mutex<Option<Credentials>>,
}

impl Service for QueryClient {
    fn connect(config: &SdkConfig) -> Self {
        QueryClient(Arc::new(QueryClientState {
            config: config.clone(),
            http: OnceCell::new(),
            credentials: Mutex::default(),
        }))
    }
}

impl Connection {
    /// A request that changes nothing, outside any call, with its retries.
    pub async fn query(&self, api: Api, action: &str, parameters: &[(&str, &str)]) -> Result<Xml> {
        let query: QueryClient = self.client().await?;
        AwsRequest::read(None, || query.send(api, action, parameters)).await
    }
}

impl QueryClient {
    /// One attempt, for `AwsSession::read` or `AwsSession::write` to repeat.
    pub async fn send(&self, api: Api, action: &str, parameters: &[(&str, &str)]) -> Result<Xml> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", api.version)])
            .extend_pairs(parameters)
            .finish();
        let (status, text) = self.post(api, action, &[("content-type", FORM)], body).await?;
        match Xml::parse(&text) {
            Some(answer) if status.is_success() => Ok(answer),
            answer => {
                let field = |name| Some(answer.as_ref()?.find(name)?.text.trim());
                Err(refusal(action, status, field("Code"), field("Message")))
            }
        }
    }

    /// As [`QueryClient::send`], in the JSON protocol.
    pub async fn send_json(&self, api: Api, action: &str, input: &Json) -> Result<Json> {
        let target = format!("{}.{action}", api.version);
        let headers = [("content-type", JSON), ("x-amz-target", &target)];
        let (status, text) = self.post(api, action, &headers, input.to_string()).await?;
        match serde_json::from_str::<Json>(if text.is_empty() { "{}" } else { &text }).ok() {
            Some(answer) if status.is_success() => Ok(answer),
            answer => {
                let field = |name: &str| answer.as_ref()?[name].as_str();
                Err(refusal(action, status, field("__type"), field("message").or(field("Message"))))
            }
        }
    }

    async fn post(
        &self,
        api: Api,
        action: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<(StatusCode, String)> {
        let refused = |cause: String| AwsFailure::new(FailureClass::Refused, None, action, &cause);
        let (partition, region) = config::region(&self.0.config)?;
        let url = self.url(api, &partition, &region).map_err(refused)?;
        let credentials = self
            .credentials()
            .await
            .map_err(|cause| refused(format!("no usable AWS credentials ({cause}): {CREDENTIALS_HINT}")))?;
        let signature = signature(credentials, api, &region, url.as_str(), headers, &body)
            .map_err(|error| refused(format!("cannot sign the request: {error}")))?;
        let http = self.0.http.get_or_try_init(async || self.http()).await;
        let mut request = http.map_err(|error| unsent(action, &error))?.post(url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        for (name, value) in signature {
            request = request.header(name, value);
        }
        let response = request.body(body).send().await.map_err(|error| unsent(action, &error))?;
        Ok((response.status(), response.text().await.map_err(|error| unsent(action, &error))?))
    }

    fn url(&self, api: Api, partition: &str, region: &str) -> std::result::Result<reqwest::Url, String> {
        let url = endpoint_url(&self.0.config, api.id).unwrap_or_else(|| {
            let host = match (self.0.config.use_fips(), api.prefix) {
                (Some(true), prefix) => format!("{prefix}-fips"),
                (_, "ecr") => "api.ecr".to_owned(),
                (_, prefix) => prefix.to_owned(),
            };
            format!("https://{host}.{region}.{}", dns_suffix(partition))
        });
        url.parse().map_err(|error| format!("the endpoint is not a URL ({error}): check AWS_ENDPOINT_URL"))
    }

    fn http(&self) -> reqwest::Result<reqwest::Client> {
        let mut builder =
            reqwest::Client::builder().user_agent(APP_NAME).redirect(reqwest::redirect::Policy::none());
        let timeouts = self.0.config.timeout_config();
        if let Some(limit) = timeouts.and_then(|timeouts| timeouts.connect_timeout()) {
            builder = builder.connect_timeout(limit);
        }
        if let Some(limit) = timeouts.and_then(|timeouts| timeouts.operation_attempt_timeout()) {
            builder = builder.timeout(limit);
        }
        builder.build()
    }

    /// Cached until they nearly expire, since a credentials provider may assume a role each time it is asked.
    async fn credentials(&self) -> std::result::Result<Credentials, String> {
        let mut kept = self.0.credentials.lock().await;
        let soon = SystemTime::now() + RENEW_BEFORE;
        if let Some(credentials) = kept.as_ref().filter(|kept| kept.expiry().is_none_or(|end| end > soon)) {
            return Ok(credentials.clone());
        }
        let provider = self.0.config.credentials_provider().ok_or("none are configured")?;
        let credentials = provider.provide_credentials().await.map_err(|error| root_cause(&error))?;
        Ok(kept.insert(credentials).clone())
    }
}

/// The headers that sign a request.
fn signature(
    credentials: Credentials,
    api: Api,
    region: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> std::result::Result<Vec<(String, String)>, Box<dyn Error + Send + Sync>> {
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(api.prefix)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let headers = headers.iter().copied();
    let request = SignableRequest::new("POST", url, headers, SignableBody::Bytes(body.as_bytes()))?;
    let (instructions, _) = sign(request, &parameters.into())?.into_parts();
    Ok(instructions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

fn refusal(action: &str, status: StatusCode, code: Option<&str>, message: Option<&str>) -> AwsFailure {
    let mut error = ErrorMetadata::builder().message(message.unwrap_or_default());
    if let Some(code) = code {
        error = error.code(code);
    }
    AwsFailure::answered(action, status.as_u16(), &error.build())
}

/// A request that got no complete response.
fn unsent(action: &str, error: &reqwest::Error) -> AwsFailure {
    let root = root_cause(error);
    let (class, cause) = if error.is_builder() {
        (FailureClass::Refused, format!("{root}: check the region and AWS_ENDPOINT_URL"))
    } else if error.is_connect() {
        let advice = "check the network, the region and AWS_ENDPOINT_URL";
        (FailureClass::Unreachable, format!("cannot reach AWS ({root}): {advice}"))
    } else {
        (FailureClass::Lost, format!("no answer came ({root})"))
    };
    AwsFailure::new(class, None, action, &cause)
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error).to_string()
}
