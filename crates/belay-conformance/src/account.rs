//! Where the suite runs, and what it has made there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use belay_core::ids::{ObjectId, Place};
use belay_core::provider::{Provider, Subject};

use crate::context::{EMULATED_PACE, TestContext};

pub struct TestAccount {
    pub place: Place,
    /// The factor on each pause that a provider asks for.
    pub pace: f64,
    /// How long reads take to show a write.
    pub lag: Duration,
    /// The objects that may exist, each with its place in the order of creation.
    made: Mutex<BTreeMap<ObjectId, Made>>,
}

type Made = (usize, Arc<dyn Provider>, Subject);

impl TestAccount {
    pub fn new(place: Place, pace: f64, lag: Duration) -> Arc<TestAccount> {
        Arc::new(TestAccount { place, pace, lag, made: Mutex::default() })
    }

    /// moto's default account.
    pub fn emulated() -> Arc<TestAccount> {
        let place =
            Place { partition: "aws".into(), account: "123456789012".into(), region: "us-east-1".into() };
        TestAccount::new(place, EMULATED_PACE, Duration::ZERO)
    }

    pub fn context(&self) -> TestContext {
        TestContext::default().at_pace(self.pace)
    }

    pub(crate) fn remember(&self, provider: &Arc<dyn Provider>, subject: &Subject) {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        let object = &subject.marks.object;
        let place = made.get(object).map_or(made.len(), |(place, ..)| *place);
        made.insert(object.clone(), (place, provider.clone(), subject.clone()));
    }

    /// All that was remembered, newest first.
    pub(crate) fn take_made(&self) -> Vec<(Arc<dyn Provider>, Subject)> {
        let made = std::mem::take(&mut *self.made.lock().unwrap_or_else(PoisonError::into_inner));
        let mut made = Vec::from_iter(made.into_values());
        made.sort_by_key(|(place, ..)| std::cmp::Reverse(*place));
        made.into_iter().map(|(_, provider, subject)| (provider, subject)).collect()
    }
}
