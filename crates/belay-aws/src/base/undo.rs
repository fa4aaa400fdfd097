//! Undoes an update that a missing permission stopped half way.
//!
//! A repair writes every property, and so is denied in the same way. But a property that never changed needs
//! no undoing, and a read shows which properties those are.

use belay_core::Value;
use belay_schema::Schema;

/// `attempted`, without its changes to the properties that every read shows to be still as in `to`.
pub fn landed(schema: &Schema, to: &Value, attempted: &Value, reads: &[Value]) -> Value {
    let (Some(wanted), Some(mut landed)) = (to.as_map(), attempted.as_map().cloned()) else {
        return attempted.clone();
    };
    let is_readable =
        |name: &String| !schema.write_only().iter().any(|pointer| pointer.first() == Some(name));
    let shown = |inputs: &Value, name: &str| inputs.get(name).cloned().unwrap_or_default();
    let names: Vec<_> =
        wanted.keys().chain(landed.keys()).filter(|name| is_readable(name)).cloned().collect();
    for name in
        names.into_iter().filter(|name| reads.iter().all(|read| shown(read, name).same_as(&shown(to, name))))
    {
        match wanted.get(&name) {
            Some(value) => landed.insert(name, value.clone()),
            None => landed.remove(&name),
        };
    }
    Value::Map(landed)
}
