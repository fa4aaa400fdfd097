//! The other resources that ask for the same policy, attachment, membership or subscription.

use belay_template::Value;

use crate::ids::{ObjectId, Place};
use crate::model::{Lifecycle, Namespace, Object};

/// Which of the store's resources a provider wants to hear of. The answer may hold more.
#[derive(Clone, Debug)]
pub struct SharerQuery {
    pub types: &'static [&'static str],
    /// A text that their record holds, in any case.
    pub mention: String,
    pub place: Place,
    /// The id in the ownership tags of the resource that asks.
    pub except: ObjectId,
}

/// A resource of any stack of the store, which has not been deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Sharer {
    pub type_name: String,
    pub stack: String,
    /// What it asks for: its inputs, or those of its update in flight.
    pub inputs: Value,
    /// The inputs that it is known to have been given. `Null` while it is being created.
    pub applied: Value,
    pub physical_id: Value,
    pub memo: Value,
    /// The checkpoint of its call in flight, if it is of the stack that asks.
    pub checkpoint: Value,
    /// False once it is leaving its stack, and asks for nothing any more.
    pub is_in_use: bool,
}

impl SharerQuery {
    /// `object` as a sharer, if it is one.
    pub fn sharer(&self, stack: &str, object: &Object) -> Option<Sharer> {
        // The region is left to the provider: a subscription may be to a topic of another region.
        let is_near = match &object.namespace {
            Namespace::Account(place) => {
                place.partition == self.place.partition && place.account == self.place.account
            }
            namespace => namespace.place().is_some(),
        };
        let matches = self.types.contains(&object.type_name.as_str())
            && is_near
            && *object.marker() != self.except
            && object.lifecycle != Lifecycle::Gone
            && !object.superseded;
        matches.then(|| {
            let observed = object.observed.clone().unwrap_or_default();
            let is_made = object.observed.is_some();
            Sharer {
                type_name: object.type_name.clone(),
                stack: object.marked_by.as_deref().unwrap_or(stack).to_owned(),
                inputs: object.spec.inputs.clone(),
                applied: if is_made { object.spec.inputs.clone() } else { Value::Null },
                physical_id: observed.physical_id,
                memo: observed.memo,
                checkpoint: Value::Null,
                is_in_use: object.is_in_use(),
            }
        })
    }
}

impl Sharer {
    /// For a type whose checkpoints have the form of its memo: the later of the two.
    pub fn record(&self) -> &Value {
        if self.checkpoint.is_null() { &self.memo } else { &self.checkpoint }
    }
}
