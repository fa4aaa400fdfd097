//! Comparing a stack's objects with what exists. Nothing is changed, in the world or in the store.

use belay_core::Value;
use belay_core::companion;
use belay_core::drift::Drift;
use belay_core::model::{Lifecycle, Namespace, Object};
use belay_core::provider::{Part, Sibling};
use belay_core::redact::Secrets;
use belay_core::rules::check_place;
use belay_store::StackRecord;
use futures_util::{StreamExt, stream};

use super::part_drift::with_parts;
use super::unmanaged::with_unmanaged;
use crate::context::locate::credentials_place;
use crate::context::{EngineContext, Error, ReadOnlyContext, Result, RunControl};

pub struct ResourceDrift {
    pub object: Object,
    pub drift: Drift,
    /// For a module: each of its resources, by the name that its events have.
    pub parts: Vec<(Part, Drift)>,
}

/// How each resource of the stack differs from its record, by logical id.
pub async fn drift(
    cx: &EngineContext,
    record: &StackRecord,
    control: &RunControl,
) -> Result<Vec<ResourceDrift>> {
    let (name, place) = (&record.stack.name, record.stack.place.as_ref());
    if record.stack.is_deleted() {
        return Err(Error::NoSuchStack(name.clone()));
    }
    check_place(&record.stack, credentials_place(cx, place).await?.as_ref())?;
    let snapshot = || cx.store(|store, host| store.snapshot(name, place, host));
    let before = snapshot()?;
    let cx = &cx.for_stack(&record.stack);
    let is_whole = before.revision.as_ref().is_some_and(|revision| revision.desired.whole.is_some());
    let reads = drift_of(cx, name, before.objects, control).await.into_iter().map(
        |ResourceDrift { object, drift, .. }| async move {
            let (drift, parts) = with_parts(cx, name, &object, is_whole, drift).await;
            ResourceDrift { drift: with_unmanaged(cx, name, &object, drift).await, object, parts }
        },
    );
    let drifts = stream::iter(Vec::from_iter(reads)).buffered(control.parallel.max(1)).collect().await;
    // What a deployment changed meanwhile would pass for drift.
    if snapshot()?.basis != before.basis {
        return Err(Error::refused(format!("`{name}` was changed while it was read"), "try again"));
    }
    Ok(drifts)
}

/// Reads those of `objects` that are bound. Their secrets must be in clear.
pub async fn drift_of(
    cx: &EngineContext,
    stack: &str,
    mut objects: Vec<Object>,
    control: &RunControl,
) -> Vec<ResourceDrift> {
    objects.retain(|object| object.lifecycle == Lifecycle::Bound);
    objects.sort_by(|a, b| a.logical_id().cmp(b.logical_id()));
    let mut secrets = Secrets::default();
    // One resource's secret can turn up in another.
    secrets.add_distinctive(objects.iter().flat_map(|object| {
        [&object.spec.inputs, object.observed.as_ref().map_or(&Value::Null, |it| &it.attributes)]
    }));
    let reads: Vec<_> = objects.iter().map(|it| read_drift(cx, stack, it, &objects, &secrets)).collect();
    let drifts: Vec<_> = stream::iter(reads).buffered(control.parallel.max(1)).collect().await;
    objects
        .into_iter()
        .zip(drifts)
        .map(|(object, drift)| ResourceDrift { object, drift, parts: Vec::new() })
        .collect()
}

async fn read_drift(
    cx: &EngineContext,
    stack: &str,
    object: &Object,
    all: &[Object],
    secrets: &Secrets,
) -> Drift {
    let type_name = &object.type_name;
    if let Err(fault) = cx.learn_type(type_name).await {
        return Drift::failure(&fault.message);
    }
    if companion::holds(&object.spec.inputs) {
        return Drift::NotChecked("it is in the companion stack, whose drift CloudFormation detects".into());
    }
    let Some(provider) = cx.catalog.provider(type_name) else {
        return Drift::failure(&format!("this belay does not know the type {type_name}"));
    };
    if let Some(unreadable) = Drift::unreadable(provider.traits()) {
        return unreadable;
    }
    if cx.is_confined && cx.is_host_type(type_name) {
        return Drift::NotChecked(
            "the server reads no file and runs no command without `--allow-commands`".into(),
        );
    }
    match &object.namespace {
        _ if object.superseded => return Drift::Deleted,
        Namespace::Host(host) if *host != cx.host.owner().host => {
            return Drift::failure(&format!("it is on another machine, {host}"));
        }
        _ if !object.is_whole() || object.observed.is_none() => {
            return Drift::failure(&format!("it was never fully made: run `belay recover {stack}`"));
        }
        _ => {}
    }
    let mut subject = object.subject(stack);
    if provider.traits().overlaps {
        let others = all.iter().filter(|other| other.type_name == *type_name && other.id != object.id);
        subject.siblings = others.map(sibling).collect();
    }
    let mut answer = provider.inspect(&subject, &ReadOnlyContext::new(cx)).await;
    if let Err(fault) = &mut answer {
        Secrets::within([&subject.inputs]).mask_fault(fault);
    }
    Drift::judge(&*provider, &subject.marks, &subject.inputs, answer, secrets)
}

fn sibling(object: &Object) -> Sibling {
    let memo = object.observed.as_ref().map(|observed| observed.memo.clone()).unwrap_or_default();
    Sibling { inputs: object.spec.inputs.clone(), memo, is_in_use: true }
}
