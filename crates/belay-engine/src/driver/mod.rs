//! Starts operations and drives them to their ends: the only floor that writes a journal or makes a call.

mod attempt;
mod call_context;
mod lease_guard;
mod notify;
mod run;
mod signals;
mod start;

pub(crate) use notify::deliver_notices;
pub(crate) use signals::Signal;
pub(crate) use start::{Resumption, apply, resume, run, uses_host};
