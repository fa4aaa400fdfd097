//! Adds to a drift report the grants on a resource that no stack of the store asks for.
//!
//! They are someone else's, so a refresh neither looks for them nor removes them.

use belay_core::drift::Drift;
use belay_core::model::Object;
use belay_core::redact::Secrets;

use crate::context::{EngineContext, ReadOnlyContext};

pub(super) async fn with_unmanaged(cx: &EngineContext, stack: &str, object: &Object, drift: Drift) -> Drift {
    let was_read = matches!(drift, Drift::InSync | Drift::Modified { .. });
    let Some(provider) = cx.catalog.provider(&object.type_name).filter(|_| was_read) else { return drift };
    let subject = object.subject(stack);
    let secrets = Secrets::within([&subject.inputs]);
    match provider.unmanaged(&subject, &ReadOnlyContext::new(cx)).await {
        Ok(grants) => drift.with_unmanaged(&subject.inputs, grants.iter().map(|grant| secrets.mask(grant))),
        // The drift that was found stands.
        Err(_) if drift.differs() => drift,
        Err(fault) => Drift::failure(&secrets.mask(&fault.message)),
    }
}
