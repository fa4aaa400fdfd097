//! Adds to a drift report the resources inside a module.
//!
//! A refresh does not look at them, since the module's own plan does.

use belay_core::Value;
use belay_core::change::Difference;
use belay_core::drift::Drift;
use belay_core::model::Object;
use belay_core::provider::Part;
use belay_core::redact::Secrets;

use crate::context::{EngineContext, ReadOnlyContext};

/// The drift of the whole resource, and of each part. `drift` stands for a resource that has none.
pub(super) async fn with_parts(
    cx: &EngineContext,
    stack: &str,
    object: &Object,
    is_whole_stack: bool,
    drift: Drift,
) -> (Drift, Vec<(Part, Drift)>) {
    let provider = cx.catalog.provider(&object.type_name);
    let Some(provider) =
        provider.filter(|it| it.traits().has_parts && !it.traits().has_members && !cx.is_confined)
    else {
        return (drift, Vec::new());
    };
    let subject = object.subject(stack);
    let mut parts = match provider.drift_of_parts(&subject, &ReadOnlyContext::new(cx)).await {
        Ok(parts) => parts,
        Err(fault) => {
            return (Drift::failure(&Secrets::within([&subject.inputs]).mask(&fault.message)), Vec::new());
        }
    };
    let differences: Vec<_> = parts.iter().flat_map(|(part, drift)| by_address(part, drift)).collect();
    for (part, _) in parts.iter_mut().filter(|_| !is_whole_stack) {
        part.address = format!("{}/{}", object.logical_id(), part.address);
    }
    (
        if differences.is_empty() {
            Drift::InSync
        } else {
            Drift::Modified { actual: Value::Null, differences }
        },
        parts,
    )
}

fn by_address(part: &Part, drift: &Drift) -> Vec<Difference> {
    let within = |path: &[String]| [std::slice::from_ref(&part.address), path].concat();
    match drift {
        Drift::Deleted => {
            vec![Difference { path: within(&[]), old: part.physical_id.clone(), new: Value::Null }]
        }
        Drift::Modified { differences, .. } => {
            differences.iter().map(|it| Difference { path: within(&it.path), ..it.clone() }).collect()
        }
        _ => Vec::new(),
    }
}
