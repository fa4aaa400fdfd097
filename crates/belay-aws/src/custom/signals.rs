//! Counts the signals that a wait condition has been sent.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::staging::InboxMessage;

pub(super) enum WaitSignal {
    Success { id: String, data: String },
    Failure { id: String, reason: String },
}

impl WaitSignal {
    /// `Err` says why the message is not a signal.
    pub fn read(message: InboxMessage) -> Result<WaitSignal, String> {
        let json = message?;
        let text = |key: &str| match json.get(key) {
            None | Some(Json::Null) => String::new(),
            Some(Json::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        match (text("Status").as_str(), text("UniqueId")) {
            ("FAILURE", id) => Ok(WaitSignal::Failure { id, reason: text("Reason") }),
            ("SUCCESS", id) if id.is_empty() => Err("it has no `UniqueId`".to_owned()),
            ("SUCCESS", id) => Ok(WaitSignal::Success { id, data: text("Data") }),
            _ => Err("`Status` must be SUCCESS or FAILURE".to_owned()),
        }
    }
}

/// The data of each success, by its `UniqueId`.
#[derive(Default)]
pub(super) struct SignalCount(BTreeMap<String, String>);

impl SignalCount {
    /// A repeated id is a retransmission, so the first counts.
    pub fn add(&mut self, id: String, data: String) {
        self.0.entry(id).or_insert(data);
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// The `Data` attribute, which is JSON in a string.
    pub fn data(&self) -> String {
        json!(self.0).to_string()
    }
}
