//! The account, region and profile that a stack's modules and commands act in.
//!
//! A stack that has an account is reached only with credentials for it, and passes those on. Any other
//! keeps the region and the profile that it was first deployed with.

use belay_core::Value;
use belay_core::ids::Place;
use belay_core::model::AwsHome;
use belay_core::outside::AwsSelection;
use belay_core::provider::Fault;

use super::credentials::Credentials;
use super::engine_context::EngineContext;
use super::error::{Error, Result};

/// Each of these would win over a profile.
const KEY_VARIABLES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];

/// What was `recorded` wins over the shell. Profiles belong to a host, so another host brings its own.
fn combine(recorded: Option<&AwsHome>, selection: &AwsSelection, is_any_host: bool) -> AwsHome {
    let Some(recorded) = recorded else { return selection.in_effect.clone() };
    AwsHome {
        region: recorded.region.clone().or(selection.in_effect.region.clone()),
        profile: match is_any_host {
            true => selection.in_effect.profile.clone(),
            false => recorded.profile.clone().or(selection.named.profile.clone()),
        },
    }
}

/// The home to record with a deployment.
pub(crate) async fn next_home(cx: &EngineContext, recorded: Option<&AwsHome>) -> AwsHome {
    combine(recorded, &cx.cloud().accounts.selection().await, cx.is_any_host)
}

/// Refuses options, or a `place`, that would move the stack.
pub(crate) async fn check_home(
    cx: &EngineContext,
    stack: &str,
    home: &AwsHome,
    place: Option<&Place>,
) -> Result<()> {
    let AwsSelection { named, in_effect, .. } = cx.cloud().accounts.selection().await;
    let region = place.map(|place| place.region.clone()).or(named.region);
    if let Some((own, other)) = home.region.as_ref().zip(region).filter(|(own, other)| *own != other) {
        let message = format!("the modules and commands of `{stack}` act in {own}, not in {other}");
        return Err(Error::refused(message, format!("pass `--region {own}`")));
    }
    let is_chosen = !cx.is_any_host && (place.is_some() || named.profile.is_some());
    match home.profile.as_ref().filter(|own| is_chosen && in_effect.profile.as_ref() != Some(own)) {
        Some(own) => Err(Error::refused(
            format!("the modules and commands of `{stack}` act with the profile `{own}`"),
            format!("pass `--profile {own}`, or `--any-host` if other credentials stand for it here"),
        )),
        None => Ok(()),
    }
}

/// The variables for a child process. One that is `Null` must be unset.
pub(super) async fn environment(
    credentials: &Credentials,
    recorded: Option<&AwsHome>,
    is_any_host: bool,
) -> std::result::Result<Vec<(String, Value)>, Fault> {
    let accounts = &credentials.cloud.accounts;
    let selection = accounts.selection().await;
    let home = combine(recorded, &selection, is_any_host);
    let assumes_role = !credentials.via.is_empty() || credentials.own_selection().await.assumes_role;
    // A profile may itself draw on the shell's keys, so it cannot be passed on with those unset.
    let has_rival_keys = selection.named.profile.is_some() && selection.has_shell_keys;
    let unset = |name: &str| (name.to_owned(), Value::Null);
    let mut variables = Vec::new();
    if assumes_role || (has_rival_keys && selection.in_effect.region.is_some()) {
        variables = accounts.environment().await?;
        variables.extend(["AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SECURITY_TOKEN"].map(unset));
    } else if let Some(profile) = home.profile {
        variables.extend(KEY_VARIABLES.map(unset));
        variables.extend([unset("AWS_DEFAULT_PROFILE"), ("AWS_PROFILE".to_owned(), profile.into())]);
    }
    // The variables of a role name its region already.
    if let Some(region) = home.region.filter(|_| !assumes_role || recorded.is_some()) {
        let names = ["AWS_REGION", "AWS_DEFAULT_REGION"];
        variables.retain(|(name, _)| !names.contains(&name.as_str()));
        variables.extend(names.map(|name| (name.to_owned(), region.as_str().into())));
    }
    Ok(variables)
}
