//! The reviewed plan: what a reviewer was shown of a stack, and of every stack inside it.
//!
//! A saved plan, a change set, a nested stack and a stack set's target all keep this one record.
//! Its types are stored formats.

mod approved;
mod sources;
mod upload;

use serde::{Deserialize, Serialize};

pub use approved::{Approved, ApprovedAction, Previewed, Step};
pub use sources::{RecordedAnswers, Resolved, Sources, answer_key};
pub use upload::{ImageSource, Packaging, Upload};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub sources: Sources,
    pub approved: Approved,
}

impl Review {
    /// For a stack that could not be planned, and so may do nothing.
    pub fn nothing() -> Review {
        Review { sources: Sources::default(), approved: Approved::nothing() }
    }

    /// For a stack whose plan said that any of its resources may be added, changed or deleted.
    pub fn anything() -> Review {
        Review { sources: Sources::default(), approved: Approved::anything() }
    }
}
