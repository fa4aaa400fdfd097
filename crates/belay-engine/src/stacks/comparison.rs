//! How two revisions of a stack differ, with the stacks inside them.

use belay_core::Value;
use belay_core::change::{Difference, differences};
use belay_core::ids::Digest;
use belay_core::model::{DesiredState, MOST_NESTING, Revision};
use belay_store::StackRecord;
use belay_template::{Expr, Reference, Resource};

use super::records::Records;
use crate::context::Result;

impl Records {
    /// `None` if one of the revisions is not kept.
    pub fn compare(&self, record: &StackRecord, from: u64, to: u64) -> Result<Option<Vec<Difference>>> {
        let (from, to) = (self.family(record, from, 0)?, self.family(record, to, 0)?);
        Ok(from.zip(to).map(|(from, to)| differences(&from, &to)))
    }

    /// A revision in the shape of a template, with each child's revision of that time under its resource.
    fn family(&self, record: &StackRecord, serial: u64, depth: u32) -> Result<Option<Value>> {
        let Some(revision) = self.cx.store(|store, _| store.revision(&record.key, serial))? else {
            return Ok(None);
        };
        let history = self.cx.store(|store, _| store.history(&record.key))?;
        let committed =
            history.iter().find(|entry| entry.revision == Some(serial)).and_then(|entry| entry.ended);
        let objects = self.cx.store(|store, _| store.objects(&record.key))?;
        let inside = |logical_id: &str| -> Result<Value> {
            let object = objects.iter().find(|it| revision.bindings.get(logical_id) == Some(&it.id));
            let id = object.and_then(|object| object.nested_stack_id()).filter(|_| depth <= MOST_NESTING);
            let Some(child) = id.map(|id| self.by_id(&id)).transpose()?.flatten() else {
                return Ok(Value::Null);
            };
            let history = self.cx.store(|store, _| store.history(&child.key))?;
            let then = history.iter().rfind(|entry| committed.is_none_or(|time| entry.started <= time));
            let serial = then.and_then(|entry| entry.revision);
            let family = serial.map(|serial| self.family(&child, serial, depth + 1)).transpose()?;
            Ok(family.flatten().unwrap_or_else(|| "(not kept)".into()))
        };
        as_written(&revision, &inside).map(Some)
    }
}

fn present<const N: usize>(parts: [(&str, Value); N]) -> Value {
    parts.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn as_written(revision: &Revision, inside: &dyn Fn(&str) -> Result<Value>) -> Result<Value> {
    let DesiredState { bound_template, parameters, options, captured, .. } = &*revision.desired;
    let resource = |each: &Resource| {
        let policy = |policy| Value::from(serde_json::json!(policy));
        let files = captured.get(&each.logical_id).map(|it| Digest::of(&[&it.expose().to_string()]));
        Result::Ok(present([
            ("Type", each.type_name.as_str().into()),
            ("Properties", shown(&each.properties)),
            ("Metadata", shown(&each.metadata)),
            ("DependsOn", Value::List(each.depends_on.iter().map(|name| name.as_str().into()).collect())),
            ("DeletionPolicy", policy(each.deletion_policy)),
            ("UpdateReplacePolicy", policy(each.update_replace_policy)),
            ("CreationPolicy", shown(&each.creation_policy)),
            ("UpdatePolicy", shown(&each.update_policy)),
            ("Files", files.map(|digest| digest.as_str().into()).unwrap_or_default()),
            ("Stack", inside(&each.logical_id)?),
        ]))
    };
    let resources =
        bound_template.resources.iter().map(|each| Ok((each.logical_id.as_str(), resource(each)?)));
    let outputs = || bound_template.outputs.iter();
    let exports = outputs().filter_map(|each| Some((each.name.as_str(), shown(each.export_name.as_ref()?))));
    Ok(present([
        ("Parameters", parameters.clone()),
        ("Tags", options.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()),
        ("Resources", resources.collect::<Result<_>>()?),
        ("Outputs", outputs().map(|each| (each.name.as_str(), shown(&each.value))).collect()),
        ("Exports", exports.collect()),
        ("Verify", shown(&bound_template.verify)),
    ]))
}

/// With each reference as `${Resource.Attribute}`. A function that needs the real value stays a function.
fn shown(expr: &Expr) -> Value {
    let name = |Reference { resource, attribute }: Reference<'_>| {
        Ok(format!("${{{resource}{}}}", attribute.map_or(String::new(), |name| format!(".{name}"))).into())
    };
    let each = |items: &[Expr]| Value::List(items.iter().map(shown).collect());
    match expr {
        Expr::List(items) => each(items),
        Expr::Map(map) => map.iter().map(|(key, item)| (key.as_str(), shown(item))).collect(),
        // Any other function could drop the very part that differs.
        Expr::Call(function, arguments) if !only_joins(expr) => {
            Value::from_iter([(function.name(), each(arguments))])
        }
        Expr::Call(function, arguments) => {
            expr.evaluate(&name).unwrap_or_else(|_| Value::from_iter([(function.name(), each(arguments))]))
        }
        _ => expr.evaluate(&name).unwrap_or(Value::Unknown),
    }
}

fn only_joins(expr: &Expr) -> bool {
    match expr {
        Expr::Call(function, items) => function.name() == "Fn::Join" && items.iter().all(only_joins),
        Expr::List(items) => items.iter().all(only_joins),
        _ => true,
    }
}
