//! The rules that span records. The store reads what a rule needs, asks it, and writes, all in one
//! transaction.

mod admission;
pub mod claims;
pub mod exports;
mod rejection;
mod state_file;
mod version;

pub use admission::{Admission, Applicant, Intent, LeaseState, admit, check_place, command_host, manages};
pub use rejection::Rejection;
pub use state_file::{STATE_FILE_VERSION, StateFile, orphaned_by_push};
pub use version::{StackVersion, check_version};
