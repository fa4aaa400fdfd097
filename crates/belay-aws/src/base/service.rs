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
    aws_sdk_cloudwatchlogs,
    aws_sdk_dynamodb,
    aws_sdk_iam,
    aws_sdk_lambda,
    aws_sdk_sns,
    aws_sdk_sqs,
    aws_sdk_ssm,
    aws_sdk_sts
);

impl Service for aws_sdk_s3::Client {
    fn connect(config: &SdkConfig) -> Self {
        let key =
            ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let own_endpoint = key.build().ok().and_then(|key| config.service_config()?.load_config(key));
        // A custom endpoint seldom has a host name for each bucket.
        let path_style = own_endpoint.is_some() || config.endpoint_url().is_some();
        Self::from_conf(aws_sdk_s3::config::Builder::from(config).force_path_style(path_style).build())
    }
}
