//! How each service's client is made.

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;

/// An SDK client.
pub trait Service: Clone + Send + Sync + 'static {
    fn connect(config: &SdkConfig) -> Self;
}

macro_rules! plain_services {
    ($($sdk:ident),*) => {$(
        impl Service for $sdk::Client {
            fn connect(config: &SdkConfig) -> Self {
                Self::new(config)
            }
        }
    )*};
}

plain_services!(
    aws_sdk_cloudcontrol,
    aws_sdk_cloudwatchlogs,
    aws_sdk_dynamodb,
    aws_sdk_iam,
    aws_sdk_lambda,
    aws_sdk_organizations,
    aws_sdk_secretsmanager,
    aws_sdk_sns,
    aws_sdk_sqs,
    aws_sdk_ssm,
    aws_sdk_sts
);

impl Service for aws_sdk_s3::Client {
    fn connect(config: &SdkConfig) -> Self {
        // A custom endpoint seldom has a host name for each bucket.
        let path_style = endpoint_url(config, "S3").is_some();
        Self::from_conf(aws_sdk_s3::config::Builder::from(config).force_path_style(path_style).build())
    }
}

/// The custom endpoint of a service, if it has one, chosen as the SDK's clients choose it.
pub(super) fn endpoint_url(config: &SdkConfig, service_id: &str) -> Option<String> {
    let key =
        ServiceConfigKey::builder().service_id(service_id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
    let key = key.build().ok().filter(|_| !config.get_origin("endpoint_url").is_client_config());
    let own = key.and_then(|key| config.service_config()?.load_config(key));
    own.or_else(|| config.endpoint_url().map(str::to_owned))
}
