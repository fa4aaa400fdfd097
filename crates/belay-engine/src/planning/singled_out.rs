//! The resources that `--replace` and `--repair` name. A name that means none is refused, and never passed over.

use std::collections::BTreeSet;

use belay_core::change::{Change, ChangeKind};
use belay_core::model::{Lifecycle, MODULE_TYPE, Object, is_stack_type};

use crate::context::{Error, Result};

pub(crate) fn check_replaced<'a>(
    changes: impl IntoIterator<Item = &'a Change>,
    names: &BTreeSet<String>,
) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let mut replaced = BTreeSet::new();
    collect(changes, "", &mut replaced);
    match names.difference(&replaced).next() {
        None => Ok(()),
        Some(name) => Err(Error::refused(
            format!("there is no resource `{name}` to replace"),
            "name a deployed resource that the template keeps: by its logical id, as CHILD/LOGICAL_ID, or by its \
             Terraform address; a module's variables must be known",
        )),
    }
}

fn collect<'a>(changes: impl IntoIterator<Item = &'a Change>, prefix: &str, replaced: &mut BTreeSet<String>) {
    for change in changes {
        let path = format!("{prefix}{}", change.logical_id);
        collect(&change.parts, &format!("{path}/"), replaced);
        // Where a module is the whole stack, its addresses stand alone.
        if change.type_name == MODULE_TYPE {
            collect(&change.parts, prefix, replaced);
        }
        replaced.extend((change.kind == ChangeKind::Replace).then_some(path));
    }
}

pub(super) fn check_repaired(objects: &[Object], names: &BTreeSet<String>) -> Result<()> {
    let is_known = |name: &&String| {
        let (own, inside) = name.split_once('/').map_or((name.as_str(), false), |(own, _)| (own, true));
        let mut bound = objects.iter().filter(|object| object.lifecycle == Lifecycle::Bound);
        bound.any(|object| object.logical_id() == own && (!inside || is_stack_type(&object.type_name)))
    };
    match names.iter().find(|name| !is_known(name)) {
        None => Ok(()),
        Some(name) => Err(Error::refused(
            format!("there is no resource `{name}` to repair"),
            "name it as `belay drift` does; in a module, Terraform repairs everything at each deployment",
        )),
    }
}
