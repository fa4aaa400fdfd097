//! Holds what transforms add to the same limits as what YAML aliases add.

use crate::diagnostic::Diagnostic;
use crate::limits::{MAX_ALIASED_NODES, MAX_BYTES};

#[derive(Default)]
pub(super) struct ExpansionBudget {
    nodes: usize,
    bytes: usize,
}

impl ExpansionBudget {
    /// Charges for one key or value before it is made. After one failure, every later call fails.
    pub fn spend(&mut self, bytes: usize) -> Option<()> {
        self.nodes += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.nodes > MAX_ALIASED_NODES || self.bytes > MAX_BYTES
    }

    pub fn exceeded() -> Diagnostic {
        let mib = MAX_BYTES >> 20;
        Diagnostic::over_limit(format!(
            "transforms expand past the limit of {MAX_ALIASED_NODES} values or {mib} MiB"
        ))
        .with_hint("split the template into several stacks")
    }
}
