//! What a plan keeps or changes of a stack, besides its resources.

use belay_core::Map;
use belay_core::verification::{Verification, format_duration};
use belay_engine::Plan;

use crate::terminal::{BOLD, paint, tame};

pub fn kept_parameters(kept: &Map) -> String {
    if kept.is_empty() {
        return String::new();
    }
    let lines = kept.iter().map(|(name, value)| format!("    {}\n", tame(&format!("{name}: {value:?}"))));
    format!("{}\n{}", paint(BOLD, "Parameters kept from earlier"), lines.collect::<String>())
}

fn verification(
    Verification { commands, alarms, already_firing, bake_seconds, hold }: &Verification,
) -> String {
    let alarm = |name| {
        format!(
            "watch the alarm `{name}`{}",
            if already_firing.contains(name) { ", once it has stopped firing" } else { "" }
        )
    };
    let steps =
        (commands.iter().map(|command| format!("run {}", command.label)).chain(alarms.iter().map(alarm)))
            .chain((*bake_seconds > 0).then(|| format!("bake for {}", format_duration(*bake_seconds))))
            .chain(hold.then(|| "hold until `belay commit`".to_owned()));
    let lines: String = steps.map(|step| format!("    {}\n", tame(&step))).collect();
    if lines.is_empty() { lines } else { format!("{}\n{lines}", paint(BOLD, "Before the commit")) }
}

pub(super) fn settings(plan: &Plan) -> String {
    kept_parameters(&plan.kept_parameters)
        + &verification(plan.verification())
        + &plan
            .stack_policy()
            .map_or(String::new(), |policy| format!("The stack policy becomes {}\n", tame(policy)))
        + match plan.protection {
            Some(true) => "Termination protection is turned on.\n",
            Some(false) => "Termination protection is turned off.\n",
            None => "",
        }
}
