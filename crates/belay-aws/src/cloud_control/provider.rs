//! The `Provider` for a type that Cloud Control provisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_cloudcontrol::Client;
use belay_core::change::Grade;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, NameSeed, Observed, Outcome, Problem, Provider, Rules, Subject,
    TypeTraits, UpdateLimit,
};
use belay_core::{Map, Value};
use belay_schema::Schema;

use super::availability::Availability;
use super::patch::PatchInputs;
use super::quirks::{self, ALTERS};
use super::reader::ResourceReader;
use super::requests::RequestRunner;
use super::resource_type::CloudControlType;
use super::{altered, create, delete, inspect, names, open_rules, snapshot, update};
use crate::base::{self, AwsSession, Connection};
use crate::iam;

pub struct CloudControl {
    connection: Arc<Connection>,
    availability: Arc<Availability>,
    resource_type: CloudControlType,
}

impl CloudControl {
    pub fn new(
        connection: &Arc<Connection>,
        availability: &Arc<Availability>,
        schema: &'static Schema,
    ) -> CloudControl {
        CloudControl {
            connection: connection.clone(),
            availability: availability.clone(),
            resource_type: CloudControlType::new(schema),
        }
    }

    pub async fn require_endpoint(&self) -> Result<(), Fault> {
        self.availability.require_endpoint(self.resource_type.type_name()).await
    }

    async fn open<'a>(
        &'a self,
        subject: &'a Subject,
        cx: &'a dyn Context,
    ) -> Result<AwsSession<'a, Client>, Fault> {
        let s = AwsSession::open(&self.connection, subject, cx, false).await?;
        self.require_endpoint().await.map(|()| s)
    }

    /// Performs the call from its last checkpoint. `Err` if the outcome is unknown.
    async fn run_from_checkpoint(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, Fault> {
        let subject = &call.subject;
        let inputs = if let Action::Update { to, .. } = &call.action { to } else { &subject.inputs };
        let opened = self.open(subject, cx).await.and_then(|s| match call.action {
            Action::Delete => Ok(s),
            _ => self.resource_type.check_account(inputs, &s.place).map(|()| s),
        });
        let mut s = match opened {
            Err(fault) if cx.checkpoint().is_null() => return Ok(Outcome::Refused(fault)),
            session => session?,
        };
        s.undoing = call.approval.undoing;
        let mut requests =
            RequestRunner::resume(ResourceReader { s: &s, resource_type: &self.resource_type }, &call.token)?;
        let outcome = match &call.action {
            Action::Create => create::create(&mut requests).await?,
            Action::Update { to, also, repair } => {
                let earlier = std::iter::once(&subject.inputs).chain(also).collect();
                let marks = (!call.approval.unmarking).then_some(&subject.marks);
                update::update(
                    &mut requests,
                    &PatchInputs {
                        to,
                        earlier,
                        repair: *repair && !call.approval.only_marks,
                        undoing: s.undoing,
                        marks,
                    },
                )
                .await?
            }
            Action::Delete => {
                let first = async {
                    let bucket = subject
                        .observed
                        .as_ref()
                        .filter(|_| self.resource_type.type_name() == "AWS::S3::Bucket");
                    if let Some(bucket) = bucket.filter(|_| call.approval.empties_buckets) {
                        let s = AwsSession::open(&self.connection, subject, cx, false).await?;
                        crate::s3::emptying::empty(&s, &bucket.physical_id.to_string()).await?;
                    }
                    if !call.approval.snapshot_first {
                        return Ok(());
                    }
                    let s = AwsSession::open(&self.connection, subject, cx, false).await?;
                    snapshot::take(&s, self.resource_type.type_name(), &call.token).await
                };
                delete::delete(&mut requests, first).await?
            }
            Action::Finish => {
                let message = format!("{} never leaves an update unfinished", self.resource_type.type_name());
                Outcome::Refused(Fault::permanent(message))
            }
        };
        let reported = match outcome.fault() {
            None => altered::report(requests.reader, inputs, &outcome).await,
            Some(_) => Ok(()),
        };
        Ok(match (reported, outcome) {
            (Err(failure), Outcome::Applied(observed)) => Outcome::Partial(Some(observed), failure.into()),
            // After a delete, stale attributes reach no resource of this deployment.
            (_, outcome) => outcome,
        })
    }
}

