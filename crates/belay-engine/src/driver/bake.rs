//! The driver's last step before a commit: checks, alarms, and the bake.

use std::time::Duration;

use belay_core::ids::Timestamp;
use belay_core::machine::Entry;
use belay_core::model::{Failure, Outputs};
use belay_core::provider::{Fault, FaultKind};
use belay_core::verification::format_duration;
use futures_util::future::OptionFuture;
use tokio::time::Instant;

use super::run::{Driver, Halt, STOPPED};
use crate::context::Progress;

/// An alarm that cannot be read for longer than this cannot vouch for the deployment.
const MOST_MISSED_LOOKS: usize = 4;

impl Driver<'_> {
    pub async fn watch_alarms(&mut self) -> std::result::Result<(), Halt> {
        // An alarm that cannot be read now is read again before the commit.
        if self.machine.is_advancing()
            && let Ok(Some(fault)) = self.look_at_alarms(false).await?
        {
            self.record(Entry::Failed(Failure { logical_id: None, fault }))?;
        }
        Ok(())
    }

    /// The reason to roll back, if there is one. The inner error says why the alarms cannot be read.
    async fn look_at_alarms(
        &mut self,
        is_all_made: bool,
    ) -> std::result::Result<std::result::Result<Option<Fault>, Fault>, Halt> {
        if !self.verifier.has_alarms() {
            return Ok(Ok(None));
        }
        let look = match self.verifier.look(self.cx, &self.machine, is_all_made).await {
            Ok(look) => look,
            Err(fault) if fault.kind == FaultKind::Expired => return Err(Halt::Expired(fault)),
            Err(fault) => return Ok(Err(fault)),
        };
        look.cleared.into_iter().try_for_each(|entry| self.record(entry))?;
        Ok(Ok(look.reason_to_roll_back))
    }

    /// Checks and watches until the bake is over, and gives the entry that takes the commit's place, if any.
    pub async fn verify(&mut self, outputs: &Outputs) -> std::result::Result<Option<Entry>, Halt> {
        let failed = |fault| Ok(Some(Entry::Failed(Failure { logical_id: None, fault })));
        let (name, seconds) = (self.machine.stack().name.clone(), self.verifier.wanted.bake_seconds);
        let bake = match self.begin_bake().await? {
            Ok(left) => left,
            Err(fault) => return failed(fault),
        };
        let baking = if seconds > 0 {
            format!(", and baking for {}", format_duration(bake.as_secs()))
        } else {
            String::new()
        };
        self.flush().await?;
        self.control.tell(Progress::Note(&format!("verifying `{name}`{baking}")));
        let began = Instant::now();
        let between_rounds = belay_core::verification::between_rounds(seconds);
        let between_looks = Duration::from_millis(self.lease_guard.millis() as u64 / 4);
        let (mut round, mut next_round, mut missed) = (None, Some(began), 0);
        loop {
            let now = Instant::now();
            if round.is_none() && next_round.is_some_and(|due| due <= now) {
                round = Some(Box::pin(self.verifier.run_commands(self.cx, &self.machine, outputs)));
                // The last round begins when the bake is over.
                next_round = (now < began + bake).then(|| (now + between_rounds).min(began + bake));
            }
            let wake = next_round
                .filter(|_| round.is_none())
                .into_iter()
                .chain(self.time_left().map(|left| now + left))
                .fold(now + between_looks, Instant::min);
            tokio::select! {
                biased;
                () = self.control.stop.cancelled() => {}
                Some(ended) = OptionFuture::from(round.as_mut()) => match ended {
                    Ok(()) => round = None,
                    Err(fault) => return failed(fault),
                },
                () = tokio::time::sleep_until(wake) => {}
            }
            self.lease_guard.renew()?;
            if self.must_stop() {
                return Ok(Some(Entry::Stopped { reason: STOPPED.into() }));
            }
            if let Some(fault) = self.lateness() {
                return failed(fault);
            }
            match self.look_at_alarms(true).await? {
                Ok(None) if round.is_none() && next_round.is_none() => break,
                Ok(None) => missed = 0,
                Err(_) if missed < MOST_MISSED_LOOKS => missed += 1,
                Ok(Some(fault)) | Err(fault) => return failed(fault),
            }
            self.flush().await?;
        }
        for alarm in &self.verifier.wanted.already_firing {
            self.control.tell(Progress::Warning(&format!(
                "the alarm `{alarm}` is still firing, as it was before the deployment"
            )));
        }
        Ok(None)
    }

    /// How much of the bake is left. One that was interrupted goes on only if the alarms' history covers the time
    /// since it began, and the inner error is what that history has against it.
    async fn begin_bake(&mut self) -> Result<Result<Duration, Fault>, Halt> {
        let (now, whole) = (self.cx.host.now(), Duration::from_secs(self.verifier.wanted.bake_seconds));
        let millis = i64::try_from(whole.as_millis()).unwrap_or(i64::MAX);
        if let Some(ends) = self.machine.stack().bake_ends {
            match self.verifier.fired_since(self.cx, &self.machine, Timestamp(ends.0 - millis)).await {
                Ok(None) => {
                    return Ok(Ok(Duration::from_millis((ends.0 - now.0).clamp(0, millis).unsigned_abs())));
                }
                Ok(Some(alarm)) => {
                    return Ok(Err(Fault::permanent(format!(
                        "the alarm `{alarm}` was in ALARM while nobody watched"
                    ))));
                }
                Err(fault) => self
                    .control
                    .tell(Progress::Note(&format!("the bake was interrupted, and starts anew: {fault}"))),
            }
        }
        if !whole.is_zero() {
            self.record(Entry::BakeBegan { ends: Timestamp(self.cx.host.now().0.saturating_add(millis)) })?;
        }
        Ok(Ok(whole))
    }
}
