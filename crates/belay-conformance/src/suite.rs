//! The promises that the engine relies on, checked for one type.

use std::sync::Arc;

use belay_core::Value;
use belay_core::provider::{Action, FaultKind, Outcome, Ownership, Provider, Scope};
use serde_json::Value as Json;

use crate::account::TestAccount;
use crate::resource::TestResource;

/// One type's samples, as a template gives them after conversion.
pub struct Case {
    pub provider: Arc<dyn Provider>,
    /// Names the resource, if the type can be named.
    pub first: Json,
    /// Reached from `first` in place. `None` for a type that can only be replaced.
    pub updated: Option<Json>,
    /// Another resource, which can exist beside `first`.
    pub successor: Json,
}

impl Case {
    pub async fn run(&self) {
        self.run_in(&TestAccount::emulated()).await;
    }

    pub async fn run_in(&self, account: &Arc<TestAccount>) {
        CaseRun { case: self, account }.run().await;
    }
}

struct CaseRun<'a> {
    case: &'a Case,
    account: &'a Arc<TestAccount>,
}

impl CaseRun<'_> {
    async fn run(&self) {
        self.is_created_read_updated_and_deleted_twice().await;
        self.is_replaced_without_harm_to_its_successor().await;
        self.leaves_a_taken_name_alone().await;
        self.recovers_from_a_crash_at_any_moment().await;
    }

    fn resource(&self, properties: &Json) -> TestResource {
        TestResource::new_in(self.account, self.case.provider.clone(), properties.clone())
    }

    /// What the service holds for a resource that must exist and be ours.
    async fn read(&self, resource: &TestResource) -> Value {
        let Some(found) = resource.inspect().await else {
            panic!("{:?} is missing", resource.subject.inputs)
        };
        assert_eq!(found.ownership, Ownership::Ours);
        let recorded = resource.subject.observed.as_ref().map(|observed| &observed.physical_id);
        assert_eq!(Some(&found.observed.physical_id), recorded);
        found.properties
    }

    /// For a resource that only its own scripts know, a read can tell only that it has changed.
    async fn is_gone(&self, resource: &TestResource) -> bool {
        let is_scripted = self.case.provider.traits().scope == Scope::Stack;
        resource
            .inspect()
            .await
            .is_none_or(|found| is_scripted && found.properties != resource.subject.inputs)
    }

    async fn is_created_read_updated_and_deleted_twice(&self) {
        let mut resource = self.resource(&self.case.first);
        assert_eq!(resource.inspect().await, None);
        resource.must(Action::Create).await;
        let original = self.read(&resource).await;
        if let Some(updated) = &self.case.updated {
            resource.must(resource.update_to(updated.clone())).await;
            assert_ne!(self.read(&resource).await, original, "the update changed nothing");
            resource.must(resource.update_to(self.case.first.clone())).await;
            assert_eq!(self.read(&resource).await, original, "the undo left something behind");

            // An update that took effect but was recorded as failed.
            resource.clone().must(resource.update_to(updated.clone())).await;
            let (to, also) = (resource.subject.inputs.clone(), vec![resource.inputs(updated.clone())]);
            resource.must(Action::Update { to, also, repair: true }).await;
            assert_eq!(self.read(&resource).await, original, "the repair left something behind");
        }
        resource.must(Action::Delete).await;
        assert!(self.is_gone(&resource).await);
        resource.must(Action::Delete).await;
    }

    async fn is_replaced_without_harm_to_its_successor(&self) {
        let (mut old, mut new) = (self.resource(&self.case.first), self.resource(&self.case.successor));
        old.must(Action::Create).await;
        new.must(Action::Create).await;
        let before = self.read(&new).await;
        old.must(Action::Delete).await;
        assert!(self.is_gone(&old).await);
        assert_eq!(self.read(&new).await, before);
        new.must(Action::Delete).await;
    }

    async fn leaves_a_taken_name_alone(&self) {
        let (mut holder, mut intruder) = (self.resource(&self.case.first), self.resource(&self.case.first));
        holder.must(Action::Create).await;
        let before = self.read(&holder).await;
        match intruder.inspect().await {
            Some(found) => {
                assert_ne!(found.ownership, Ownership::Ours);
                let outcome = intruder.perform(Action::Create).await;
                assert!(
                    matches!(&outcome, Outcome::Refused(f) if f.kind == FaultKind::NotOurs),
                    "{outcome:?}"
                );
                let settled =
                    self.case.provider.settle(&intruder.call(Action::Create), &self.account.context()).await;
                assert!(matches!(settled, Outcome::Refused(_)), "{settled:?}");
            }
            // The type has no name to take, or is a setting that remembers what it overwrote.
            None => intruder.must(Action::Create).await,
        }
        intruder.perform(Action::Delete).await;
        assert_eq!(self.read(&holder).await, before);
        holder.must(Action::Delete).await;
    }

    async fn recovers_from_a_crash_at_any_moment(&self) {
        let mut expected = None;
        for moment in 0.. {
            let mut resource = self.resource(&self.case.first);
            let mut cut_off = resource.must_survive_crash(Action::Create, moment).await;
            let created = self.read(&resource).await;
            assert_eq!(&created, expected.get_or_insert_with(|| created.clone()), "moment {moment}");
            if let Some(updated) = &self.case.updated {
                cut_off |= resource.must_survive_crash(resource.update_to(updated.clone()), moment).await;
                assert_ne!(self.read(&resource).await, created, "moment {moment}");
            }
            cut_off |= resource.must_survive_crash(Action::Delete, moment).await;
            assert!(self.is_gone(&resource).await, "moment {moment}");
            if !cut_off {
                return;
            }
        }
    }
}
