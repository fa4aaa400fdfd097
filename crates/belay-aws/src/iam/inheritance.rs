//! What others have put on a role or a managed policy, which its replacement under the same name gets too.
//!
//! IAM deletes neither before all that is removed, so the delete saves it in a checkpoint first.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::Note;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::common::{MISSING, retry_until_visible};
use super::principal::Principal;
use crate::base::{AwsSession, Document, Result, parse};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inheritance {
    /// A role's inline policies, each with its name.
    pub policies: Vec<(String, String)>,
    pub policy_arns: BTreeSet<String>,
    pub instance_profiles: BTreeSet<String>,
    pub boundary: Option<String>,
    /// Those that have a managed policy.
    pub principals: Vec<Principal>,
}

impl Inheritance {
    /// What an earlier attempt at this delete saved, or else `found`, once that is durable.
    pub async fn save(
        s: &AwsSession<'_, Client>,
        found: impl Future<Output = Result<Inheritance>> + Send,
    ) -> Result<Inheritance> {
        match s.cx.checkpoint() {
            _ if !s.makes_room => Ok(Inheritance::default()),
            Value::Null => {
                let found = found.await?;
                s.cx.save(json!(found).into()).await?;
                Ok(found)
            }
            saved => parse(&saved),
        }
    }

    /// All that the subject's predecessors saved. The first may have saved what a later one never got.
    pub fn of_predecessors(s: &AwsSession<'_, Client>) -> Result<Inheritance> {
        let (mut all, mut policies) = (Inheritance::default(), BTreeMap::new());
        for saved in &s.subject.predecessors {
            let saved: Inheritance = parse(saved)?;
            policies.extend(saved.policies);
            all.policy_arns.extend(saved.policy_arns);
            all.instance_profiles.extend(saved.instance_profiles);
            all.boundary = saved.boundary.or(all.boundary);
            all.principals.extend(saved.principals);
        }
        Ok(Inheritance { policies: policies.into_iter().collect(), ..all })
    }

    pub async fn give_to_role(&self, s: &AwsSession<'_, Client>, role: &Principal) -> Result<()> {
        if let Some(boundary) = &self.boundary {
            let request =
                s.client.put_role_permissions_boundary().role_name(&role.name).permissions_boundary(boundary);
            retry_until_visible(s.write(|| request.clone().send())).await?;
        }
        for (name, document) in &self.policies {
            role.put_policy(s, name, &Document::parse(document)).await?;
        }
        for arn in &self.policy_arns {
            unless_gone(s, arn, role.attach(s, arn).await)?;
        }
        let joined = if self.instance_profiles.is_empty() {
            BTreeSet::new()
        } else {
            role.instance_profiles(s).await?
        };
        for profile in self.instance_profiles.difference(&joined) {
            let request =
                s.client.add_role_to_instance_profile().role_name(&role.name).instance_profile_name(profile);
            let added = retry_until_visible(s.write(|| request.clone().send())).await;
            unless_gone(s, &format!("instance profile {profile}"), added.map(drop))?;
        }
        Ok(())
    }

    pub async fn give_to_policy(&self, s: &AwsSession<'_, Client>, arn: &str) -> Result<()> {
        for principal in &self.principals {
            unless_gone(s, &principal.to_string(), principal.attach(s, arn).await)?;
        }
        Ok(())
    }
}

fn unless_gone(s: &AwsSession<'_, Client>, what: &str, attached: Result<()>) -> Result<()> {
    match attached {
        Err(failure) if failure.is(MISSING) => {
            s.cx.note(Note::Message(format!("{what} no longer exists, so it was not attached again")));
            Ok(())
        }
        attached => attached,
    }
}
