//! Who has asked for an operation, from where, and why.

use serde::{Deserialize, Serialize};

use crate::stored::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    /// The AWS caller's ARN, the server's key, or the local user.
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// `by` is only the local user, who gives way to the AWS caller in a stack that has one.
    #[serde(skip)]
    pub is_local: bool,
    /// The machine's name, or `the API`.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// Each who took the operation over from a process that died.
    #[serde(skip_serializing_if = "is_default")]
    pub recovered_by: Vec<String>,
}

impl Author {
    /// For work that carries out a saved plan, or ends a deployment. The code is still that of the `earlier` one.
    #[must_use]
    pub fn following(&self, earlier: &Author) -> Author {
        Author {
            commit: earlier.commit.clone().or_else(|| self.commit.clone()),
            message: self.message.clone().or_else(|| earlier.message.clone()),
            recovered_by: Vec::new(),
            ..self.clone()
        }
    }

    pub fn who_and_where(&self) -> String {
        Vec::from_iter(self.by.iter().chain(&self.from).map(String::as_str)).join(" from ")
    }

    /// Adds its fields to an entry of the history, or to a notification.
    pub fn add_to(&self, json: &mut serde_json::Value) {
        let Author { by, from, commit, message, recovered_by, .. } = self.clone();
        for (name, text) in [("by", by), ("from", from), ("commit", commit), ("message", message)] {
            json[name] = text.into();
        }
        json["recovered_by"] = recovered_by.into();
    }
}
