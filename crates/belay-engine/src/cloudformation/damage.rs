//! Work on many stacks passes over one whose record is damaged. A call that names that stack gets the error.

use crate::context::Result;

pub(super) fn unless_damaged<T>(read: belay_store::Result<T>) -> Result<Option<T>> {
    match read {
        Err(belay_store::Error::Damaged { .. }) => Ok(None),
        read => Ok(Some(read?)),
    }
}
