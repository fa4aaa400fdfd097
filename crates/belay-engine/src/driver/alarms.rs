//! Watches the alarms of a `RollbackConfiguration`, from the start of a deployment until its commit.

use std::time::Duration;

use belay_core::model::RollbackConfiguration;
use belay_core::provider::Fault;

use crate::context::EngineContext;

/// The driver renews its lease between two looks, so none may take long.
const LONGEST_LOOK: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct AlarmWatch {
    arns: Vec<String>,
    /// How long to go on watching once all changes are made. After a crash it starts anew.
    pub monitoring_time: Duration,
}

impl AlarmWatch {
    pub fn of(configuration: &RollbackConfiguration) -> AlarmWatch {
        let minutes = configuration.monitoring_time_in_minutes.unwrap_or(0);
        AlarmWatch {
            arns: configuration
                .rollback_triggers
                .iter()
                .flatten()
                .map(|trigger| trigger.arn.clone())
                .collect(),
            monitoring_time: Duration::from_secs(60 * u64::from(minutes)),
        }
    }

    pub fn is_needed(&self) -> bool {
        !self.arns.is_empty() || !self.monitoring_time.is_zero()
    }

    /// `Ok` has the reason to roll back, if there is one. `Err` says why the alarms cannot be read.
    pub async fn look(&self, cx: &EngineContext) -> Result<Option<Fault>, Fault> {
        if self.arns.is_empty() {
            return Ok(None);
        }
        let arns = Vec::from_iter(self.arns.iter().map(String::as_str));
        let found = tokio::time::timeout(LONGEST_LOOK, cx.cloud().lookup.alarm_among(&arns)).await;
        let found = found.unwrap_or_else(|_| Err(Fault::transient("CloudWatch did not answer in time")));
        found
            .map(|reason| reason.map(Fault::permanent))
            .map_err(|fault| Fault::permanent(format!("The rollback triggers could not be read: {fault}")))
    }
}
