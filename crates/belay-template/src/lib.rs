//! Reads and checks CloudFormation templates. No I/O lives here.

mod value;

pub use value::{MASK, Map, SECRET_KEY, Value};
