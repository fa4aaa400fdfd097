//! A *gap* is an `Fn::Transform` or `Fn::ForEach` key that has not been expanded.

use crate::syntax::Entries;

pub(crate) const TRANSFORM: &str = "Fn::Transform";
pub(crate) const FOR_EACH: &str = "Fn::ForEach";

/// Whether a key stands for other keys, and so may appear in any map.
pub(crate) fn is_gap(key: &str) -> bool {
    key == TRANSFORM || key.starts_with(FOR_EACH)
}

pub(crate) fn has_gap(map: &Entries) -> bool {
    map.keys().any(is_gap)
}
