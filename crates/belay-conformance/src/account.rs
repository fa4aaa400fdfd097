//! Where the suite runs, and what it has made there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use belay_core::ids::{ObjectId, Place};
use belay_core::provider::{Action, Outcome, Provider, Subject};

use crate::context::{EMULATED_PACE, TestContext};
use crate::resource::TestResource;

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

    pub(crate) fn remember(&self, resource: &TestResource) {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        let object = &resource.subject.marks.object;
        let place = made.get(object).map_or(made.len(), |(place, ..)| *place);
        made.insert(object.clone(), (place, resource.provider.clone(), resource.subject.clone()));
    }

    /// Deletes all that the suite has made, newest first, and describes each thing that may be left.
    pub async fn clean_up(self: &Arc<TestAccount>) -> Vec<String> {
        let made = std::mem::take(&mut *self.made.lock().unwrap_or_else(PoisonError::into_inner));
        let mut made = Vec::from_iter(made.into_values());
        made.sort_by_key(|(place, ..)| std::cmp::Reverse(*place));
        let mut left = Vec::new();
        for (_, provider, subject) in made {
            let resource = TestResource::of(self, provider, subject);
            let outcome = resource.provider.perform(&resource.call(Action::Delete), &self.context()).await;
            if !matches!(outcome, Outcome::Gone) && !resource.is_someone_elses().await {
                let type_name = &resource.provider.traits().type_name;
                left.push(format!("{type_name} {}: {outcome:?}", resource.subject.inputs.expose()));
            }
        }
        left
    }
}
