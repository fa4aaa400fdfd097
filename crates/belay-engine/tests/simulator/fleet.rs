//! A stack set over three accounts and two regions, and what a process can be told to do with it.

use std::collections::BTreeMap;

use belay_core::model::OperationPolicy;
use belay_core::organization::AccountSelection;
use belay_core::sets::InstanceKey;
use belay_engine::sets::{DeploymentTargets, RolloutOptions, SetRequest};
use belay_engine::{Engine, Error, Result, RunControl, Source};
use serde_json::{Map, json};

use crate::design::Kind;

pub const SET: &str = "fleet";
const ACCOUNTS: [&str; 3] = ["111111111111", "222222222222", "333333333333"];
const REGIONS: [&str; 2] = ["us-east-1", "eu-west-1"];

#[derive(Clone, Debug)]
pub enum Errand {
    /// Rolls this generation of the template out.
    Deploy(u32, RolloutOptions),
    Destroy,
    Recover,
}

/// In the order in which they go.
pub fn spots() -> Vec<InstanceKey> {
    REGIONS
        .iter()
        .flat_map(|region| {
            ACCOUNTS.map(|account| InstanceKey { account: account.into(), region: (*region).into() })
        })
        .collect()
}

/// The logical id of the resource that comes last, which only the spot of that number has.
pub fn last_in(instance_key: usize) -> String {
    format!("Last{instance_key}")
}

/// From one generation to the next, `Kept` is updated and `Swapped` replaced. Each thing's value says where it is.
fn template(generation: u32) -> String {
    let value = json!({"Fn::Sub": format!("${{AWS::AccountId}} in ${{AWS::Region}}/{generation}")});
    let thing = |kind: Kind, size: u32, uses: &[&str]| {
        let uses: Vec<_> = uses.iter().map(|id| json!({"Ref": id})).collect();
        json!({"Type": kind.type_name(), "Properties": {"Size": size, "Value": value, "Uses": uses}})
    };
    let mut resources = json!({"Kept": thing(Kind::Anonymous, 0, &[]), "Swapped": thing(Kind::Tokened, generation, &["Kept"])});
    let mut conditions = Map::new();
    for (number, instance_key) in spots().iter().enumerate() {
        let id = last_in(number);
        conditions.insert(
            id.clone(),
            json!({"Fn::Equals": [{"Fn::Sub": "${AWS::AccountId} in ${AWS::Region}"}, instance_key.to_string()]}),
        );
        resources[&id] = thing(Kind::Named, 0, &["Swapped"]);
        resources[&id]["Condition"] = id.as_str().into();
    }
    json!({"Conditions": conditions, "Resources": resources}).to_string()
}

impl Errand {
    pub async fn run(self, engine: &Engine, control: &RunControl) -> Result<()> {
        let sets = engine.sets(OperationPolicy::default()).await?;
        let rollouts = match self {
            Errand::Deploy(generation, run) => {
                let source = Source::template(
                    SET.into(),
                    template(generation).as_bytes(),
                    "/".into(),
                    BTreeMap::new(),
                );
                let order =
                    SetRequest { source: Some(source.map_err(Error::Template)?), ..SetRequest::default() };
                let selection = AccountSelection {
                    accounts: ACCOUNTS.map(String::from).into(),
                    ..AccountSelection::default()
                };
                let preview = sets
                    .preview(
                        SET,
                        &order,
                        DeploymentTargets { selection, regions: REGIONS.map(String::from).into() },
                        control,
                    )
                    .await?;
                vec![sets.deploy(preview, &run).await?]
            }
            Errand::Destroy if sets.find(SET)?.is_none() => Vec::new(),
            Errand::Destroy => {
                vec![
                    sets.delete_instances(
                        SET,
                        &DeploymentTargets::default(),
                        false,
                        &RolloutOptions::default(),
                    )
                    .await?,
                ]
            }
            Errand::Recover => engine.open_rollouts()?,
        };
        for rollout in rollouts {
            engine.see_through(&rollout, control).await?;
        }
        Ok(())
    }
}
