//! Which inputs the modules and nested stacks of a plan take as secrets, and keeping secrets current.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::model::{DesiredState, Task};
use belay_core::secret_properties::InputPath;
use belay_template::Resource;

use super::plan::Plan;
use crate::context::{EngineContext, PreviewedStack};
use crate::source::Source;
use crate::source::secret_feeds::is_exposed;

/// Notes the sensitive variables that get a plain value. True if the source has to be bound again.
pub(super) fn learn_from_modules(cx: &EngineContext, desired: &DesiredState, source: &mut Source) -> bool {
    learn(desired, source, |resource| {
        let found = cx.catalog.provider(&resource.type_name).zip(desired.captured.get(&resource.logical_id));
        let variables = found.into_iter().flat_map(|(rules, captured)| rules.variables(captured));
        variables
            .filter(|(_, is_secret)| *is_secret)
            .map(|(name, _)| vec!["Variables".to_owned(), name])
            .collect()
    })
}

/// The same for the secret parameters of nested stacks, as their own plans found them.
pub(super) fn learn_from_children(
    children: &BTreeMap<String, PreviewedStack>,
    desired: &DesiredState,
    source: &mut Source,
) -> bool {
    learn(desired, source, |resource| {
        let child = children.get(&resource.logical_id).and_then(|child| child.desired.as_ref());
        let parameters = child.and_then(|child| child.parameters.as_map()).into_iter().flatten();
        let secrets = parameters.filter(|(_, value)| value.has_secret());
        secrets.map(|(name, _)| vec!["Parameters".to_owned(), name.clone()]).collect()
    })
}

fn learn(
    desired: &DesiredState,
    source: &mut Source,
    paths_of: impl Fn(&Resource) -> Vec<InputPath>,
) -> bool {
    let mut is_news = false;
    for resource in &desired.bound_template.resources {
        for path in paths_of(resource).into_iter().filter(|path| is_exposed(resource, path)) {
            is_news |=
                source.extras.secret_inputs.entry(resource.logical_id.clone()).or_default().insert(path);
        }
    }
    is_news
}

impl Plan {
    /// For a plan that was kept: a secret may have been rotated since, so each step reads its secrets again.
    pub(crate) fn forget_secrets(&mut self) {
        if let Task::Deploy(deployment) = &mut self.operation.task {
            Arc::make_mut(&mut deployment.desired).forget_secrets(&deployment.approved);
        }
    }
}
