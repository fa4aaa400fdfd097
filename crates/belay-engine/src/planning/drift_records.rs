//! What drift detection has found, kept with the stack for callers to come back for.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::drift::Drift;
use belay_core::ids::Timestamp;
use belay_core::model::Object;
use belay_core::outside::Owner;
use belay_store::{AttachmentKind, DriftSummary, StackRecord};
use serde::{Deserialize, Serialize};

use super::drift::{ResourceDrift, drift};
use crate::context::{EngineContext, Result, RunControl};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detection {
    pub summary: DriftSummary,
    /// Set while it runs.
    pub runner: Option<Owner>,
    pub drifted: usize,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DriftRecord {
    pub logical_id: String,
    pub type_name: String,
    pub physical_id: Option<String>,
    pub expected: Value,
    pub drift: Drift,
    pub time: Timestamp,
}

/// Reads the stack, and keeps what it finds of the resources in `only`, or of all if that is empty.
pub(crate) async fn record_drift(
    cx: &EngineContext,
    record: &StackRecord,
    only: &BTreeSet<String>,
    control: &RunControl,
) -> Result<Detection> {
    let mut found = drift(cx, record, control).await?;
    found.retain(|each| only.is_empty() || only.contains(each.object.logical_id()));
    let (time, drifted) = (cx.host.now(), found.iter().filter(|each| each.drift.differs()).count());
    let failed: Vec<_> =
        found.iter().filter(|each| each.drift.is_failure()).map(|each| each.object.logical_id()).collect();
    let failure =
        (!failed.is_empty()).then(|| format!("Failed to detect drift on resources [{}]", failed.join(", ")));
    let is_known = drifted > 0 || (failure.is_none() && found.iter().any(|each| each.drift == Drift::InSync));
    let summary = DriftSummary { time, differs: is_known.then_some(drifted > 0) };
    let mut kept = if only.is_empty() { BTreeMap::new() } else { recorded_drift(cx, record)? };
    kept.extend(found.into_iter().map(|ResourceDrift { object, drift, .. }| {
        let (logical_id, physical_id) = (object.logical_id().to_owned(), object.physical_id());
        let (expected, mut drift) = (as_declared(cx, &object, &object.spec.inputs), drift);
        if let Drift::Modified { actual, .. } = &mut drift {
            *actual = as_declared(cx, &object, actual);
        }
        (
            logical_id.clone(),
            DriftRecord { logical_id, type_name: object.type_name, physical_id, expected, drift, time },
        )
    }));
    cx.store(|store, _| {
        store.attach(&record.key, AttachmentKind::ResourceDrift, "", &kept.values().collect::<Vec<_>>())
    })?;
    if only.is_empty() || drifted > 0 {
        cx.store(|store, _| store.attach(&record.key, AttachmentKind::Drift, "", &summary))?;
    }
    Ok(Detection { summary, runner: None, drifted, failure })
}

/// CloudFormation shows neither a generated name nor what cannot be read back.
fn as_declared(cx: &EngineContext, object: &Object, properties: &Value) -> Value {
    let (Some(rules), Some(mut shown)) =
        (cx.catalog.provider(&object.type_name), properties.as_map().cloned())
    else {
        return properties.clone();
    };
    let is_generated = |name: &str, value: &Value| {
        rules.traits().name_property == Some(name)
            && object.generated_name.as_deref() == value.expose_text().as_deref()
    };
    let is_hidden = |name: &str, value: &Value| {
        let has = |pointer: &[&str]| rules.schema().write_only().iter().any(|hidden| hidden == pointer);
        has(&[name])
            || value.as_map().is_some_and(|map| !map.is_empty() && map.keys().all(|key| has(&[name, key])))
    };
    shown.retain(|name, value| !is_generated(name, value) && !is_hidden(name, value));
    Value::Map(shown)
}

/// What was last found of each resource, by logical id.
pub(crate) fn recorded_drift(
    cx: &EngineContext,
    record: &StackRecord,
) -> Result<BTreeMap<String, DriftRecord>> {
    let kept: Option<Vec<DriftRecord>> =
        cx.store(|store, _| store.attachment(&record.key, AttachmentKind::ResourceDrift))?;
    Ok(kept.into_iter().flatten().map(|each| (each.logical_id.clone(), each)).collect())
}
