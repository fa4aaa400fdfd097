//! The faults that can be planted on one operation.

use fastrand::Rng;

use crate::outside::Outside;
use crate::process::Interruption;
use crate::second_writer::{Timing, Writer};
use crate::verification::FailingCheck;

/// Makes every call of some kind fail for one resource: the one that is `nth` to get such a call.
#[derive(Clone, Debug, Default)]
pub struct FailingResource {
    nth: usize,
    /// Whether the call has its effect before it fails.
    pub is_partial: bool,
    called: Vec<String>,
}

impl FailingResource {
    pub fn new(nth: usize, is_partial: bool) -> FailingResource {
        FailingResource { nth, is_partial, called: Vec::new() }
    }

    pub fn fails(&mut self, address: &str) -> bool {
        if !self.called.iter().any(|called| called == address) {
            self.called.push(address.to_owned());
        }
        self.address() == Some(address)
    }

    /// `None` until it has fired.
    pub fn address(&self) -> Option<&str> {
        self.called.get(self.nth).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CloudFaults {
    /// Fails a create or an update.
    pub failure: Option<FailingResource>,
    /// Refuses a delete or an undo.
    pub refused_undo: Option<FailingResource>,
    pub failing_check: Option<FailingCheck>,
    /// Out of a hundred requests, how many are throttled, lost on the way, or lose their reply.
    pub flakiness: u8,
    /// After this many more requests no reply comes back, so that nothing can be settled.
    pub blackout_in: Option<usize>,
    pub has_slow_reads: bool,
    pub unreachable_account: Option<&'static str>,
    /// What the outside turns into, and after how many more requests.
    pub next_outside: Option<(usize, Outside)>,
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub cloud: CloudFaults,
    /// What strikes the command, and then each recovery in turn, and at which of its crash points.
    pub interruptions: Vec<(usize, Interruption)>,
    /// It also comes after each interruption, and when the operation is stuck.
    pub second_writer: Option<(Timing, Writer)>,
    /// The outside changes after the review, once this many requests have been sent.
    pub outside_changes_in: Option<usize>,
    /// An account that is out of reach for the first recovery.
    pub unreachable_account: Option<&'static str>,
    /// Recoveries are told to go back even if nothing has failed.
    pub recovers_back: bool,
    /// A failure that is kept or stuck is met with a deployment, not a rollback.
    pub fixes_forward: bool,
}

impl Faults {
    /// For a plan that has `changes` changes in all.
    pub fn random(rng: &mut Rng, changes: usize) -> Faults {
        use Interruption::{DiskFull, Kill, Pause, Signal};
        let points = 8 + 5 * changes;
        let interruption =
            |rng: &mut Rng| (rng.usize(..points), [Kill, Kill, DiskFull, Pause, Signal][rng.usize(..5)]);
        let one_in = |rng: &mut Rng, chances: u8| rng.u8(..chances) == 0;
        let some_call = |rng: &mut Rng| rng.usize(..=changes * 2 / 3);
        Faults {
            cloud: CloudFaults {
                failure: one_in(rng, 3).then(|| FailingResource::new(some_call(rng), rng.bool())),
                refused_undo: one_in(rng, 5).then(|| FailingResource::new(some_call(rng), false)),
                flakiness: [0, 0, 0, 10, 30][rng.usize(..5)],
                blackout_in: one_in(rng, 10).then(|| 1 + rng.usize(..=changes)),
                has_slow_reads: one_in(rng, 5),
                ..CloudFaults::default()
            },
            interruptions: (0..[0, 0, 1, 1, 2, 3][rng.usize(..6)]).map(|_| interruption(rng)).collect(),
            second_writer: one_in(rng, 3)
                .then(|| (Timing::At(rng.usize(1..points)), Writer::ALL[rng.usize(..5)])),
            outside_changes_in: one_in(rng, 3).then(|| if rng.bool() { 0 } else { some_call(rng) }),
            unreachable_account: None,
            recovers_back: one_in(rng, 5),
            fixes_forward: rng.bool(),
        }
    }
}

pub fn no_faults(_changes: usize) -> Faults {
    Faults::default()
}
