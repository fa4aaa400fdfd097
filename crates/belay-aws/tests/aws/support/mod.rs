//! What all tests share. They share one moto too, so each must use names of its own.

mod moto;
pub mod proxy;

use std::sync::Arc;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::{Credentials, SharedCredentialsProvider};
use belay_aws::Aws;
use belay_aws::base::Service;
use belay_conformance::TestResource;
use belay_core::provider::{Action, Catalog, FaultKind, Outcome, Provider};
use serde_json::Value as Json;

/// A configuration with dummy keys that owes nothing to the environment.
pub fn config_for(port: u16) -> SdkConfig {
    let credentials = Credentials::new("testing", "testing", None, None, "tests");
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(format!("http://127.0.0.1:{port}"))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build()
}

pub fn config() -> SdkConfig {
    config_for(moto::port())
}

/// A plain SDK client.
pub fn client<C: Service>() -> C {
    C::connect(&config())
}

pub fn provider(type_name: &str) -> Arc<dyn Provider> {
    Aws::with_config(config(), None).providers().provider(type_name).unwrap()
}

/// `base` with the properties in `more`, and without those that are null there.
pub fn with(mut base: Json, more: Json) -> Json {
    let map = base.as_object_mut().unwrap();
    map.extend(more.as_object().unwrap().clone());
    map.retain(|_, value| !value.is_null());
    base
}

/// A resource that has been created.
pub async fn created(type_name: &str, properties: Json) -> TestResource {
    let mut resource = TestResource::new(provider(type_name), properties);
    resource.must(Action::Create).await;
    resource
}

/// An attribute of `resource`, or its `Ref` for `None`.
pub fn output(resource: &TestResource, attribute: Option<&str>) -> String {
    resource.subject.observed.as_ref().unwrap().output(attribute).unwrap().to_string()
}

/// The properties that `inspect` reads back.
pub async fn properties(resource: &TestResource) -> Json {
    resource.inspect().await.unwrap().properties.expose()
}

#[track_caller]
pub fn assert_not_ours(outcome: &Outcome) {
    assert!(matches!(outcome, Outcome::Refused(fault) if fault.kind == FaultKind::NotOurs), "{outcome:?}");
}
