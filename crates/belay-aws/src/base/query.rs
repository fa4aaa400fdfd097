//! A client for AWS's plain protocols, for services whose SDK crates are too slow to build.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_types::error::ErrorMetadata;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde_json::Value as Json;
use tokio::sync::{Mutex, OnceCell};

use super::api::Api;
use super::config::{self, APP_NAME};
use super::connection::Connection;
use super::failure::{AwsFailure, FailureClass, Result};
use super::request::AwsRequest;
use super::service::{Service, endpoint_url};
use super::xml::Xml;

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const JSON: &str = "application/x-amz-json-1.1";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RENEW_BEFORE: Duration = Duration::from_secs(120);

/// Where a request goes. All but the REST protocols post to the root.
pub struct Route<'a> {
    pub method: Method,
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
}

const ROOT: Route<'static> = Route { method: Method::POST, path: &[], query: &[] };

struct HttpReply {
    status: StatusCode,
    /// The REST protocols name the error in a header.
    error_type: Option<String>,
    text: String,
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

    /// As [`Connection::query`], for every page. `token` names the parameter that asks for the next one.
    pub async fn query_pages(
        &self,
        api: Api,
        action: &str,
        parameters: &[(&str, &str)],
        token: &str,
    ) -> Result<Vec<Xml>> {
        let (mut pages, mut seen, mut next) = (Vec::new(), HashSet::new(), None::<String>);
        loop {
            let parameters =
                Vec::from_iter(parameters.iter().copied().chain(next.as_deref().map(|next| (token, next))));
            let page = self.query(api, action, &parameters).await?;
            let given = ["NextToken", "nextToken", "NextMarker"].into_iter().find_map(|name| page.find(name));
            next = given.map(|next| next.text.clone()).filter(|next| !next.is_empty());
            pages.push(page);
            match &next {
                None => return Ok(pages),
                Some(next) if seen.insert(next.clone()) => {}
                Some(_) => return Err(AwsFailure::permanent(format!("{action} gave the same page twice"))),
            }
        }
    }

    /// As [`Connection::query`], in the JSON protocol.
    pub async fn query_json(&self, api: Api, action: &str, input: &Json) -> Result<Json> {
        let query: QueryClient = self.client().await?;
        AwsRequest::read(None, || query.send_json(api, action, input)).await
    }

    /// As [`Connection::query`], but only throttling is waited out.
    pub async fn query_once(&self, api: Api, action: &str, parameters: &[(&str, &str)]) -> Result<Xml> {
        let query: QueryClient = self.client().await?;
        AwsRequest::read(None, || query.send(api, action, parameters)).impatient().await
    }
}

impl QueryClient {
    /// One attempt, for `AwsSession::read` or `AwsSession::write` to repeat.
    pub async fn send(&self, api: Api, action: &str, parameters: &[(&str, &str)]) -> Result<Xml> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", api.version)])
            .extend_pairs(parameters)
            .finish();
        self.exchange(api, action, &ROOT, &[("content-type", FORM)], body).await?.xml(action)
    }

    /// As [`QueryClient::send`], in the JSON protocol.
    pub async fn send_json(&self, api: Api, action: &str, input: &Json) -> Result<Json> {
        let target = format!("{}.{action}", api.version);
        let headers = [("content-type", JSON), ("x-amz-target", &target)];
        self.exchange(api, action, &ROOT, &headers, input.to_string()).await?.json(action)
    }

    /// As [`QueryClient::send`], in the REST protocol with JSON. `action` is only for messages.
    pub async fn rest_json(
        &self,
        api: Api,
        action: &str,
        route: &Route<'_>,
        input: Option<&Json>,
    ) -> Result<Json> {
        let body = input.map(Json::to_string).unwrap_or_default();
        self.exchange(api, action, route, &[("content-type", "application/json")], body).await?.json(action)
    }

    /// As [`QueryClient::rest_json`], with XML.
    pub async fn rest_xml(&self, api: Api, action: &str, route: &Route<'_>, body: &str) -> Result<Xml> {
        self.exchange(api, action, route, &[("content-type", "application/xml")], body.to_owned())
            .await?
            .xml(action)
    }

    async fn exchange(
        &self,
        api: Api,
        action: &str,
        route: &Route<'_>,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<HttpReply> {
        let refused = |cause: String| AwsFailure::new(FailureClass::Refused, None, action, &cause);
        let (partition, region) = config::region(&self.0.config)?;
        let url = self.url(api, &partition, &region, route).map_err(refused)?;
        let credentials =
            self.credentials().await.map_err(|cause| AwsFailure::no_credentials(action, &cause))?;
        let signable = SignableRequest::new(
            route.method.as_str(),
            url.as_str(),
            headers.iter().copied(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let signature = (signable.map_err(Into::into))
            .and_then(|request| signature(credentials, api, api.signing_region(&partition, &region), request))
            .map_err(|error| refused(format!("cannot sign the request: {error}")))?;
        let http = self.0.http.get_or_try_init(async || self.http()).await;
        let mut request = http.map_err(|error| unsent(action, &error))?.request(route.method.clone(), url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        for (name, value) in signature {
            request = request.header(name, value);
        }
        let response = request.body(body).send().await.map_err(|error| unsent(action, &error))?;
        let error_type = response.headers().get("x-amzn-errortype").and_then(|text| text.to_str().ok());
        let error_type = error_type.and_then(|text| text.split(':').next()).map(String::from);
        let status = response.status();
        Ok(HttpReply {
            status,
            error_type,
            text: response.text().await.map_err(|error| unsent(action, &error))?,
        })
    }

    fn url(
        &self,
        api: Api,
        partition: &str,
        region: &str,
        route: &Route<'_>,
    ) -> std::result::Result<reqwest::Url, String> {
        let uses_fips = self.0.config.use_fips() == Some(true);
        let mut url = endpoint_url(&self.0.config, api.id)
            .unwrap_or_else(|| format!("https://{}", api.host(partition, region, uses_fips)));
        let encoded = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        for step in route.path {
            url = format!("{}/{}", url.trim_end_matches('/'), encoded(step));
        }
        for (index, (name, value)) in route.query.iter().enumerate() {
            url = format!("{url}{}{name}={}", if index == 0 { '?' } else { '&' }, encoded(value));
        }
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

impl HttpReply {
    fn xml(self, action: &str) -> Result<Xml> {
        match Xml::parse(&self.text) {
            Some(answer) if self.status.is_success() => Ok(answer),
            answer => {
                let field = |name| Some(answer.as_ref()?.find(name)?.text.trim());
                // Route 53 reports a batch that it refuses as a document of that name.
                let code = field("Code")
                    .or(answer.as_ref().map(|it| it.name.as_str()).filter(|it| *it == "InvalidChangeBatch"));
                Err(refusal(action, self.status, code, field("Message")))
            }
        }
    }

    fn json(self, action: &str) -> Result<Json> {
        match serde_json::from_str::<Json>(if self.text.is_empty() { "{}" } else { &self.text }).ok() {
            Some(answer) if self.status.is_success() => Ok(answer),
            answer => {
                let field = |name: &str| answer.as_ref()?[name].as_str();
                let code = field("__type").or(self.error_type.as_deref());
                Err(refusal(action, self.status, code, field("message").or(field("Message"))))
            }
        }
    }
}

/// The headers that sign a request.
fn signature(
    credentials: Credentials,
    api: Api,
    region: &str,
    request: SignableRequest<'_>,
) -> std::result::Result<Vec<(String, String)>, Box<dyn Error + Send + Sync>> {
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(api.prefix)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;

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
