//! AWS's resource schemas, embedded, and the checks they drive.

mod embedded;
mod finding;
mod schema;

pub use embedded::{get, type_names};
pub use finding::{Finding, Severity};
pub use schema::{ParseError, Pointer, Schema};
