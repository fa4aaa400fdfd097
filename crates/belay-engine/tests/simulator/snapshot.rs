//! The cloud between two operations, beside what belay says of it.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::machine::OrphanView;

use crate::cloud::{CloudResource, Resources};
use crate::design::{NOTHING, SET_RESOURCE};
use crate::engine::StackView;
use crate::layout::address_path;
use crate::template::{ECHO, LINK, PATH, VERSION};
use crate::world::World;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub resources: Resources,
    /// The physical id at each address, as the stacks' outputs give it. The judge holds the cloud to this.
    pub ids: BTreeMap<String, String>,
    /// The stacks that are in use, by path.
    pub stacks: BTreeMap<String, StackView>,
    /// The nested stacks that have left their parents, and those nested in them.
    pub retained_stacks: Vec<StackView>,
    pub orphans: Vec<OrphanView>,
}

/// The outputs that hold a resource's physical id or a child's ARN.
pub fn ids_of(stack: &StackView) -> impl Iterator<Item = (&String, &String)> {
    stack
        .outputs
        .iter()
        .filter(|(name, _)| ![PATH, VERSION, LINK].contains(&name.as_str()) && !name.ends_with(ECHO))
}

impl Snapshot {
    pub fn take(world: &World) -> Snapshot {
        let is_outermost = |stack: &StackView| {
            stack.outputs.contains_key(VERSION)
                || stack.outputs.get(PATH).is_some_and(|path| path.contains(SET_RESOURCE))
        };
        let (mut to_visit, mut nested): (Vec<_>, Vec<_>) =
            world.reader.stacks().into_iter().filter(|stack| !stack.is_app).partition(is_outermost);
        let mut snapshot = Snapshot { orphans: world.reader.orphans(), ..Snapshot::default() };
        while let Some(stack) = to_visit.pop() {
            let path = stack.outputs[PATH].clone();
            for (logical_id, id) in ids_of(&stack) {
                match nested.iter().position(|child| child.arn == *id) {
                    Some(index) => to_visit.push(nested.swap_remove(index)),
                    None => {
                        let address = format!("{}/{logical_id}", address_path(&path));
                        assert!(snapshot.ids.insert(address, id.clone()).is_none(), "two stacks have {id}");
                    }
                }
            }
            assert!(snapshot.stacks.insert(path.clone(), stack).is_none(), "two stacks stand for {path}");
        }
        nested.retain(|stack| stack.revision.is_some());
        Snapshot { resources: world.cloud().resources.clone(), retained_stacks: nested, ..snapshot }
    }

    /// An app's is the highest among its stacks.
    pub fn version(&self, path: &str) -> Option<u32> {
        self.versions(path).into_values().max()
    }

    /// Of the stack with the path, or of each stack of the app with it.
    pub fn versions(&self, path: &str) -> BTreeMap<String, u32> {
        let stacks = self.stacks.iter().filter(|(own, _)| address_path(own) == path);
        stacks.filter_map(|(own, stack)| Some((own.clone(), stack.outputs[VERSION].parse().ok()?))).collect()
    }

    /// What a link to the address gives.
    pub fn id_at(&self, address: &str) -> &str {
        self.ids.get(address).map_or(NOTHING, String::as_str)
    }

    pub fn at(&self, address: &str) -> Option<&CloudResource> {
        self.resources.get(self.ids.get(address)?)
    }

    /// The address at which the resource is in use.
    pub fn address_of(&self, id: &str) -> Option<&str> {
        self.ids.iter().find(|(_, used)| *used == id).map(|(address, _)| address.as_str())
    }

    pub fn is_in_a_retained_stack(&self, id: &str) -> bool {
        self.retained_stacks.iter().flat_map(ids_of).any(|(_, each)| each == id)
    }

    /// The ids of what belay made and no longer uses.
    pub fn leftovers(&self) -> BTreeSet<&str> {
        let ours = self.resources.iter().filter(|(_, resource)| resource.tags.is_some());
        ours.map(|(id, _)| id.as_str()).filter(|id| self.address_of(id).is_none()).collect()
    }
}
