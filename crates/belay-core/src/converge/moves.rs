//! A resource that has a new logical id, and is the same one.

use belay_template::{Expr, Resource, Value};

use super::pass::{Direction, Pass};

/// The key in a resource's `Metadata`.
pub const MOVED_FROM: &str = "Belay::MovedFrom";

impl Pass {
    /// The logical id that the options or the template say the resource had. A rollback goes by its own records.
    pub fn former_id<'a>(&'a self, resource: &'a Resource) -> Option<&'a str> {
        let declared = match &resource.metadata {
            Expr::Value(metadata) => metadata.get(MOVED_FROM),
            Expr::Map(metadata) => match metadata.get(MOVED_FROM) {
                Some(Expr::Value(value)) => Some(value),
                _ => None,
            },
            _ => None,
        };
        let declared = if let Some(Value::String(text)) = declared { Some(text) } else { None };
        self.moves
            .get(&resource.logical_id)
            .or(declared)
            .map(String::as_str)
            .filter(|_| self.direction == Direction::Forward)
    }
}
