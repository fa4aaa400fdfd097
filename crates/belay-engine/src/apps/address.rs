//! Which stack of an app some properties mean, and the credentials that reach it.

use std::collections::BTreeMap;

use belay_core::Value;
use tokio::sync::Mutex;

use crate::context::{EngineContext, Result, locate};
use crate::source::cdk::AssemblyRoles;

/// The properties that must be known before any stack is deployed.
pub(super) const EARLY: [&str; 4] = ["Source", "Name", "Region", "RoleArn"];

/// The property that has the tags which the app gives to all its stacks.
pub(super) const APP_TAGS: &str = "AppTags";

/// The property that has the stack's account and region, where they are not the app's.
pub(super) const PLACE: &str = "Place";

#[derive(Clone, Debug, Default)]
pub(super) struct StackAddress {
    pub name: String,
    pub route: StackRoute,
    /// The account that a CDK stack is written for.
    account: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StackRoute {
    pub region: Option<String>,
    pub role_arn: Option<String>,
    roles: AssemblyRoles,
}

pub(super) fn text(inputs: &Value, property: &str) -> Option<String> {
    inputs.get(property)?.expose_text().map(String::from)
}

impl StackAddress {
    pub fn of(inputs: &Value) -> StackAddress {
        let text = |property| text(inputs, property);
        let roles = AssemblyRoles { deploy: text("DeployRole"), execution: text("ExecutionRole") };
        let route = StackRoute { region: text("Region"), role_arn: text("RoleArn"), roles };
        StackAddress { name: text("Name").unwrap_or_default(), route, account: text("Account") }
    }

    /// Whether it says where in AWS the stack is.
    pub fn is_placed(&self) -> bool {
        self.route.region.is_some() || self.route.role_arn.is_some() || self.account.is_some()
    }
}

/// Stacks that are reached the same way share their connection, and assume their roles once.
#[derive(Default)]
pub(super) struct Routes(Mutex<BTreeMap<StackRoute, EngineContext>>);

impl Routes {
    pub async fn reach(&self, app: &EngineContext, address: &StackAddress) -> Result<EngineContext> {
        let (mut known, route @ StackRoute { region, role_arn, roles }) =
            (self.0.lock().await, &address.route);
        let mut cx = match known.get(route) {
            Some(cx) => cx.clone(),
            None => {
                let there = region.as_ref().map_or_else(|| app.clone(), |region| app.in_region(region));
                let cx = roles.assume(&there.assuming(role_arn)).await?;
                known.entry(route.clone()).or_insert(cx).clone()
            }
        };
        drop(known);
        cx.aws_home = None;
        if let Some(account) = &address.account {
            locate::require_account(&cx, &address.name, account).await?;
        }
        Ok(cx)
    }
}
