//! Generated templates, and edits to them.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value as Json, json};

pub const SECRET: &str = "hunter2-hunter2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Has a name and data. Creating it succeeds on one that exists, like a queue.
    Named,
    /// Has no name and takes no token, so a second create makes a second one, like a VPC.
    Anonymous,
    /// Is made by a request that takes a token and is then polled.
    Tokened,
    /// Its old self must go before a new one is made.
    Exclusive,
    /// Is managed by scripts, which know it only by its logical id and size.
    Scripted,
}

impl Kind {
    pub const ALL: [Kind; 5] = [Kind::Named, Kind::Anonymous, Kind::Tokened, Kind::Exclusive, Kind::Scripted];

    pub fn type_name(self) -> String {
        format!("Sim::Cloud::{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub kind: Kind,
    pub name: Option<String>,
    /// Changing it replaces the thing.
    pub size: u32,
    pub value: u32,
    pub is_secret: bool,
    /// Changed in place.
    pub uses: Vec<String>,
    /// Changing it replaces the thing.
    pub parent: Option<String>,
    pub retain: bool,
    pub retain_replaced: bool,
}

impl Item {
    pub fn text(&self) -> String {
        format!("{}-{}", if self.is_secret { SECRET } else { "plain" }, self.value)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Design(pub BTreeMap<String, Item>);

impl Design {
    /// Draws from few logical ids and names, so that removed ones come back and edges turn around.
    pub fn edited(&self, rng: &mut Rng, edits: usize) -> Design {
        let mut design = self.clone();
        for _ in 0..edits {
            let id = format!("R{}", rng.u8(0..8));
            let others: Vec<_> =
                design.0.keys().filter(|other| !design.reaches(other, &id)).cloned().collect();
            // Nothing can lean on a thing that has to be deleted first and comes back under another id.
            let others: Vec<_> =
                others.into_iter().filter(|other| design.0[other].kind != Kind::Exclusive).collect();
            let some_others =
                |rng: &mut Rng| others.iter().filter(|_| rng.u8(0..3) == 0).cloned().collect::<Vec<_>>();
            let free_name = Some(format!("name-{}", rng.u8(0..6)))
                .filter(|name| design.0.values().all(|item| item.name.as_ref() != Some(name)));
            let count = design.0.len();
            let Some(item) = design.0.get_mut(&id) else {
                let kind = if rng.bool() { Kind::Named } else { Kind::ALL[rng.usize(..Kind::ALL.len())] };
                let name = free_name.filter(|_| kind == Kind::Named && rng.u8(0..4) > 0);
                let parent = some_others(rng).pop().filter(|_| name.is_none() && kind != Kind::Scripted);
                let retain = kind != Kind::Exclusive && rng.u8(0..4) == 0;
                let (is_secret, retain_replaced) =
                    (rng.u8(0..5) == 0, retain && kind != Kind::Scripted && rng.bool());
                design.0.insert(
                    id,
                    Item {
                        kind,
                        name,
                        size: 1,
                        value: 1,
                        is_secret,
                        uses: some_others(rng),
                        parent,
                        retain,
                        retain_replaced,
                    },
                );
                continue;
            };
            match rng.u8(0..8) {
                0 | 1 => item.value += 1,
                2 | 3 => item.size += 1,
                4 => item.uses = some_others(rng),
                5 if item.kind == Kind::Named && item.parent.is_none() => item.name = free_name,
                _ if count > 1 => design.remove(&id),
                _ => {}
            }
        }
        design
    }

    fn remove(&mut self, id: &str) {
        self.0.remove(id);
        for item in self.0.values_mut() {
            item.uses.retain(|other| other != id);
            item.parent.take_if(|parent| parent == id);
        }
    }

    fn reaches(&self, from: &str, to: &str) -> bool {
        from == to || self.0[from].uses.iter().chain(&self.0[from].parent).any(|next| self.reaches(next, to))
    }

    pub fn template(&self) -> String {
        let reference = |id: &String| json!({"Ref": id});
        let resource = |item: &Item| {
            let value = json!({"Fn::Sub": format!("{}-{}", if item.is_secret { "${Secret}" } else { "plain" }, item.value)});
            let mut properties = json!({"Size": item.size, "Value": value, "Uses": item.uses.iter().map(reference).collect::<Json>()});
            item.name.iter().for_each(|name| properties["Name"] = json!(name));
            item.parent.iter().for_each(|parent| properties["Parent"] = reference(parent));
            let policy = |retain| if retain { "Retain" } else { "Delete" };
            json!({
                "Type": item.kind.type_name(),
                "Properties": properties,
                "DeletionPolicy": policy(item.retain),
                "UpdateReplacePolicy": policy(item.retain_replaced),
            })
        };
        let template = json!({
            "Parameters": {"Secret": {"Type": "String", "NoEcho": true, "Default": SECRET}},
            "Resources": self.0.iter().map(|(id, item)| (id.clone(), resource(item))).collect::<Json>(),
            "Outputs": self.0.keys().map(|id| (id.clone(), json!({"Value": reference(id)}))).collect::<Json>(),
        });
        template.to_string()
    }
}
