//! What Cloud Control cannot do for a type, said in the plan. No I/O lives here.

use belay_core::Value;
use belay_core::ids::Place;
use belay_core::provider::{Fault, Problem, UpdateLimit};

use super::hazards::Hazard;
use super::quirks::{self, READS_WHAT_IT_REFUSES};
use super::resource_type::{CloudControlType, at, same};
use crate::base::unhonoured_at;

impl CloudControlType {
    /// The options for a delete that would never reach it.
    pub fn unhonoured(&self, inputs: &Value) -> Vec<Problem> {
        let problem = |(pointer, hazard): &(Vec<String>, Hazard)| {
            let Hazard::Refused(default) = hazard else { return None };
            let name = &pointer[0];
            let given = inputs.get(name).filter(|it| it.expose_text().is_none_or(|text| text != *default));
            let message = format!(
                "belay cannot honour `{name}` of {}: Cloud Control tells a delete nothing but the identifier",
                self.type_name()
            );
            given.map(|_| unhonoured_at(&pointer[..1], message))
        };
        self.hazards.iter().filter_map(problem).collect()
    }

    /// Refuses a resource that would be made in another account, where no read could find it again.
    pub fn check_account(&self, inputs: &Value, place: &Place) -> Result<(), Fault> {
        for (pointer, _) in self.hazards.iter().filter(|(_, hazard)| *hazard == Hazard::OwnAccount) {
            if at(inputs, pointer)
                .and_then(Value::expose_text)
                .is_some_and(|account| account != place.account)
            {
                let message = format!(
                    "belay cannot honour a `{}` other than the stack's account: Cloud Control could not find the resource again",
                    pointer[0]
                );
                return Err(
                    Fault::permanent(message).with_detail("deploy it to the account that has the catalog")
                );
            }
        }
        Ok(())
    }

    pub fn update_limit(&self, old: &Value, new: &Value) -> Option<UpdateLimit> {
        let (schema, is_set) = (self.schema, |pointer: &&Vec<String>| at(new, pointer).is_some());
        // A patch may not add a create-only value that the read lacks, and yet must leave the model whole.
        let is_stuck = |fixed: &&Vec<String>| {
            schema.write_only().iter().any(|hidden| match hidden.len() < fixed.len() {
                true => fixed.starts_with(hidden) && !schema.create_only().contains(hidden),
                false => hidden == *fixed && hidden.len() == 1 && self.requires(hidden),
            })
        };
        if let Some(fixed) = schema.create_only().iter().filter(is_set).find(is_stuck) {
            return Some(UpdateLimit::Impossible {
                why: format!("Cloud Control can neither read `{}` back nor do without it", fixed.join(".")),
                hint: "to replace the resource, give it a new logical id, and a new name if it has one"
                    .into(),
            });
        }
        if quirks::among(READS_WHAT_IT_REFUSES, self.type_name()) {
            let warning = "Cloud Control's updates of this type are reported to fail on values that it reads \
                           itself, and so may their rollback";
            return Some(UpdateLimit::Warning(warning.into()));
        }
        let acting =
            self.hazards.iter().filter(|(_, hazard)| *hazard == Hazard::Acts).map(|(pointer, _)| pointer);
        let is_overwritten = |it: &&Vec<String>| at(old, it).is_some() && !same(at(old, it), at(new, it));
        if let Some(pointer) = acting.clone().filter(is_set).find(is_overwritten) {
            let name = pointer.join(".");
            let warning = format!(
                "`{name}` cannot be read, so a rollback gives it the old template's value, even if it has been changed since"
            );
            return Some(UpdateLimit::Warning(warning));
        }
        let mut resent =
            acting.filter(is_set).filter(|it| self.requires(it) && same(at(old, it), at(new, it)));
        let warning = |pointer: &Vec<String>| {
            format!(
                "AWS requires `{}` in every update, so it is set to the template's value again",
                pointer.join(".")
            )
        };
        resent.next().map(warning).map(UpdateLimit::Warning)
    }
}
