//! Attributes that another resource's call changes, as a VPC's `Ipv6CidrBlocks`.

use belay_template::{Map, Value};

use super::entry::JournalError;
use super::state::{Phase, Purpose, State};
use crate::ids::ObjectId;
use crate::model::Object;

impl State {
    /// The call on `id` has changed the dependency that has this physical id.
    pub fn note_attributes(
        &mut self,
        id: &ObjectId,
        physical_id: &Value,
        attributes: &Map,
    ) -> Result<(), JournalError> {
        let is_it = |object: &&Object| {
            object.observed.as_ref().is_some_and(|observed| observed.physical_id.same_as(physical_id))
        };
        let mut dependencies = self.dependencies_of_call(id).filter_map(|edge| self.objects.present(edge));
        let Some(changed) = dependencies.find(is_it).map(|object| object.id.clone()) else { return Ok(()) };
        drop(dependencies);
        let may_be_undone = self.phase == Phase::Forward;
        self.edit(&changed, |object| {
            let replaced = set_attributes(object, attributes.clone());
            if may_be_undone {
                let earlier = object.earlier_attributes.get_or_insert_default();
                for (name, value) in replaced {
                    earlier.entry(name).or_insert(value);
                }
            }
        })
    }

    /// The previous revision was evaluated with the earlier values.
    pub fn restore_attributes(&mut self) -> Result<(), JournalError> {
        let changed = self.objects.iter().filter(|object| object.earlier_attributes.is_some());
        for id in changed.map(|object| object.id.clone()).collect::<Vec<_>>() {
            self.edit(&id, |object| {
                let earlier = object.earlier_attributes.take().unwrap_or_default();
                set_attributes(object, earlier);
            })?;
        }
        Ok(())
    }

    /// The objects that the object depends on, or will once its update has been made.
    pub fn dependencies_of_call(&self, id: &ObjectId) -> impl Iterator<Item = &ObjectId> {
        let coming = match self.open.get(id).map(|open| &open.purpose) {
            Some(Purpose::Update { spec, .. }) => spec.edges.as_slice(),
            _ => &[],
        };
        self.objects.get(id).into_iter().flat_map(Object::dependencies).chain(coming)
    }
}

/// Gives the values that were there. `Null` stands for an absent one.
fn set_attributes(object: &mut Object, attributes: Map) -> Map {
    let Some(Value::Map(recorded)) = object.observed.as_mut().map(|observed| &mut observed.attributes) else {
        return Map::default();
    };
    let set = |(name, value): (String, Value)| {
        let earlier =
            if value.is_null() { recorded.remove(&name) } else { recorded.insert(name.clone(), value) };
        (name, earlier.unwrap_or_default())
    };
    attributes.into_iter().map(set).collect()
}
