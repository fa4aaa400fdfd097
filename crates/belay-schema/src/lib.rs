//! AWS's resource schemas, embedded, and the checks they drive.

mod choice;
mod embedded;
mod finding;
mod kinds;
mod limits;
mod node;
mod path;
mod pattern;
mod schema;
mod walk;
mod wording;

pub use embedded::{get, type_names};
pub use finding::{Finding, Severity};
pub use schema::{ParseError, Pointer, Schema};
