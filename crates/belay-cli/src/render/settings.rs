//! What a plan keeps or changes of a stack, besides its resources.

use belay_core::Map;
use belay_engine::Plan;

use crate::terminal::{BOLD, paint, tame};

pub fn kept_parameters(kept: &Map) -> String {
    if kept.is_empty() {
        return String::new();
    }
    let lines = kept.iter().map(|(name, value)| format!("    {}\n", tame(&format!("{name}: {value:?}"))));
    format!("{}\n{}", paint(BOLD, "Parameters kept from earlier"), lines.collect::<String>())
}

pub(super) fn settings(plan: &Plan) -> String {
    kept_parameters(&plan.kept_parameters)
        + match plan.protection {
            Some(true) => "Termination protection is turned on.\n",
            Some(false) => "Termination protection is turned off.\n",
            None => "",
        }
}
