//! Hands the upper floors' parts to the lower ones, which cannot name them.

use std::sync::Arc;

use belay_core::provider::{Catalog, Catalogs, Provider};

use crate::apps::{self, AppStackType};
use crate::cloudformation::observe;
use crate::context::{EngineContext, Hooks, ParentContext};
use crate::nested::NestedStack;
use crate::stack_sets::SetResource;

pub(crate) const HOOKS: Hooks = Hooks { stack_types, observer: observe, arrange_app: apps::arrange };

fn stack_types(parent: Option<(EngineContext, ParentContext)>) -> Arc<dyn Catalog> {
    let providers: Vec<Arc<dyn Provider>> = vec![
        Arc::new(AppStackType::new(parent.clone())),
        Arc::new(NestedStack::new(parent.clone())),
        Arc::new(SetResource::new(parent)),
    ];
    Arc::new(providers)
}

/// For checking templates with no store: the `others`, and nested stacks and stack sets.
pub fn offline_catalog(others: Vec<Arc<dyn Catalog>>) -> Arc<dyn Catalog> {
    Arc::new(Catalogs([vec![stack_types(None)], others].concat()))
}
