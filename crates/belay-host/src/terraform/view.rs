//! The part of a module's state that one apply is shown, and how its result is merged back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::{TfAddress, TfInstance, TfKey, TfKeys, TfState};

/// All addresses here are those of the whole state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StateView {
    /// Left out of the state that Terraform is given, so that Terraform cannot change them.
    pub hidden: TfKeys,
    /// Shown as they were before they moved.
    pub unmoved: BTreeMap<String, TfInstance>,
    /// The apply only destroys. Taints are lifted for it, so that destroy-time provisioners run.
    pub destroying: bool,
    /// Deposed instances that are shown as in service, so that their destroy-time provisioners run.
    #[serde(default)]
    pub promoted: TfKeys,
}

impl StateView {
    pub fn show(&self, whole: &TfState) -> TfState {
        let mut shown = whole.without(&self.hidden);
        self.promoted.iter().for_each(|key| shown.set_deposed(key, None));
        for instance in &mut shown.instances {
            if self.destroying {
                instance.set_tainted(false);
            }
            match self.unmoved.get(&instance.slot.address()) {
                // A move to another type has rewritten the attributes.
                Some(was) if was.slot.type_name != instance.slot.type_name => *instance = was.clone(),
                Some(was) => instance.slot = was.slot.clone(),
                None => {}
            }
        }
        shown
    }

    /// The whole state, once Terraform has turned what it was shown into `result`.
    pub fn merge(&self, whole: &TfState, mut result: TfState) -> TfState {
        let slot = |address: &String| Some(whole.current(address)?.slot.clone());
        let moves: BTreeMap<String, TfAddress> = self
            .unmoved
            .iter()
            .filter_map(|(address, was)| Some((was.slot.address(), slot(address)?)))
            .collect();
        result.rename(&moves);
        for key in &self.promoted {
            result.set_deposed(&TfKey::current(&key.address), key.deposed.as_deref());
        }
        if self.destroying {
            let tainted = whole.keys(TfInstance::is_tainted);
            result.instances.iter_mut().for_each(|it| it.set_tainted(tainted.contains(&it.key())));
            // A partial destroy drops the outputs that it cannot work out.
            result.header.copy("outputs", &whole.header);
        }
        let taken = result.keys(|_| true);
        for mut instance in whole.among(&self.hidden).cloned() {
            if taken.contains(&instance.key()) {
                instance.depose();
            }
            result.instances.push(instance);
        }
        if result.header.get("lineage").is_null() {
            result.header.set("lineage", uuid::Uuid::new_v4());
        }
        result.header.set("serial", result.serial().max(whole.serial() + 1));
        result
    }
}
