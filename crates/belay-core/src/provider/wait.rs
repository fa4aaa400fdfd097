//! The one backoff schedule behind every retry and poll.

use std::time::Duration;

use crate::fault::Fault;

/// Why a call is waiting, which sets how fast it backs off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackoffKind {
    /// The service asked us to slow down, or could not be reached.
    Throttled,
    /// A resource is on its way to being usable, visible or gone.
    Poll,
    /// A retry of a failed request. It is given up when the operation rolls back.
    Retry,
}

/// A bounded series of growing delays.
#[derive(Clone, Debug)]
pub struct Wait {
    patience: BackoffKind,
    what: String,
    limit: Duration,
    slept: Duration,
    rounds: i32,
    is_for_throttling: bool,
    /// The shortest and the longest delay.
    bounds: (Duration, Duration),
}

impl Wait {
    /// `what` completes "gave up waiting for ...".
    pub fn new(patience: BackoffKind, limit: Duration, what: impl Into<String>) -> Wait {
        Wait {
            patience,
            what: what.into(),
            limit,
            slept: Duration::ZERO,
            rounds: 0,
            is_for_throttling: false,
            bounds: (Duration::ZERO, Duration::MAX),
        }
    }

    /// For a service that says that it is asked too often.
    pub fn for_throttling(limit: Duration) -> Wait {
        Wait { is_for_throttling: true, ..Wait::new(BackoffKind::Throttled, limit, "AWS to stop throttling") }
    }

    /// Keeps each delay within these bounds.
    #[must_use]
    pub fn between(self, shortest: Duration, longest: Duration) -> Wait {
        Wait { bounds: (shortest, longest), ..self }
    }

    pub fn is_over(&self) -> bool {
        self.slept >= self.limit
    }

    pub fn is_for_throttling(&self) -> bool {
        self.is_for_throttling
    }

    /// Completes "waiting for ...".
    pub fn what(&self) -> &str {
        &self.what
    }

    pub fn patience(&self) -> BackoffKind {
        self.patience
    }

    /// The next delay, given a random `jitter` from 0 to 1.
    pub fn next_delay(&mut self, jitter: f64) -> Result<Duration, Fault> {
        if self.is_over() {
            let seconds = self.limit.as_secs();
            return Err(Fault::permanent(format!("gave up waiting for {} after {seconds} s", self.what)));
        }
        let (first, growth, longest) = match self.patience {
            BackoffKind::Throttled => (0.05, 2.0_f64, 10.0),
            BackoffKind::Poll => (0.1, 1.5, 5.0),
            BackoffKind::Retry => (0.2, 2.0, 15.0),
        };
        let ceiling = (first * growth.powi(self.rounds.min(64))).min(longest);
        let delay = Duration::from_secs_f64(ceiling * (1.0 + jitter.clamp(0.0, 1.0)) / 2.0);
        let delay = delay.min(self.bounds.1).max(self.bounds.0);
        self.rounds += 1;
        self.slept += delay;
        Ok(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_ceiling_and_stop_at_the_bound() {
        let mut wait = Wait::new(BackoffKind::Poll, Duration::from_secs(60), "the table");
        let delays: Vec<_> = std::iter::from_fn(|| wait.next_delay(1.0).ok()).collect();
        assert_eq!(delays.first(), Some(&Duration::from_millis(100)));
        assert_eq!(delays.last(), Some(&Duration::from_secs(5)));
        assert!((60..=65).contains(&delays.iter().sum::<Duration>().as_secs()));
        assert_eq!(wait.next_delay(0.0).unwrap_err().message, "gave up waiting for the table after 60 s");
    }
}
