//! Turns the resource model that Cloud Control reads into belay's ownership and attributes.

use belay_core::Value;
use belay_core::provider::{Observed, Ownership, Subject};

use super::quirks::{self, REF};
use super::resource_type::{CloudControlType, at};

/// The memo of a resource on which no read has shown the ownership tags, so that only the record proves
/// ownership.
const AWAITS_TAGS: &str = "awaits-marks";
/// Longer properties are documents, which nothing asks for with `Fn::GetAtt`.
const LARGEST_ATTRIBUTE: usize = 4096;

/// A resource that was read.
pub struct LiveResource {
    pub identifier: String,
    pub model: Value,
}

/// A resource that is known only by its identifier.
pub fn unread(identifier: &str) -> Observed {
    Observed { memo: AWAITS_TAGS.into(), ..Observed::new(identifier) }
}

impl CloudControlType {
    /// Who owns the resource, by its ownership tags alone.
    pub fn marked(&self, live: &LiveResource, subject: &Subject) -> Ownership {
        Ownership::by_marks(self.tags.and_then(|tags| tags.marks(&live.model)), &subject.marks)
    }

    /// Who owns the resource that has the subject's recorded identifier.
    pub fn ownership(&self, live: &LiveResource, subject: &Subject) -> Ownership {
        let is_on_record =
            |observed: &Observed| self.tags.is_none() || observed.memo.same_as(&AWAITS_TAGS.into());
        match self.marked(live, subject) {
            Ownership::Unmarked
                if subject.is_imported || subject.observed.as_ref().is_some_and(is_on_record) =>
            {
                Ownership::Ours
            }
            ownership => ownership,
        }
    }

    pub fn observed(&self, live: &LiveResource, inputs: &Value) -> Observed {
        let mut observed = Observed {
            attributes: Value::Map(Default::default()),
            ..Observed::new(live.identifier.as_str())
        };
        let top = |name: &str| {
            let read = live.model.get(name).filter(|value| !value.is_null()).cloned();
            read.or_else(|| self.part(&live.identifier, name).map(Value::from))
                .or_else(|| inputs.get(name).cloned())
        };
        // `Fn::GetAtt` may ask for properties that are not read-only, too.
        for name in self.schema.property(&[""; 0]).iter().flat_map(|all| all.members()) {
            let is_hidden = self.schema.write_only().iter().any(|pointer| pointer[0] == name);
            let is_plain = |value: &Value| {
                let items = value.as_list().unwrap_or(std::slice::from_ref(value));
                items.iter().all(|item| item.expose_text().is_some()) && value.fits(2, LARGEST_ATTRIBUTE)
            };
            if let Some(value) = top(name).filter(|value| !is_hidden && is_plain(value)) {
                observed = observed.with(name, value);
            }
        }
        for pointer in self.schema.read_only() {
            if let Some(value) = at(&live.model, pointer) {
                observed = observed.with(&pointer.join("."), value.clone());
            }
        }
        if let Some(name) = quirks::of(REF, self.type_name()) {
            // The identifier holds this property as text, spelt as in the template.
            let part = self.part(&live.identifier, name).map(Value::from);
            observed.reference = part.or_else(|| top(name)).unwrap_or_default();
        }
        if self.tags.is_some_and(|tags| tags.marks(&live.model).is_none()) {
            observed.memo = AWAITS_TAGS.into();
        }
        observed
    }
}
