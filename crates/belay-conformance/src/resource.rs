//! One object, taken through its life by direct calls to its provider.

use std::path::Path;
use std::sync::Arc;

use belay_core::Value;
use belay_core::ids::{ObjectId, Token};
use belay_core::provider::{
    Action, Approval, Call, Found, Journaled, NameSeed, Outcome, Ownership, OwnershipTags, Provider, Subject,
};
use uuid::Uuid;

use crate::account::TestAccount;
use crate::context::TestContext;

#[derive(Clone)]
pub struct TestResource {
    pub provider: Arc<dyn Provider>,
    pub subject: Subject,
    pub approval: Approval,
    account: Arc<TestAccount>,
}

impl TestResource {
    /// An object that is yet to be created, in moto's default account. `properties` are as a
    /// template gives them after conversion.
    pub fn new(provider: Arc<dyn Provider>, properties: impl Into<Value>) -> TestResource {
        TestResource::new_in(&TestAccount::emulated(), provider, properties)
    }

    pub fn new_in(
        account: &Arc<TestAccount>,
        provider: Arc<dyn Provider>,
        properties: impl Into<Value>,
    ) -> TestResource {
        let object = ObjectId::new(Uuid::new_v4().simple().to_string());
        let marks = OwnershipTags {
            stack: "conformance".into(),
            logical_id: "Thing".into(),
            object,
            aliases: Vec::new(),
            former: None,
        };

        let properties = properties.into();
        let named_by_belay =
            provider.traits().name_property.is_some_and(|name| properties.get(name).is_none());
        let subject = Subject {
            stack_id: "arn:aws:cloudformation:us-east-1:123456789012:stack/test/0".into(),
            is_imported: false,
            marks,
            place: Some(account.place.clone()),
            inputs: Value::Null,
            named_by_belay,
            observed: None,
            siblings: Vec::new(),
            predecessors: Vec::new(),
        };
        let mut resource = TestResource::of(account, provider, subject);
        resource.subject.inputs = resource.inputs(properties);
        resource
    }

    fn of(account: &Arc<TestAccount>, provider: Arc<dyn Provider>, subject: Subject) -> TestResource {
        TestResource { provider, subject, approval: Approval::default(), account: account.clone() }
    }

    /// `properties` as the engine would hand them over: normalized, checked and named.
    pub fn inputs(&self, properties: impl Into<Value>) -> Value {
        let mut inputs = self.provider.normalize(properties.into(), Path::new("/"));
        assert_eq!(self.provider.check(&inputs), [], "{inputs:?}");
        let OwnershipTags { stack, logical_id, object, .. } = &self.subject.marks;
        let name = self.provider.generate_name(NameSeed { stack, logical_id, object }, &inputs);
        if let (Some(property), Value::Map(map)) = (self.provider.traits().name_property, &mut inputs) {
            map.entry(property.to_owned()).or_insert(name.into());
        }
        inputs
    }

    #[allow(clippy::disallowed_methods, reason = "no journal stands behind these tests")]
    pub fn call(&self, action: Action) -> Journaled {
        let token = Token::new(Uuid::new_v4().to_string());
        Journaled::assume_durable(Call {
            token,
            subject: self.subject.clone(),
            action,
            approval: self.approval.clone(),
        })
    }

    pub fn update_to(&self, properties: impl Into<Value>) -> Action {
        Action::Update { to: self.inputs(properties), also: Vec::new(), repair: false }
    }

    /// Performs `action`, and records its outcome as the engine would.
    pub async fn perform(&mut self, action: Action) -> Outcome {
        let call = self.call(action);
        self.account.remember(&self.provider, &self.subject);
        let outcome = self.provider.perform(&call, &self.account.context()).await;
        self.record(&call.action, &outcome);
        tokio::time::sleep(self.account.lag).await;
        outcome
    }

    /// Performs `action`, which must succeed.
    pub async fn must(&mut self, action: Action) {
        let outcome = self.perform(action.clone()).await;
        self.assert_done(&action, &outcome, "with no fault");
    }

    /// Performs `action` with a crash at `moment`, recovers as the engine would, and requires success.
    /// Returns false if the call had fewer crash points, so that the crash came after its end.
    pub async fn must_survive_crash(&mut self, action: Action, moment: usize) -> bool {
        let call = self.call(action);
        self.account.remember(&self.provider, &self.subject);
        let doomed = TestContext::crashing_at(moment).at_pace(self.account.pace);
        let cut_off = doomed.run(self.provider.perform(&call, &doomed)).await.is_none();
        let cx = doomed.recovered();
        let mut outcome = self.provider.settle(&call, &cx).await;
        if outcome.fault().is_some_and(|fault| fault.may_pass()) && !matches!(outcome, Outcome::Unknown(_)) {
            outcome = self.provider.perform(&call, &cx).await;
        }
        self.record(&call.action, &outcome);
        self.assert_done(&call.action, &outcome, &format!("after a crash at moment {moment}"));
        tokio::time::sleep(self.account.lag).await;
        cut_off
    }

    pub async fn inspect(&self) -> Option<Found> {
        match self.provider.inspect(&self.subject, &self.account.context()).await {
            Ok(found) => found,
            Err(fault) => panic!("cannot inspect {}: {fault}", self.provider.traits().type_name),
        }
    }

    async fn is_someone_elses(&self) -> bool {
        let found = self.provider.inspect(&self.subject, &self.account.context()).await;
        found.is_ok_and(|found| found.is_none_or(|found| found.ownership != Ownership::Ours))
    }

    pub fn record(&mut self, action: &Action, outcome: &Outcome) {
        if let Some(observed) = outcome.observed() {
            self.subject.observed = Some(observed.clone());
        }
        if let (Action::Update { to, .. }, Outcome::Applied(_) | Outcome::Replaced(_)) = (action, outcome) {
            self.subject.inputs = to.clone();
        }
        self.account.remember(&self.provider, &self.subject);
    }

    fn assert_done(&self, action: &Action, outcome: &Outcome, when: &str) {
        let done = match action {
            Action::Delete => matches!(outcome, Outcome::Gone),
            _ => matches!(outcome, Outcome::Applied(_)),
        };
        assert!(done, "{} {action:?} {when} ended as {outcome:?}", self.provider.traits().type_name);
    }
}

/// Deletes all that was made in `account`, and describes each thing that may be left.
pub async fn clean_up(account: &Arc<TestAccount>) -> Vec<String> {
    let mut left = Vec::new();
    for (provider, subject) in account.take_made() {
        let resource = TestResource::of(account, provider, subject);
        let outcome = resource.provider.perform(&resource.call(Action::Delete), &account.context()).await;
        if !matches!(outcome, Outcome::Gone) && !resource.is_someone_elses().await {
            let type_name = &resource.provider.traits().type_name;
            left.push(format!("{type_name} {}: {outcome:?}", resource.subject.inputs.expose()));
        }
    }
    left
}
