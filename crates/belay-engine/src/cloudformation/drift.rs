//! Drift detection that a caller starts, and comes back for.

use std::collections::BTreeSet;

use belay_core::rules::LeaseState;
use belay_store::{AttachmentKind, DriftSummary, StackRecord};

use super::api::CloudFormationApi;
use crate::context::{EngineContext, Error, Result};
use crate::planning::drift_records::{Detection, DriftRecord, record_drift, recorded_drift};

/// A detection that has taken longer is taken to have died with its server.
const LONGEST_MILLIS: i64 = 15 * 60_000;

impl CloudFormationApi {
    /// Gives the detection's id.
    pub async fn detect_drift(&self, name: &str, only: BTreeSet<String>) -> Result<String> {
        let (record, cx) = self.readable(name, &only).await?;
        let (id, summary) = (cx.uuid().to_string(), DriftSummary { time: cx.host.now(), differs: None });
        let running = Detection { summary, runner: Some(cx.host.owner()), drifted: 0, failure: None };
        cx.store(|store, _| store.attach(&record.key, AttachmentKind::Detection, &id, &running))?;
        let (control, name) = (self.service.control.clone(), id.clone());
        tokio::spawn(async move {
            let failed =
                |error: Error| Detection { runner: None, failure: Some(error.to_string()), ..running };
            let ended = record_drift(&cx, &record, &only, &control).await.unwrap_or_else(failed);
            if let Err(error) =
                cx.store(|store, _| store.attach(&record.key, AttachmentKind::Detection, &name, &ended))
            {
                tracing::error!(stack = record.stack.name, "a drift detection was not recorded: {error}");
            }
        });
        Ok(id)
    }

    /// With the stack's ARN.
    pub async fn detect_resource_drift(&self, name: &str, logical_id: &str) -> Result<(String, DriftRecord)> {
        let only = BTreeSet::from([logical_id.to_owned()]);
        let (record, cx) = self.readable(name, &only).await?;
        record_drift(&cx, &record, &only, &self.service.control).await?;
        let found =
            recorded_drift(&cx, &record)?.remove(logical_id).ok_or_else(|| no_resource(logical_id, name))?;
        Ok((self.id_of(&record.stack), found))
    }

    async fn readable(&self, name: &str, only: &BTreeSet<String>) -> Result<(StackRecord, EngineContext)> {
        let record = self.require(name)?.record;
        let status = record.stack.status;
        if record.work != LeaseState::Idle || record.stack.revision.is_none() || record.stack.is_deleted() {
            return Err(Error::invalid(format!(
                "Drift detection is not available for stack '{name}' in state {status}"
            )));
        }
        let objects = self.cx.store(|store, _| store.objects(&record.key))?;
        if let Some(unknown) = only.iter().find(|id| !objects.iter().any(|object| object.logical_id() == *id))
        {
            return Err(no_resource(unknown, name));
        }
        let cx = self.cx.acting_for(&self.request(None, Some(&record)).await?);
        Ok((record, cx))
    }

    /// With the stack's ARN.
    pub fn detection(&self, id: &str) -> Result<(String, Detection)> {
        let missing = || Error::invalid(format!("Drift detection with id {id} does not exist"));
        let found = self
            .cx
            .store(|store, _| store.attachments::<Detection>(None, AttachmentKind::Detection, Some(id)))?
            .pop()
            .ok_or_else(missing)?;
        let stack = self.cx.store(|store, host| store.record(&found.stack, host))?.stack;
        let (mut detection, host) = (found.record, &self.cx.host);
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
