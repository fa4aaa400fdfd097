//! Bounds what a stack's values add up to. References copy, so a small template could fill any memory.

use belay_template::{BoundTemplate, Value};

use crate::converge::PlanDiagnostic;

const MOST_MIB: usize = 128;
const MORE_KIB_EACH: usize = 2;

/// The bytes that a stack's properties, metadata and outputs may still take.
pub(super) struct SizeAllowance(usize);

impl SizeAllowance {
    pub fn of(template: &BoundTemplate) -> SizeAllowance {
        SizeAllowance((MOST_MIB << 20) + (MORE_KIB_EACH << 10) * template.resources.len())
    }

    /// `path` leads to the resource or the output that has these values.
    pub fn spend(&mut self, path: [&str; 2], values: &[&Value]) -> Result<(), Box<PlanDiagnostic>> {
        let too_large = || {
            let message = format!(
                "with `{}`, the stack's values add up to more than {MOST_MIB} MiB and {MORE_KIB_EACH} KiB for each resource",
                path[1]
            );
            Box::new(PlanDiagnostic::error(
                &path,
                message,
                Some("refer to large values less often, or split the stack".into()),
            ))
        };
        self.0 = self.0.checked_sub(values.iter().map(|value| value.weight()).sum()).ok_or_else(too_large)?;
        Ok(())
    }
}
