//! Cloud Control's identifiers, worked out from a resource's inputs or from an id that a user gave.

use belay_core::Value;
use belay_core::ids::Place;
use belay_schema::Pointer;

use super::hazards::Hazard;
use super::quirks::{self, ARN, IDENTIFIER_PART, REF};
use super::resource_type::{CloudControlType, at};

const JOINT: &str = "|";

fn text(value: &Value) -> Option<String> {
    value.expose_text().map(String::from)
}

impl CloudControlType {
    /// The name in `inputs`, if it is known.
    pub fn name(&self, inputs: &Value) -> Option<String> {
        text(inputs.get(self.facts.name_property?)?)
    }

    /// The identifier that a resource with these inputs has, if they decide it.
    pub fn identifier(&self, inputs: &Value, place: &Place) -> Option<String> {
        let pointers = self.schema.primary_identifier();
        let parts: Option<Vec<_>> =
            pointers.iter().map(|part| self.foreseen_part(part, inputs, place)).collect();
        match parts.filter(|parts| !parts.is_empty()) {
            Some(parts) => Some(parts.join(JOINT)),
            None => self.arn(&self.name(inputs)?, inputs, place),
        }
    }

    fn foreseen_part(&self, part: &Pointer, inputs: &Value, place: &Place) -> Option<String> {
        if !self.schema.read_only().contains(part) {
            return text(at(inputs, part)?);
        }
        if self.hazards.contains(&(part.clone(), Hazard::Account)) {
            return Some(place.account.clone());
        }
        if *part == ["Region"] {
            return Some(place.region.clone());
        }
        let choices = quirks::of(IDENTIFIER_PART, self.type_name())?;
        let (property, fixed) = choices.iter().find(|(property, _)| inputs.get(property).is_some())?;
        fixed.map(String::from).or_else(|| text(inputs.get(property)?))
    }

    fn arn(&self, name: &str, inputs: &Value, place: &Place) -> Option<String> {
        let (service, prefix) = quirks::of(ARN, self.type_name())?;
        let Place { partition, account, region } = place;
        // A rule's ARN holds its bus, which a template gives by name or by ARN.
        let bus = inputs.get("EventBusName").map_or(Some("default".to_owned()), text)?;
        let bus = match bus.split_once(":event-bus/").map_or(bus.as_str(), |(_, name)| name) {
            "default" => String::new(),
            bus => format!("{bus}/"),
        };
        Some(format!("arn:{partition}:{service}:{region}:{account}:{prefix}{bus}{name}"))
    }

    /// The value that `identifier` gives a top-level property.
    pub fn part<'a>(&self, identifier: &'a str, property: &str) -> Option<&'a str> {
        let pointers = self.schema.primary_identifier();
        let position = pointers.iter().position(|pointer| *pointer == [property])?;
        let parts: Vec<_> =
            if pointers.len() == 1 { vec![identifier] } else { identifier.split(JOINT).collect() };
        (parts.len() == pointers.len()).then(|| parts[position])
    }

    /// The identifier that `given` stands for if it is what `Ref` gives, with the rest from `inputs`.
    pub fn completed(&self, given: &str, inputs: &Value, place: &Place) -> Option<String> {
        let pointers = self.schema.primary_identifier();
        if pointers.len() < 2 {
            return self.arn(given, inputs, place).filter(|_| !given.starts_with("arn:"));
        }
        let referred = quirks::of(REF, self.type_name());
        let part = |pointer: &Vec<String>| match at(inputs, pointer) {
            Some(value) if referred.is_none_or(|name| *pointer != [name]) => text(value),
            _ => Some(given.to_owned()),
        };
        let parts: Vec<_> = pointers.iter().map(part).collect::<Option<_>>()?;
        let is_used_once = parts.iter().filter(|part| *part == given).count() == 1;
        (is_used_once && !given.contains(JOINT)).then(|| parts.join(JOINT))
    }
}

/// Whether `given` is one part of a compound identifier.
pub fn has_part(identifier: &str, given: &str) -> bool {
    identifier.split(JOINT).any(|part| part == given)
}
