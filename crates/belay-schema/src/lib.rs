//! AWS's resource schemas, embedded, and the checks they drive.

mod choice;
mod embedded;
mod finding;
mod kinds;
mod limits;
mod node;
mod path;
mod pattern;
mod property;
mod schema;
mod tagging;
mod walk;
mod wording;

pub use embedded::{get, provisionable_type_names, type_names};
pub use finding::{Finding, FindingSeverity};
pub use property::Property;
pub use schema::{HandlerKind, ParseError, Pointer, Schema};
pub use tagging::{TagShape, Tagging};
