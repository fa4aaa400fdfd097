//! What to do about a stack that has failed, or has something left undone.

use crate::machine::{OperationResult, Report};
use crate::model::{OrphanReason, Pending, Stack, parse_stack_id};

/// The one command to run next, and a sentence that has it along with any other way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextStep {
    pub command: String,
    pub advice: String,
}

/// `advice` has `{}` where the command goes.
fn step(command: String, advice: &str) -> NextStep {
    NextStep { advice: advice.replacen("{}", &format!("`{command}`"), 1), command }
}

/// The name that commands take for the record.
fn name_of(stack: &Stack) -> &str {
    stack.app_name().filter(|app| app.lasts()).map_or(&stack.name, |app| app.bare())
}

impl NextStep {
    /// For a stack whose operation has no owner.
    pub fn of_interrupted(stack: &Stack) -> NextStep {
        step(format!("belay recover {}", name_of(stack)), "{} finishes it")
    }

    /// For a stack that has something left undone.
    pub fn of_unfinished(stack: &Stack) -> Option<NextStep> {
        let (belay, bare) = match stack.app_name() {
            Some(app) => (if app.lasts() { "belay app" } else { "belay" }, app.bare()),
            None => ("belay", stack.name.as_str()),
        };
        let (recover, rollback) =
            (format!("belay recover {}", name_of(stack)), format!("{belay} rollback {bare}"));
        let stuck =
            stack.stuck.as_ref().and_then(|stuck| stuck.logical_id.as_deref()).unwrap_or("LOGICAL_ID");
        let retry = format!("fix the cause and run {{}}; `{recover} --skip {stuck}` gives up on it");
        Some(match stack.pending? {
            _ if let Some((root, _)) =
                stack.nested_in().and_then(|parent| parse_stack_id(&parent.root_id))
                && stack.stuck.is_none() =>
            {
                step(
                    format!("belay show {root}"),
                    &format!("it is nested, and goes forward or back with `{root}`"),
                )
            }
            _ if stack.is_held_for_person() => step(
                format!("{belay} commit {bare}"),
                &format!("{{}} finishes it, and `{rollback}` undoes it"),
            ),
            _ if let Some(holder) = stack.holder.as_ref().filter(|_| stack.stuck.is_none()) => {
                let show =
                    stack.app().map_or("belay recover".to_owned(), |app| format!("belay app show {app}"));
                step(show, &format!("it goes forward or back with {holder}"))
            }
            Pending::Decision | Pending::Verdict => {
                step(rollback, "deploy a fix to go forward from here, or run {} to go back")
            }
            Pending::Rollback if stack.revision.is_some() => {
                step(recover, &format!("{retry}; or deploy a fix to go forward from here"))
            }
            Pending::Rollback | Pending::Cleanup | Pending::Destroy => step(recover, &retry),
        })
    }

    /// For a stack at rest, whose last deployment went back.
    pub fn of_rolled_back(stack: &Stack) -> NextStep {
        step(format!("belay events {}", name_of(stack)), "fix the cause and deploy again; {} has every step")
    }

    pub fn of_report(report: &Report) -> Option<NextStep> {
        let Report { stack, verdict, differences, orphans, .. } = report;
        NextStep::of_unfinished(stack).or_else(|| match verdict {
            OperationResult::Succeeded | OperationResult::Held => None,
            OperationResult::RolledBack => Some(NextStep::of_rolled_back(stack)),
            OperationResult::NeedsAttention if !differences.is_empty() => Some(step(
                format!("belay drift {}", name_of(stack)),
                "put those properties back by hand, or deploy a template that has their new values; {} checks",
            )),
            OperationResult::NeedsAttention => {
                let holder = orphans.iter().find(|orphan| orphan.reason != OrphanReason::Retained);
                let holder = holder.filter(|it| it.stack != stack.name).map_or(name_of(stack), |it| &it.stack);
                Some(step(format!("belay sweep {holder}"), "`belay orphans` lists what remains, and {} tries to delete it"))
            }
        })
    }
}
