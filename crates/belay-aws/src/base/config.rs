//! Finds the region, credentials and endpoint, without the network.

use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{AppName, BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::SharedCredentialsProvider;
use belay_core::provider::Fault;

use super::lag::Lag;

/// In the user agent of every request, and so in CloudTrail and access logs.
pub const APP_NAME: &str = "belay";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);

/// What the user chose on the command line. The rest comes from `AWS_*` variables and the profile.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
    /// The bucket for uploads and custom resource responses, instead of one that belay creates.
    pub staging_bucket: Option<String>,
    pub lag: Lag,
}

/// The configuration for every client, starting from `given` or else from the environment.
pub async fn load(settings: &Settings, given: Option<&SdkConfig>) -> Result<SdkConfig, Fault> {
    let base = match given {
        Some(config) => config.clone(),
        None => from_environment(settings).await?,
    };
    let timeouts =
        TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(ATTEMPT_TIMEOUT);
    // Assuming a role panics without a clock, which the caller's configuration may lack.
    let clock = base.time_source().unwrap_or_default();
    let mut config = base.into_builder().time_source(clock).timeout_config(timeouts.build()).build();
    if let Some(role) = &settings.role_arn {
        // Assuming a role changes nothing, so here the SDK may retry by itself.
        let retrying = config.to_builder().retry_config(RetryConfig::standard().with_max_attempts(6)).build();
        let assumed = AssumeRoleProvider::builder(role).session_name("belay").configure(&retrying);
        config = config
            .into_builder()
            .credentials_provider(SharedCredentialsProvider::new(assumed.build().await))
            .build();
    }
    // A retry inside the SDK would hide that an earlier attempt may have taken effect.
    let mut builder = config.into_builder().retry_config(RetryConfig::disabled());
    builder.set_app_name(AppName::new(APP_NAME).ok());
    Ok(builder.build())
}

async fn from_environment(settings: &Settings) -> Result<SdkConfig, Fault> {
    let mut in_profile = ProfileFileRegionProvider::builder();
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(profile) = &settings.profile {
        in_profile = in_profile.profile_name(profile);
        loader = loader.profile_name(profile);
    }
    // The SDK's own chain would go on to ask the instance metadata service.
    let regions = RegionProviderChain::first_try(settings.region.clone().map(Region::new))
        .or_else(EnvironmentVariableRegionProvider::new())
        .or_else(in_profile.build());
    let region = regions.region().await.ok_or_else(no_region)?;
    if let Some(profile) = &settings.profile
        && std::env::var_os("AWS_ACCESS_KEY_ID").is_some()
    {
        // In the AWS CLI `--profile` wins over keys in the environment; in the SDK it loses.
        let config = ProviderConfig::without_region().with_region(Some(region.clone()));
        let credentials = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile);
        loader = loader.credentials_provider(credentials.build());
    }
    Ok(loader.region(region).load().await)
}

fn no_region() -> Fault {
    Fault::permanent(
        "no AWS region is set: pass --region, set AWS_REGION, or add `region` to your AWS profile",
    )
}

/// The partition and the region of `config`.
pub fn region(config: &SdkConfig) -> Result<(String, String), Fault> {
    const PARTITIONS: [(&str, &str); 7] = [
        ("cn-", "aws-cn"),
        ("us-gov-", "aws-us-gov"),
        ("us-iso-", "aws-iso"),
        ("us-isob-", "aws-iso-b"),
        ("eu-isoe-", "aws-iso-e"),
        ("us-isof-", "aws-iso-f"),
        ("eusc-", "aws-eusc"),
    ];
    let region = config.region().map(Region::to_string).filter(|region| !region.is_empty());
    let region = region.ok_or_else(no_region)?;
    if !region.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(Fault::permanent(format!("`{region}` is not an AWS region: give one such as us-east-1")));
    }
    let partition = PARTITIONS.iter().find(|(prefix, _)| region.starts_with(prefix));
    Ok((partition.map_or("aws", |(_, partition)| partition).to_owned(), region))
}
