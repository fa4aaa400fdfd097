//! The data that a plan would delete, from the planner's suspicion to the loss that needs consent.

use serde::{Deserialize, Serialize};

use crate::provider::Subject;

/// A change that deletes data, unless the resource turns out to be empty.
#[derive(Clone, Debug, PartialEq)]
pub struct DataRisk {
    /// Completes "`LogicalId` ...".
    pub message: String,
    /// A way to keep the data.
    pub hint: String,
    /// False if the template consents, or if the change may not happen.
    pub needs_consent: bool,
    /// The type and the resource to look into. `None` once that has been done, or where it cannot be.
    pub holder: Option<(String, Subject)>,
}

/// A plan cannot run until the user has consented to each of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataLoss {
    /// A logical id, after those of the stacks that it is in. Empty in format 0.1.
    #[serde(default)]
    pub resource: String,
    pub message: String,
    pub hint: String,
}

impl DataRisk {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> DataRisk {
        DataRisk { message: message.into(), hint: hint.into(), needs_consent: true, holder: None }
    }

    pub fn loss(&self, resource: &str) -> Option<DataLoss> {
        let consent =
            format!("pass `--allow-data-loss-for {resource}` or `--allow-data-loss` to accept that");
        self.needs_consent.then(|| DataLoss {
            resource: resource.to_owned(),
            message: format!("`{resource}` {}", self.message),
            hint: if self.hint.is_empty() { consent } else { format!("{}; or {consent}", self.hint) },
        })
    }
}
