//! What a holder does with its members. [`belay_core::group`] has the rules.

mod member_call;
mod verdict;

pub(crate) use member_call::MemberCall;
pub(crate) use verdict::{follow, overdue_rollout_verdict, overdue_verdict};
