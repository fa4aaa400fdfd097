//! Stacks that share one verdict: a parent and its nested stacks, or the instances of an atomic rollout.
//!
//! 1. A member does all its work but the commit, and records its [`Holder`](crate::model::Holder).
//! 2. The holder writes its verdict once, before any member follows it.
//! 3. Until a member has followed it, [admission](crate::rules::admit) lets nobody else start on it.

use crate::model::{Pending, Stack};
pub use crate::provider::Verdict;

/// The operation that takes a stack further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextOperation {
    /// Puts the prepared revision with this serial in force.
    Commit(u64),
    Rollback,
    Cleanup,
    Destroy,
}

/// What a stack does under a verdict. With none, it only retries what it was told to do earlier.
pub fn next_operation(stack: &Stack, verdict: Option<Verdict>) -> Option<NextOperation> {
    let is_final = matches!(verdict, Some(Verdict::Commit | Verdict::RollBack));
    match (stack.pending?, verdict, &stack.held) {
        (Pending::Verdict, Some(Verdict::Commit), Some(prepared)) => {
            Some(NextOperation::Commit(prepared.revision))
        }
        (Pending::Verdict | Pending::Decision, None, _) => None,
        // A member that failed has nothing to commit, whatever the others do.
        (Pending::Verdict | Pending::Decision, Some(_), _) => Some(NextOperation::Rollback),
        (Pending::Rollback, ..) => (is_final || !stack.awaits_verdict()).then_some(NextOperation::Rollback),
        (Pending::Cleanup | Pending::Destroy, Some(Verdict::Restore), _) => None,
        (Pending::Cleanup, ..) => Some(NextOperation::Cleanup),
        (Pending::Destroy, ..) => Some(NextOperation::Destroy),
    }
}

/// Whether the stack is still a prepared member after that operation.
pub fn stays_held(stack: &Stack, verdict: Option<Verdict>) -> bool {
    verdict.map_or(stack.holder.is_some(), |verdict| verdict == Verdict::Restore)
}

/// The verdict for a member that its parent lets go before any commit. A new stack is kept, since it
/// was to be retained. An update was never part of the parent's revision.
pub fn verdict_when_released(is_new: bool) -> Verdict {
    if is_new { Verdict::Commit } else { Verdict::RollBack }
}

#[cfg(test)]
mod tests {
    use NextOperation::{Cleanup, Commit, Destroy, Rollback};

    use super::*;
    use crate::ids::{Lineage, Timestamp};
    use crate::model::{Outputs, PreparedRevision, Status};

    #[test]
    fn each_state_has_one_next_operation_under_each_verdict() {
        let verdicts = [None, Some(Verdict::Commit), Some(Verdict::Restore), Some(Verdict::RollBack)];
        let (back, cleanup, destroy) = (Some(Rollback), Some(Cleanup), Some(Destroy));
        let table = [
            (None, Status::UpdateComplete, [None; 4]),
            (Some(Pending::Verdict), Status::UpdateInProgress, [None, Some(Commit(7)), back, back]),
            (Some(Pending::Decision), Status::UpdateFailed, [None, back, back, back]),
            (
                Some(Pending::Rollback),
                Status::UpdateRollbackCompleteCleanupInProgress,
                [None, back, None, back],
            ),
            (Some(Pending::Rollback), Status::UpdateRollbackFailed, [back; 4]),
            (Some(Pending::Cleanup), Status::UpdateComplete, [cleanup, cleanup, None, cleanup]),
            (Some(Pending::Destroy), Status::DeleteFailed, [destroy, destroy, None, destroy]),
        ];
        for (pending, status, expected) in table {
            let held = Some(PreparedRevision { revision: 7, outputs: Outputs::new() });
            let stack =
                Stack { pending, status, held, ..Stack::new("a".into(), Lineage::new("1"), Timestamp(0)) };
            assert_eq!(
                verdicts.map(|verdict| next_operation(&stack, verdict)),
                expected,
                "{pending:?} {status}"
            );
        }
    }
}
