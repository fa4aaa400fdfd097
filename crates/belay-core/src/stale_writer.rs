//! Knows a Terraform whose write was refused as stale when it writes again.
//!
//! Terraform raises its serial before every attempt, so a later attempt looks like the next state. Without a lock
//! nothing in a request tells who sent it, so the writer is known by its content.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value as Json;

use crate::json_digest::JsonDigest;

/// The instances and outputs of a state, by address.
#[derive(Default)]
pub struct StateContents(BTreeMap<String, JsonDigest>);

impl StateContents {
    /// Empty for a state that cannot be read, such as an encrypted one.
    pub fn of(body: &[u8]) -> StateContents {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct StateBody {
            outputs: BTreeMap<String, JsonDigest>,
            resources: Vec<StateBlock>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct StateBlock {
            module: String,
            mode: String,
            r#type: String,
            name: String,
            instances: Vec<StateInstance>,
        }
        #[derive(Deserialize)]
        struct StateInstance {
            #[serde(default)]
            index_key: Json,
            deposed: Option<String>,
            attributes: Option<JsonDigest>,
        }
        let StateBody { outputs: mut all, resources } = serde_json::from_slice(body).unwrap_or_default();
        // A data source is read anew by every run, so it tells nothing of the writer.
        for block in resources.into_iter().filter(|block| block.mode != "data") {
            for StateInstance { index_key, deposed, attributes } in block.instances {
                let address =
                    format!("{}.{}.{}[{index_key}]{deposed:?}", block.module, block.r#type, block.name);
                all.extend(attributes.map(|attributes| (address, attributes)));
            }
        }
        StateContents(all)
    }

    fn changes_since<'a>(&'a self, base: &'a StateContents) -> BTreeSet<&'a String> {
        self.0
            .keys()
            .chain(base.0.keys())
            .filter(|address| self.0.get(*address) != base.0.get(*address))
            .collect()
    }

    /// Whether this state carries on from `refused`, which was made from `base`, and still lacks what others have
    /// written since. A writer that has read `current` has that, or else none of the refused writer's own work.
    pub fn carries_on(&self, refused: &StateContents, base: &StateContents, current: &StateContents) -> bool {
        let agrees = |address: &&String| self.0.get(*address) == refused.0.get(*address);
        let (own, theirs) = (refused.changes_since(base), current.changes_since(base));
        let is_unwritten = |address: &&String| refused.0.get(*address) != current.0.get(*address);
        own.iter().copied().filter(is_unwritten).any(|address| agrees(&address))
            && theirs.difference(&own).any(agrees)
    }
}
