//! What the planner needs to know about a type.

use belay_core::Value;
use belay_core::provider::{NameSeed, Observed, Problem, TypeTraits};

use super::service::Service;

/// The rules of a type that need no I/O. Methods mean what they do in [`belay_core::provider::Rules`].
pub trait AwsType: Send + Sync + 'static {
    type Client: Service;

    /// The properties that the type honours; any other is refused by name. `A` stands for all that
    /// is under it, and `A.B` for that part alone. Lists add no step to a path.
    const HONOURED: &[&str];

    fn traits() -> TypeTraits;

    /// Problems beyond unhonoured properties and reserved tags.
    fn check(_inputs: &Value) -> Vec<Problem> {
        Vec::new()
    }

    fn generate_name(seed: NameSeed<'_>, _inputs: &Value) -> String {
        seed.standard(64)
    }

    fn identity(inputs: &Value) -> Option<Value> {
        inputs.get(Self::traits().name_property?).cloned()
    }

    fn own_part(_inputs: &Value, found: Value) -> Value {
        found
    }

    fn replacing(_old: &Value, _new: &Value) -> Vec<String> {
        Vec::new()
    }

    /// Predicts an attribute that follows from the inputs or changes in place. `None` if an update leaves the
    /// attribute as it was.
    fn foresee(_inputs: &Value, _before: Option<&Observed>, _attribute: Option<&str>) -> Option<Value> {
        None
    }
}
