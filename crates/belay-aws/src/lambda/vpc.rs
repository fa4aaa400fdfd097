//! Takes a function out of its VPC before its role goes.
//!
//! Lambda deletes a function's network interfaces up to 20 minutes later, and with the function's role. Without
//! the role they stay, and so do the subnets and security groups.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_sdk_lambda::Client;
use aws_sdk_lambda::types::{FunctionConfiguration, VpcConfig};
use belay_core::provider::{Fault, Note, Observed};

use super::configuration::Vpc;
use crate::base::{AwsSession, QueryClient, Result};
use crate::ec2::lambda_interfaces::LambdaInterface;

/// Among the attributes, where no template can ask for it.
const FORMER: &str = "Belay::FormerVpcs";
const MOST_FORMER: usize = 4;
const RELEASED_WITHIN: Duration = Duration::from_secs(40 * 60);
/// Listing every function is costly, so it is not done in each round.
const ROUNDS_BETWEEN_LISTINGS: usize = 12;

/// The VPC settings that updates have taken away, whose interfaces may still be there when the function goes.
pub fn former(s: &AwsSession<'_, Client>) -> Vec<Vpc> {
    let recorded = s.subject.observed.as_ref().and_then(|observed| observed.attributes.get(FORMER));
    recorded.and_then(|list| serde_json::from_value(list.expose()).ok()).unwrap_or_default()
}

/// `observed`, with the [`former`] settings and those that were just `dropped`.
pub fn noting_former<'a>(
    s: &AwsSession<'_, Client>,
    observed: Observed,
    dropped: impl IntoIterator<Item = &'a Vpc>,
) -> Observed {
    let mut all = Vec::from_iter(dropped.into_iter().cloned());
    let earlier = Vec::from_iter(former(s).into_iter().filter(|vpc| !all.contains(vpc)));
    all.extend(earlier);
    all.truncate(MOST_FORMER);
    if all.is_empty() { observed } else { observed.with(FORMER, serde_json::json!(all)) }
}

/// Asks the function to leave its VPC, which frees the interfaces sooner than a delete does.
pub async fn leave(s: &AwsSession<'_, Client>, live: &FunctionConfiguration) -> Result<()> {
    if s.makes_room || live.vpc_config().is_none_or(|vpc| vpc.subnet_ids().is_empty()) {
        return Ok(());
    }
    let none = VpcConfig::builder().set_subnet_ids(Some(Vec::new())).set_security_group_ids(Some(Vec::new()));
    let request = s.client.update_function_configuration().set_function_name(live.function_name.clone());
    let request = request.vpc_config(none.build());
    match s.write(|| request.clone().send()).retry_conflicts().await {
        // A function that has failed takes no update, and can still be deleted.
        Err(failure) if !failure.is_refusal() => Err(failure),
        _ => Ok(()),
    }
}

/// Waits until the interfaces of a deleted function have gone. The function is gone either way, so what stays is
/// only noted: the delete of its subnet waits for it too.
pub async fn await_interfaces(s: &AwsSession<'_, Client>, vpc: &Vpc) -> Result<()> {
    let cause = match release(s, vpc).await {
        Ok(true) => return Ok(()),
        Ok(false) => "Lambda has not released them in time".to_owned(),
        Err(failure) if failure.is_refusal() => Fault::from(failure).message,
        Err(failure) => return Err(failure),
    };
    s.cx.note(Note::Message(format!("its network interfaces may stay: {cause}")));
    Ok(())
}

async fn release(s: &AwsSession<'_, Client>, vpc: &Vpc) -> Result<bool> {
    let ec2 = s.with::<QueryClient>().await?;
    let groups = BTreeSet::from_iter(vpc.security_group_ids.iter().cloned());
    let mut subnets = vpc.subnet_ids.clone();
    let mut poll = s.poll(s.lag().of(RELEASED_WITHIN), "Lambda to release its network interfaces");
    for round in 0.. {
        let mut waiting = Vec::new();
        for subnet in subnets {
            let mut interfaces = LambdaInterface::list(&ec2, "subnet-id", &subnet).await?;
            interfaces.retain(|interface| interface.groups == groups);
            for interface in interfaces.iter().filter(|interface| interface.is_detached) {
                interface.delete(&ec2).await?;
            }
            waiting.extend(interfaces.iter().any(|interface| !interface.is_detached).then_some(subnet));
        }
        if !waiting.is_empty() && round % ROUNDS_BETWEEN_LISTINGS == 0 {
            let shared = subnets_in_use(s, &groups).await?;
            waiting.retain(|subnet| !shared.contains(subnet));
        }
        if waiting.is_empty() || poll.is_over() {
            return Ok(waiting.is_empty());
        }
        subnets = waiting;
        poll.pause().await?;
    }
    Ok(false)
}

/// Functions with the same security groups share a subnet's interface, which stays for the last of them.
async fn subnets_in_use(s: &AwsSession<'_, Client>, groups: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let listing = s.read(|| s.client.list_functions().into_paginator().items().send().try_collect());
    let functions = listing.unless(&["AccessDeniedException"]).await?.unwrap_or_default();
    let configs = functions.iter().filter_map(|function| function.vpc_config());
    let alike =
        configs.filter(|vpc| BTreeSet::from_iter(vpc.security_group_ids().iter().cloned()) == *groups);
    Ok(alike.flat_map(|vpc| vpc.subnet_ids()).cloned().collect())
}