impl Rules for CloudControl {
    fn traits(&self) -> &TypeTraits {
        &self.resource_type.facts
    }

    fn schema(&self) -> &Schema {
        self.resource_type.schema
    }

    fn with_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        match self.resource_type.tags {
            Some(property) => property.with_stack_tags(inputs, tags),
            None => inputs,
        }
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let mut problems = self.resource_type.unhonoured(inputs);
        problems.extend(self.resource_type.tags.iter().flat_map(|tags| tags.check(inputs)));
        problems
    }

    fn generate_name(&self, seed: NameSeed<'_>, _inputs: &Value) -> String {
        names::generate(
            self.resource_type.schema,
            self.resource_type.facts.name_property.unwrap_or_default(),
            seed,
        )
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        self.resource_type.identity(inputs)
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        self.resource_type.replacing(old, new)
    }

    fn one_way_update(&self, old: &Value, new: &Value) -> Option<(Grade, String)> {
        base::one_way_update(self.resource_type.type_name(), old, new)
    }

    fn update_limit(&self, old: &Value, new: &Value) -> Option<UpdateLimit> {
        self.resource_type.update_limit(old, new)
    }

    fn changes_permissions(&self, _observed: &Observed) -> bool {
        base::is_of_iam(self.resource_type.type_name())
    }

    fn changes_attributes_of(&self) -> Option<(&str, &[&str])> {
        quirks::of(ALTERS, self.resource_type.type_name())
            .map(|altered| (altered.types[0], altered.attributes))
    }

    fn deletion_protection(&self, inputs: &Value) -> Option<String> {
        base::deletion_protection(inputs)
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        before
            .and_then(|before| self.resource_type.foresee(inputs, before, attribute))
            .unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for CloudControl {
    async fn inspect(&self, subject: &Subject, cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let s = self.open(subject, cx).await?;
        Ok(inspect::inspect(ResourceReader { s: &s, resource_type: &self.resource_type }).await?)
    }

    async fn displaced(&self, subject: &Subject, to: &Value, cx: &dyn Context) -> Result<Map, Fault> {
        let (old, resource_type) = (&subject.inputs, &self.resource_type);
        let lists = Vec::from_iter(resource_type.shared_lists().filter(|list| list.may_displace(old, to)));
        if lists.is_empty() {
            return Ok(Map::new());
        }
        let reader = ResourceReader { s: &self.open(subject, cx).await?, resource_type };
        let Some(id) = reader.recorded() else { return Ok(Map::new()) };
        let live = reader.find(&id).await?.map(|live| live.model).unwrap_or_default();
        Ok(lists.iter().filter_map(|list| list.displaced(&live, old, to)).collect())
    }

    async fn unmanaged(&self, subject: &Subject, cx: &dyn Context) -> Result<Vec<String>, Fault> {
        let (s, resource_type) = (self.open(subject, cx).await?, &self.resource_type);
        let mut found =
            iam::unmanaged_policies(&self.connection, resource_type.type_name(), subject, cx).await?;
        found.extend(open_rules::unmanaged(ResourceReader { s: &s, resource_type }).await?);
        Ok(found)
    }

    async fn check_offered(&self, inputs: &Value) -> Result<(), Fault> {
        self.resource_type.check_account(inputs, &self.connection.place().await?)?;
        self.require_endpoint().await?;
        self.availability.require_type(self.resource_type.type_name()).await
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run_from_checkpoint(call, cx).await.unwrap_or_else(Outcome::Unknown)
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        // A checkpoint comes before every request that changes the resource.
        if cx.checkpoint().is_null() && call.action == Action::Create {
            return Outcome::Refused(Fault::interrupted("it was interrupted before anything was sent"));
        }
        self.perform(call, cx).await
    }
}
