//! Drift detection that a caller starts, and comes back for.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Value;
use belay_core::drift::Drift;
use belay_core::ids::Timestamp;
use belay_core::outside::Owner;
use belay_store::{AttachmentKind, DriftSummary, LeaseState, StackRecord};
use serde::{Deserialize, Serialize};

use super::api::CloudFormationApi;
use crate::control::RunControl;
use crate::drift::ResourceDrift;
use crate::engine::Engine;
use crate::error::{Error, Result};

/// A detection that has taken longer is taken to have died with its server.
const LONGEST_MILLIS: i64 = 15 * 60_000;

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

impl Engine {
    /// Reads the stack, and keeps what it finds of the resources in `only`, or of all if that is empty.
    pub(crate) async fn record_drift(
        &self,
        record: &StackRecord,
        only: &BTreeSet<String>,
        control: &RunControl,
    ) -> Result<Detection> {
        let mut found = self.drift(record, control).await?;
        found.retain(|each| only.is_empty() || only.contains(each.object.logical_id()));
        let (time, drifted) = (self.host.now(), found.iter().filter(|each| each.drift.differs()).count());
        let failed: Vec<_> = found
            .iter()
            .filter(|each| each.drift.is_failure())
            .map(|each| each.object.logical_id())
            .collect();
        let failure = (!failed.is_empty())
            .then(|| format!("Failed to detect drift on resources [{}]", failed.join(", ")));
        let is_known =
            drifted > 0 || (failure.is_none() && found.iter().any(|each| each.drift == Drift::InSync));
        let summary = DriftSummary { time, differs: is_known.then_some(drifted > 0) };
        let mut kept = if only.is_empty() { BTreeMap::new() } else { self.recorded_drift(record)? };
        kept.extend(found.into_iter().map(|ResourceDrift { object, drift }| {
            let (logical_id, physical_id) = (object.logical_id().to_owned(), object.physical_id());
            (
                logical_id.clone(),
                DriftRecord {
                    logical_id,
                    type_name: object.type_name,
                    physical_id,
                    expected: object.spec.inputs,
                    drift,
                    time,
                },
            )
        }));
        self.store(|store, _| {
            store.attach(&record.key, AttachmentKind::ResourceDrift, "", &kept.values().collect::<Vec<_>>())
        })?;
        if only.is_empty() || drifted > 0 {
            self.store(|store, _| store.attach(&record.key, AttachmentKind::Drift, "", &summary))?;
        }
        Ok(Detection { summary, runner: None, drifted, failure })
    }

    /// What was last found of each resource, by logical id.
    pub fn recorded_drift(&self, record: &StackRecord) -> Result<BTreeMap<String, DriftRecord>> {
        let kept: Option<Vec<DriftRecord>> =
            self.store(|store, _| store.attachment(&record.key, AttachmentKind::ResourceDrift))?;
        Ok(kept.into_iter().flatten().map(|each| (each.logical_id.clone(), each)).collect())
    }
}

impl CloudFormationApi {
    /// Gives the detection's id.
    pub async fn detect_drift(&self, name: &str, only: BTreeSet<String>) -> Result<String> {
        let (record, engine) = self.readable(name, &only).await?;
        let (id, summary) =
            (engine.uuid().to_string(), DriftSummary { time: engine.host.now(), differs: None });
        let running = Detection { summary, runner: Some(engine.host.owner()), drifted: 0, failure: None };
        engine.store(|store, _| store.attach(&record.key, AttachmentKind::Detection, &id, &running))?;
        let (control, name) = (self.service.control.clone(), id.clone());
        tokio::spawn(async move {
            let failed =
                |error: Error| Detection { runner: None, failure: Some(error.to_string()), ..running };
            let ended = engine.record_drift(&record, &only, &control).await.unwrap_or_else(failed);
            if let Err(error) =
                engine.store(|store, _| store.attach(&record.key, AttachmentKind::Detection, &name, &ended))
            {
                tracing::error!(stack = record.stack.name, "a drift detection was not recorded: {error}");
            }
        });
        Ok(id)
    }

    /// With the stack's ARN.
    pub async fn detect_resource_drift(&self, name: &str, logical_id: &str) -> Result<(String, DriftRecord)> {
        let only = BTreeSet::from([logical_id.to_owned()]);
        let (record, engine) = self.readable(name, &only).await?;
        engine.record_drift(&record, &only, &self.service.control).await?;
        let found = engine
            .recorded_drift(&record)?
            .remove(logical_id)
            .ok_or_else(|| no_resource(logical_id, name))?;
        Ok((self.id_of(&record.stack), found))
    }

    async fn readable(&self, name: &str, only: &BTreeSet<String>) -> Result<(StackRecord, Engine)> {
        let record = self.require(name)?.record;
        let status = record.stack.status;
        if record.work != LeaseState::Idle || record.stack.revision.is_none() || record.stack.is_deleted() {
            return Err(Error::invalid(format!(
                "Drift detection is not available for stack '{name}' in state {status}"
            )));
        }
        let objects = self.base.store(|store, _| store.objects(&record.key))?;
        if let Some(unknown) = only.iter().find(|id| !objects.iter().any(|object| object.logical_id() == *id))
        {
            return Err(no_resource(unknown, name));
        }
        let engine = self.base.acting_for(&self.request(None, Some(&record)).await?);
        Ok((record, engine))
    }

    /// With the stack's ARN.
    pub fn detection(&self, id: &str) -> Result<(String, Detection)> {
        let missing = || Error::invalid(format!("Drift detection with id {id} does not exist"));
        let found = self
            .base
            .store(|store, _| store.attachments::<Detection>(None, AttachmentKind::Detection, Some(id)))?
            .pop()
            .ok_or_else(missing)?;
        let stack = self.base.store(|store, host| store.record(&found.stack, host))?.stack;
        let (mut detection, host) = (found.record, &self.base.host);
        let is_late = host.now().0 - detection.summary.time.0 > LONGEST_MILLIS;
        if detection.runner.take_if(|runner| is_late || host.is_dead(runner)).is_some() {
            detection.failure = Some("The server stopped before it had finished. Detect drift again".into());
        }
        self.can_see(&stack).then(|| (self.id_of(&stack), detection)).ok_or_else(missing)
    }
}

fn no_resource(logical_id: &str, stack: &str) -> Error {
    Error::invalid(format!("Resource {logical_id} does not exist for stack {stack}"))
}
