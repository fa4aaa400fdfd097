//! What ties a resource to one machine. The folder that its source was checked out in does not.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use belay_template::Value;

use super::inputs::DesiredResource;
use super::pass::Pass;
use crate::model::Object;
use crate::provider::Scope;

impl Pass {
    /// The object's inputs, as they would be if it had been deployed from the present folder.
    pub fn recorded_inputs<'a>(&self, wanted: &DesiredResource<'_>, object: &'a Object) -> Cow<'a, Value> {
        let mut recorded = Cow::Borrowed(&object.spec.inputs);
        // Format 0.1 kept the folder only with the revision.
        let old_folder = object.spec.folder.as_ref().unwrap_or(&self.previous.desired.folder);
        let Some(new_folder) = wanted.folder.as_ref().filter(|folder| *folder != old_folder) else {
            return recorded;
        };
        for keys in wanted.rules.traits().source_paths {
            let new = keys.iter().try_fold(&wanted.inputs, |value, key| value.get(key));
            let old = keys.iter().try_fold(recorded.to_mut(), |value, key| match value {
                Value::Map(map) => map.get_mut(*key),
                _ => None,
            });
            if let (Some(old), Some(new)) = (old, new)
                && relative(old, old_folder).is_some_and(|path| Some(path) == relative(new, new_folder))
            {
                *old = new.clone();
            }
        }
        recorded
    }
}

impl DesiredResource<'_> {
    /// Whether it is a script that runs on belay's own host. A module can be run from any.
    pub fn is_local_command(&self) -> bool {
        let traits = self.rules.traits();
        traits.scope == Scope::Stack && !traits.has_parts && self.rules.site(&self.inputs).is_null()
    }
}

/// The way from `folder` to an absolute `path`.
fn relative(path: &Value, folder: &Path) -> Option<PathBuf> {
    let path = PathBuf::from(path.expose_text()?.as_ref());
    if !path.is_absolute() {
        return None;
    }
    let (path, folder) = (steps(&path), steps(folder));
    let shared = path.iter().zip(&folder).take_while(|(a, b)| a == b).count();
    Some(
        folder[shared..].iter().map(|_| Component::ParentDir).chain(path[shared..].iter().copied()).collect(),
    )
}

fn steps(path: &Path) -> Vec<Component<'_>> {
    let mut steps = Vec::new();
    for step in path.components() {
        match step {
            Component::ParentDir => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    steps
}
