//! What the stored formats share.

/// A field that has its default is left out of the record.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
