//! What templates read from outside the stack: SSM parameters and S3 documents.

use std::collections::BTreeMap;

use belay_core::Question;
use fastrand::Rng;
use serde_json::json;

pub const SWITCH: &str = "/switch";
pub const PARAMETER: &str = "/parameter";
pub const DYNAMIC: &str = "/dynamic";
pub const INCLUDE: &str = "s3://templates/include.json";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outside {
    pub is_switched_off: bool,
    /// Each goes up by one when its value changes.
    parameter: u32,
    dynamic: u32,
    included: u32,
    /// Nested stacks' templates, by URL.
    pub templates: BTreeMap<String, String>,
}

impl Outside {
    pub fn parameter(&self) -> String {
        format!("parameter-{}", self.parameter)
    }

    pub fn dynamic(&self) -> String {
        format!("dynamic-{}", self.dynamic)
    }

    pub fn included(&self) -> String {
        format!("included-{}", self.included)
    }

    /// Changes each value with a chance of one in `chances`.
    pub fn change(&mut self, rng: &mut Rng, chances: u8) {
        let mut changes = || rng.u8(..chances) == 0;
        self.is_switched_off ^= changes();
        for number in [&mut self.parameter, &mut self.dynamic, &mut self.included] {
            *number += u32::from(changes());
        }
    }

    pub fn answer(&self, question: &Question) -> Option<String> {
        match question {
            Question::Parameter { name, .. } => match name.as_str() {
                SWITCH => Some(if self.is_switched_off { "off" } else { "on" }.into()),
                PARAMETER => Some(self.parameter()),
                DYNAMIC => Some(self.dynamic()),
                _ => None,
            },
            Question::Document(url) if url == INCLUDE => Some(json!({"Value": self.included()}).to_string()),
            Question::Document(url) => self.templates.get(url).cloned(),
            _ => None,
        }
    }
}
