//! What a provider reports about a resource and its parts in the middle of a call.

use belay_template::Value;

use super::state::{Applied, State};
use crate::ids::{Digest, ObjectId};
use crate::model::{Event, Lifecycle, Namespace, Object, OrphanReason, Spec, Status};
use crate::provider::{Note, Observed, Part, Unrestored};

impl State {
    pub fn note(&mut self, id: &ObjectId, note: &Note) -> Applied {
        let object = self.object(id)?;
        let (part, status, reason) = match note {
            Note::Message(message) => return self.mention(id, object.status, Some(message.clone())),
            Note::Attributes { physical_id, attributes } => {
                return self.note_attributes(id, physical_id, attributes).map(|()| None);
            }
            Note::Read(properties) => {
                return self.edit(id, |object| object.before = Some(properties.clone())).map(|()| None);
            }
            Note::ReadBack { differences, is_complete } => {
                return self.note_read_back(id, differences, *is_complete);
            }
            Note::Part { part, status, reason } => (part, *status, reason.clone()),
            Note::InDoubt { part, cause } => {
                (part, Status::DeleteSkipped, Some(format!("in doubt: {cause}")))
            }
        };
        let logical_id = self.name_of_part(object, &part.address);
        self.count_part(id, &logical_id, status);
        if let Note::InDoubt { cause, .. } = note {
            self.lose_part(id, &logical_id, part, cause);
        }
        let (type_name, physical_id) = (part.type_name.clone(), part.shown_id());
        Ok(Some(Event {
            time: self.now,
            logical_id,
            type_name,
            physical_id,
            status,
            reason,
            is_of_stack: false,
            is_cancellation: false,
        }))
    }

    /// In a stack that is one module, an address needs no logical id before it.
    fn name_of_part(&self, object: &Object, address: &str) -> String {
        let is_whole =
            [&self.pass.desired, &self.pass.previous.desired].iter().any(|desired| desired.whole.is_some())
                || self.operation.task.desired().is_some_and(|desired| desired.whole.is_some());
        if is_whole { address.to_owned() } else { format!("{}/{address}", object.logical_id()) }
    }

    fn note_read_back(&mut self, id: &ObjectId, differences: &[Unrestored], is_complete: bool) -> Applied {
        *self.read_back.entry(id.clone()).or_insert(true) &= is_complete;
        let object = self.object(id)?;
        let is_of_parts =
            self.catalog.provider(&object.type_name).is_some_and(|rules| rules.traits().has_parts)
                && !self.has_members(object);
        let (mut new, mut paths) = (Vec::new(), Vec::new());
        for each in differences {
            let address = is_of_parts.then_some(&each.logical_id);
            let logical_id =
                address.map_or(each.logical_id.clone(), |address| self.name_of_part(object, address));
            let named = Unrestored { logical_id, ..each.clone() };
            // A call that is settled twice reports them twice.
            if !self.differences.contains(&named) {
                paths.push(Vec::from_iter(address.into_iter().chain(&each.path).cloned()).join("."));
                new.push(named);
            }
        }
        self.differences.extend(new);
        if paths.is_empty() {
            return Ok(None);
        }
        self.mention(id, self.object(id)?.status, Some(format!("not as it was before: {}", paths.join(", "))))
    }

    /// Gives the part a record of its own, which outlives the resource that it was in.
    fn lose_part(&mut self, within: &ObjectId, logical_id: &str, part: &Part, cause: &str) {
        // A call that is settled twice reports it twice, and must list it once.
        let digest = Digest::of(&[within.as_str(), &part.address, &part.physical_id.expose().to_string()]);
        let spec = Spec::bare(logical_id, Value::Null);
        let mut object = Object::new(
            ObjectId::new(digest.as_str()),
            part.type_name.clone(),
            Namespace::Stack(digest),
            spec,
        );
        object.observe(Observed::new(part.physical_id.clone()));
        object.list_as_orphan(OrphanReason::InDoubt, cause, self.now);
        self.objects.put(Object {
            lifecycle: Lifecycle::Left,
            status: Status::DeleteSkipped,
            changed: self.now,
            ..object
        });
        self.lost_parts = true;
    }
}
