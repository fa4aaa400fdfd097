//! A resource that has a new logical id, and is the same one.

use std::collections::{BTreeMap, HashSet};

use belay_template::{Expr, Resource, Value};

use crate::model::{DesiredState, OperationPolicy, Revision};

/// The key in a resource's `Metadata`.
pub const MOVED_FROM: &str = "Belay::MovedFrom";

/// The logical id that the options or the template say the resource had.
pub fn former_id<'a>(resource: &'a Resource, policy: &'a OperationPolicy) -> Option<&'a String> {
    policy.moves.get(&resource.logical_id).or(declared_move(resource))
}

/// What the resource's metadata says.
pub fn declared_move(resource: &Resource) -> Option<&String> {
    let value = match &resource.metadata {
        Expr::Value(metadata) => metadata.get(MOVED_FROM)?,
        Expr::Map(metadata) => match metadata.get(MOVED_FROM)? {
            Expr::Value(value) => value,
            _ => return None,
        },
        _ => return None,
    };
    if let Value::String(text) = value { Some(text) } else { None }
}

/// The new logical id for each that a deployment gives up. A template from before a move takes it back.
pub(super) fn moves(
    desired: &DesiredState,
    previous: &Revision,
    policy: &OperationPolicy,
) -> BTreeMap<String, String> {
    let (now, before) = (&desired.bound_template.resources, &previous.desired.bound_template.resources);
    let back = before.iter().filter_map(|it| Some((&it.logical_id, declared_move(it)?)));
    let all = Vec::from_iter(
        back.chain(now.iter().filter_map(|it| Some((former_id(it, policy)?, &it.logical_id)))),
    );
    let names: HashSet<_> = now.iter().filter(|_| !all.is_empty()).map(|it| &it.logical_id).collect();
    let happens = |(old, new): &(&String, &String)| {
        !names.contains(old) && names.contains(new) && !previous.bindings.contains_key(*new)
    };
    all.into_iter().filter(happens).map(|(old, new)| (old.clone(), new.clone())).collect()
}
