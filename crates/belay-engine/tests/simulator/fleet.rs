//! A stack set over three accounts and two regions, and what a process can be told to do with it.

use std::collections::BTreeMap;

use belay_core::model::Policy;
use belay_core::organization::Selection;
use belay_core::sets::Spot;
use belay_engine::sets::{Aim, Run, SetOrder};
use belay_engine::{Control, Engine, Error, Result, Source};
use serde_json::{Map, json};

use crate::design::Kind;

pub const SET: &str = "fleet";
const ACCOUNTS: [&str; 3] = ["111111111111", "222222222222", "333333333333"];
const REGIONS: [&str; 2] = ["us-east-1", "eu-west-1"];

#[derive(Clone, Debug)]
pub enum Errand {
    /// Rolls this generation of the template out.
    Deploy(u32, Run),
    Destroy,
    Recover,
}

/// In the order in which they go.
pub fn spots() -> Vec<Spot> {
    REGIONS
        .iter()
        .flat_map(|region| ACCOUNTS.map(|account| Spot { account: account.into(), region: (*region).into() }))
        .collect()
}

/// The logical id of the resource that comes last, which only the spot of that number has.
pub fn last_in(spot: usize) -> String {
    format!("Last{spot}")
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
    for (number, spot) in spots().iter().enumerate() {
        let id = last_in(number);
        conditions.insert(
            id.clone(),
            json!({"Fn::Equals": [{"Fn::Sub": "${AWS::AccountId} in ${AWS::Region}"}, spot.to_string()]}),
        );
        resources[&id] = thing(Kind::Named, 0, &["Swapped"]);
        resources[&id]["Condition"] = id.as_str().into();
    }
    json!({"Conditions": conditions, "Resources": resources}).to_string()
}

impl Errand {
    pub async fn run(self, engine: &Engine, control: &Control) -> Result<()> {
        let sets = engine.sets(Policy::default()).await?;
        let rollouts = match self {
            Errand::Deploy(generation, run) => {
                let source = Source::template(
                    SET.into(),
                    template(generation).as_bytes(),
                    "/".into(),
                    BTreeMap::new(),
                );
                let order =
                    SetOrder { source: Some(source.map_err(Error::Template)?), ..SetOrder::default() };
                let selection =
                    Selection { accounts: ACCOUNTS.map(String::from).into(), ..Selection::default() };
                let preview = sets
                    .preview(
                        SET,
                        &order,
                        Aim { selection, regions: REGIONS.map(String::from).into() },
                        control,
                    )
                    .await?;
                vec![sets.deploy(preview, &run).await?]
            }
            Errand::Destroy if sets.find(SET)?.is_none() => Vec::new(),
            Errand::Destroy => {
                vec![sets.delete_instances(SET, &Aim::default(), false, &Run::default()).await?]
            }
            Errand::Recover => engine.open_rollouts()?,
        };
        for rollout in rollouts {
            engine.see_through(&rollout, control).await?;
        }
        Ok(())
    }
}
