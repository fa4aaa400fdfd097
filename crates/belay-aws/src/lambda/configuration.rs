//! The part of a function that `UpdateFunctionConfiguration` sets.

use std::collections::HashMap;

use aws_sdk_lambda::operation::create_function::builders::CreateFunctionFluentBuilder as Create;
use aws_sdk_lambda::operation::update_function_configuration::builders::UpdateFunctionConfigurationFluentBuilder as Update;
use aws_sdk_lambda::types::{self as sdk, FunctionConfiguration};
use belay_core::Value;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::base::{AwsFailure, PropsChange, Result};

const MEMORY_MB: i32 = 128;
const TIMEOUT_SECONDS: i32 = 3;
const STORAGE_MB: i32 = 512;
const TRACING_MODE: &str = "PassThrough";
const LOG_FORMAT: &str = "Text";
const LOG_LEVEL: &str = "INFO";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Configuration {
    role: String,
    handler: Option<String>,
    pub runtime: Option<String>,
    description: Option<String>,
    memory_size: Option<i32>,
    timeout: Option<i32>,
    environment: Option<FunctionEnvironment>,
    layers: Option<Vec<String>>,
    ephemeral_storage: Option<Storage>,
    tracing_config: Option<Tracing>,
    dead_letter_config: Option<DeadLetters>,
    kms_key_arn: Option<String>,
    logging_config: Option<FunctionLogging>,
    pub vpc_config: Option<Vpc>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct FunctionEnvironment {
    variables: HashMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Storage {
    size: Option<i32>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tracing {
    mode: Option<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeadLetters {
    target_arn: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FunctionLogging {
    log_format: Option<String>,
    log_group: Option<String>,
    application_log_level: Option<String>,
    system_log_level: Option<String>,
}

#[derive(Clone, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Vpc {
    pub subnet_ids: Vec<String>,
    pub security_group_ids: Vec<String>,
    ipv6_allowed_for_dual_stack: bool,
}

impl FunctionEnvironment {
    fn sdk(self) -> sdk::Environment {
        sdk::Environment::builder().set_variables(Some(self.variables)).build()
    }
}

impl Storage {
    fn sdk(self) -> Result<sdk::EphemeralStorage> {
        Ok(sdk::EphemeralStorage::builder().size(self.size.unwrap_or(STORAGE_MB)).build()?)
    }
}

impl Tracing {
    fn sdk(self) -> sdk::TracingConfig {
        sdk::TracingConfig::builder().mode(self.mode.as_deref().unwrap_or(TRACING_MODE).into()).build()
    }
}

impl DeadLetters {
    fn sdk(self) -> sdk::DeadLetterConfig {
        sdk::DeadLetterConfig::builder().target_arn(self.target_arn).build()
    }
}

impl FunctionLogging {
    fn sdk(self, function: &str) -> sdk::LoggingConfig {
        let format = self.log_format.as_deref().unwrap_or(LOG_FORMAT);
        // Plain text has no levels, and Lambda refuses any for it.
        let usual = (format != LOG_FORMAT).then_some(LOG_LEVEL);
        (sdk::LoggingConfig::builder().log_format(format.into()))
            .log_group(self.log_group.unwrap_or_else(|| log_group(function)))
            .set_application_log_level(self.application_log_level.as_deref().or(usual).map(Into::into))
            .set_system_log_level(self.system_log_level.as_deref().or(usual).map(Into::into))
            .build()
    }
}

impl Vpc {
    fn sdk(self) -> sdk::VpcConfig {
        (sdk::VpcConfig::builder().set_subnet_ids(Some(self.subnet_ids)))
            .set_security_group_ids(Some(self.security_group_ids))
            .ipv6_allowed_for_dual_stack(self.ipv6_allowed_for_dual_stack)
            .build()
    }
}

fn log_group(function: &str) -> String {
    format!("/aws/lambda/{function}")
}

/// A create and an update have the same setters, but no trait in common.
macro_rules! configure {
    ($request:expr, $with:expr, $function:expr) => {{
        let with: Configuration = $with;
        ($request.role(with.role).set_handler(with.handler))
            .set_runtime(with.runtime.as_deref().map(Into::into))
            .set_description(with.description)
            .set_memory_size(with.memory_size)
            .set_timeout(with.timeout)
            .set_environment(with.environment.map(FunctionEnvironment::sdk))
            .set_layers(with.layers)
            .set_ephemeral_storage(with.ephemeral_storage.map(Storage::sdk).transpose()?)
            .set_tracing_config(with.tracing_config.map(Tracing::sdk))
            .set_dead_letter_config(with.dead_letter_config.map(DeadLetters::sdk))
            .set_kms_key_arn(with.kms_key_arn)
            .set_logging_config(with.logging_config.map(|logging| logging.sdk($function)))
            .set_vpc_config(with.vpc_config.map(Vpc::sdk))
    }};
}

pub fn for_create(request: Create, configuration: &Configuration, function: &str) -> Result<Create> {
    Ok(configure!(request, configuration.clone(), function))
}

/// Lambda keeps what an update does not mention, so a dropped property is sent as its default.
pub fn for_update(
    request: Update,
    change: &PropsChange<'_, Configuration>,
    function: &str,
) -> Result<Update> {
    fn pick<T: Clone + PartialEq>(
        change: &PropsChange<'_, Configuration>,
        property: fn(&Configuration) -> &Option<T>,
        default: T,
    ) -> Option<T> {
        change.changed(property).then(|| property(change.to).clone().unwrap_or(default))
    }
    let to = change.to;
    let changes = Configuration {
        role: to.role.clone(),
        handler: to.handler.clone(),
        runtime: to.runtime.clone().filter(|_| change.changed(|c| &c.runtime)),
        description: pick(change, |c| &c.description, String::new()),
        memory_size: pick(change, |c| &c.memory_size, MEMORY_MB),
        timeout: pick(change, |c| &c.timeout, TIMEOUT_SECONDS),
        environment: pick(change, |c| &c.environment, FunctionEnvironment::default()),
        // An image has no runtime, and takes not even an empty list of layers.
        layers: pick(change, |c| &c.layers, Vec::new())
            .filter(|layers| to.runtime.is_some() || !layers.is_empty()),
        ephemeral_storage: pick(change, |c| &c.ephemeral_storage, Storage::default()),
        tracing_config: pick(change, |c| &c.tracing_config, Tracing::default()),
        dead_letter_config: pick(change, |c| &c.dead_letter_config, DeadLetters::default()),
        kms_key_arn: pick(change, |c| &c.kms_key_arn, String::new()),
        logging_config: pick(change, |c| &c.logging_config, FunctionLogging::default()),
        vpc_config: pick(change, |c| &c.vpc_config, Vpc::default()),
    };
    Ok(configure!(request, changes, function))
}

pub fn defaults() -> Vec<(&'static str, Value)> {
    let logging =
        json!({"LogFormat": LOG_FORMAT, "ApplicationLogLevel": LOG_LEVEL, "SystemLogLevel": LOG_LEVEL});
    vec![
        ("EphemeralStorage", json!({"Size": STORAGE_MB}).into()),
        ("LoggingConfig", logging.into()),
        ("MemorySize", json!(MEMORY_MB).into()),
        ("Timeout", json!(TIMEOUT_SECONDS).into()),
        ("TracingConfig", json!({"Mode": TRACING_MODE}).into()),
    ]
}

/// The configuration in template form, with null for each default but a log group that `given` names.
pub fn read(live: &FunctionConfiguration, given: &Value) -> Result<Json> {
    if let Some(error) = live.environment().and_then(|environment| environment.error()) {
        let cause = error.message().unwrap_or_default();
        return Err(AwsFailure::permanent(format!("cannot read the function's environment: {cause}")));
    }
    let variables = live.environment().and_then(|environment| environment.variables());
    let layers: Vec<_> = live.layers().iter().filter_map(|layer| layer.arn()).collect();
    let tracing = live.tracing_config().and_then(|tracing| tracing.mode()).map(sdk::TracingMode::as_str);
    let logging = live.logging_config().map(|logging| {
        let is_named = given.get("LoggingConfig").is_some_and(|given| given.get("LogGroup").is_some());
        let usual_group = log_group(live.function_name().unwrap_or_default());
        json!({
            "LogFormat": unless(logging.log_format().map(|format| format.as_str()), LOG_FORMAT),
            "LogGroup": logging.log_group().filter(|group| is_named || *group != usual_group),
            "ApplicationLogLevel": unless(logging.application_log_level().map(|level| level.as_str()), LOG_LEVEL),
            "SystemLogLevel": unless(logging.system_log_level().map(|level| level.as_str()), LOG_LEVEL),
        })
    });
    let vpc = live.vpc_config().filter(|vpc| !vpc.subnet_ids().is_empty()).map(|vpc| {
        json!({
            "SubnetIds": vpc.subnet_ids(),
            "SecurityGroupIds": vpc.security_group_ids(),
            "Ipv6AllowedForDualStack": unless(vpc.ipv6_allowed_for_dual_stack, false),
        })
    });
    let dead_letters = live.dead_letter_config().and_then(|config| config.target_arn());
    let storage = live.ephemeral_storage().map(|storage| storage.size);
    let says_something = |map: &Json| map.as_object().is_some_and(|map| !map.values().all(Json::is_null));
    Ok(json!({
        "Role": live.role(),
        "Handler": live.handler(),
        "Runtime": live.runtime().map(sdk::Runtime::as_str),
        "Description": unless(live.description(), ""),
        "MemorySize": unless(live.memory_size, MEMORY_MB),
        "Timeout": unless(live.timeout, TIMEOUT_SECONDS),
        "Environment": variables.filter(|all| !all.is_empty()).map(|all| json!({"Variables": all})),
        "Layers": unless(Some(layers), Vec::new()),
        "EphemeralStorage": unless(storage, STORAGE_MB).map(|size| json!({"Size": size})),
        "TracingConfig": unless(tracing, TRACING_MODE).map(|mode| json!({"Mode": mode})),
        "DeadLetterConfig": unless(dead_letters, "").map(|arn| json!({"TargetArn": arn})),
        "KmsKeyArn": unless(live.kms_key_arn(), ""),
        "LoggingConfig": logging.filter(says_something),
        "VpcConfig": vpc,
    }))
}

fn unless<T: PartialEq>(value: Option<T>, default: T) -> Option<T> {
    value.filter(|value| *value != default)
}
