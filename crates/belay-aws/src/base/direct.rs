//! The `Provider` that wraps every direct handler.

use std::collections::{BTreeMap, HashSet};
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::change::Grade;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, NameSeed, Observed, Outcome, Problem, Provider, Rules, Subject,
    TypeTraits,
};
use belay_schema::Schema;
use serde::de::DeserializeOwned;

use super::aws_type::AwsType;
use super::connection::Connection;
use super::failure::{AwsFailure, Result};
use super::lag::IamRetries;
use super::session::AwsSession;
use super::tag_property::TagProperty;
use super::{data, honoured, one_way, tags, undo};

pub type SessionOf<'a, K> = AwsSession<'a, <K as AwsType>::Client>;

/// An update's inputs.
pub struct UpdateInputs<'a> {
    pub to: &'a Value,
    /// The subject's inputs, then any others that may be partly in effect.
    pub earlier: Vec<&'a Value>,
    pub repair: bool,
}

/// The create, update and delete of types that prove ownership in the same way. Each method both performs a
/// call and settles an interrupted one. While settling, a failure is `Unknown` until the method has told the
/// session what the earlier attempt did.
#[async_trait]
pub trait DirectCalls: Send + Sync + 'static {
    type Kind: AwsType;

    async fn inspect(s: &SessionOf<'_, Self::Kind>) -> Result<Option<Found>>;

    async fn is_empty(_s: &SessionOf<'_, Self::Kind>) -> Result<Option<bool>> {
        Ok(None)
    }

    async fn unmanaged(_s: &SessionOf<'_, Self::Kind>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The names that are not in use, as far as a few requests can tell.
    async fn free_names(_s: &SessionOf<'_, Self::Kind>, _names: Vec<String>) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    async fn create(s: &SessionOf<'_, Self::Kind>) -> Result<Observed>;

    /// `None` if the resource is gone.
    async fn update(s: &SessionOf<'_, Self::Kind>, update: &UpdateInputs<'_>) -> Result<Option<Observed>>;

    /// Writes or removes the ownership tags, if the type takes any, and nothing else. `None` if the resource is gone.
    async fn mark(s: &SessionOf<'_, Self::Kind>) -> Result<Option<Observed>> {
        Ok(s.subject.observed.clone())
    }

    async fn delete(s: &SessionOf<'_, Self::Kind>) -> Result<()>;
}

/// `value` as a `T`, with secrets in clear.
pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_json::from_value(value.expose()).map_err(|error| {
        // The error may quote a value.
        let cause =
            if value.has_secret() { "one is missing or of the wrong type".into() } else { error.to_string() };
        AwsFailure::permanent(format!("cannot use the properties: {cause}"))
    })
}

pub struct DirectProvider<L> {
    connection: Arc<Connection>,
    facts: TypeTraits,
    lifecycle: PhantomData<L>,
}

impl<L: DirectCalls> DirectProvider<L> {
    pub fn provider(connection: &Arc<Connection>) -> Arc<dyn Provider> {
        let traits = L::Kind::traits();
        Arc::new(DirectProvider::<L> {
            connection: connection.clone(),
            facts: TypeTraits { holds_data: data::holds_data(&traits.type_name), ..traits },
            lifecycle: PhantomData,
        })
    }

    async fn run(&self, call: &Journaled, cx: &dyn Context, settling: bool) -> Outcome {
        let subject = &call.subject;
        let mut s = match AwsSession::open(&self.connection, subject, cx, settling).await {
            Ok(session) => session,
            // Without a session, nothing can be learned about the earlier attempt.
            Err(fault) if settling => return Outcome::Unknown(fault),
            Err(fault) => return Outcome::Refused(fault),
        };
        s.undoing = call.approval.undoing;
        s.untagging = call.approval.unmarking;
        s.makes_room = call.approval.makes_room;
        s.empties_buckets = call.approval.empties_buckets;
        s.finishing = call.action == Action::Finish;
        let mut retries = IamRetries::new(s.lag(), cx);
        loop {
            // Like a retry by the engine, another try carries on from what is there.
            match self.attempt(&s, call).await {
                Ok(outcome) => return outcome,
                Err(failure)
                    if failure.is_refusal()
                        && call.action != Action::Delete
                        && retries.pause(&failure.fault, cx).await => {}
                Err(failure) => return s.failed(failure),
            }
        }
    }

    async fn attempt(&self, s: &SessionOf<'_, L::Kind>, call: &Journaled) -> Result<Outcome> {
        let inputs = &s.subject.inputs;
        let updated = match &call.action {
            Action::Update { .. } if call.approval.only_marks => L::mark(s).await,
            Action::Create => return L::create(s).await.map(Outcome::Applied),
            Action::Delete => return L::delete(s).await.map(|()| Outcome::Gone),
            Action::Finish => {
                L::update(s, &UpdateInputs { to: inputs, earlier: vec![inputs], repair: false }).await
            }
            Action::Update { to, also, repair } => {
                let earlier = std::iter::once(inputs).chain(also).collect();
                let updated = L::update(s, &UpdateInputs { to, earlier, repair: *repair }).await;
                if s.undoing && !also.is_empty() && updated.as_ref().is_err_and(AwsFailure::is_denied) {
                    self.undo_what_landed(s, to, also).await.unwrap_or(updated)
                } else {
                    updated
                }
            }
        };
        updated.map(|observed| observed.map_or(Outcome::Gone, Outcome::Applied))
    }

    /// Undoes only the changes that a read shows to have taken effect. `None` if the resource cannot be read
    /// either.
    async fn undo_what_landed(
        &self,
        s: &SessionOf<'_, L::Kind>,
        to: &Value,
        also: &[Value],
    ) -> Option<Result<Option<Observed>>> {
        // A stale read would hide a change.
        s.wait_for_consistency().await.ok()?;
        let mut reads = Vec::new();
        // A type may read only the parts that its inputs mention.
        for inputs in also.iter().chain([to]) {
            let subject = Subject { inputs: inputs.clone(), ..s.subject.clone() };
            reads.push(self.inspect(&subject, s.cx).await.ok()??.properties);
        }
        let attempted = also.iter().chain([&s.subject.inputs]);
        let landed: Vec<_> =
            attempted.map(|attempted| undo::landed(self.schema(), to, attempted, &reads)).collect();
        Some(L::update(s, &UpdateInputs { to, earlier: landed.iter().collect(), repair: false }).await)
    }
}

impl<L: DirectCalls> Rules for DirectProvider<L> {
    fn traits(&self) -> &TypeTraits {
        &self.facts
    }

    fn schema(&self) -> &Schema {
        belay_schema::get(&self.facts.type_name).expect("every direct handler's type has an embedded schema")
    }

    fn with_tags(&self, inputs: Value, tags: &BTreeMap<String, String>) -> Value {
        match TagProperty::of(self.schema()).filter(|property| L::Kind::HONOURED.contains(&property.name)) {
            Some(property) => property.with_stack_tags(inputs, tags),
            None => inputs,
        }
    }

    fn check(&self, inputs: &Value) -> Vec<Problem> {
        let mut problems = honoured::check(&self.facts.type_name, L::Kind::HONOURED, inputs);
        problems.extend(
            TagProperty::of(self.schema()).map_or_else(|| tags::check(inputs), |it| it.check(inputs)),
        );
        problems.extend(L::Kind::check(inputs));
        problems
    }

    fn generate_name(&self, seed: NameSeed<'_>, inputs: &Value) -> String {
        L::Kind::generate_name(seed, inputs)
    }

    fn identity(&self, inputs: &Value) -> Option<Value> {
        L::Kind::identity(inputs)
    }

    fn import_id(&self, inputs: &Value) -> Option<String> {
        // CloudFormation lists these under ids of its own making.
        let property = match self.facts.type_name.as_str() {
            "AWS::IAM::Policy" | "AWS::IAM::RolePolicy" => "PolicyName",
            "AWS::IAM::UserToGroupAddition" => "GroupName",
            "AWS::S3::BucketPolicy" => "Bucket",
            "AWS::SNS::TopicPolicy" => "Topics",
            "AWS::SQS::QueuePolicy" => "Queues",
            _ => return None,
        };
        let given = inputs.get(property)?;
        let parts = given.as_list().unwrap_or(std::slice::from_ref(given)).iter().map(Value::expose_text);
        Some(parts.collect::<Option<Vec<_>>>()?.join(","))
    }

    fn own_part(&self, inputs: &Value, found: Value) -> Value {
        L::Kind::own_part(inputs, found)
    }

    fn replacing(&self, old: &Value, new: &Value) -> Vec<String> {
        L::Kind::replacing(old, new)
    }

    fn one_way_update(&self, old: &Value, new: &Value) -> Option<(Grade, String)> {
        one_way::one_way_update(&self.facts.type_name, old, new)
    }

    fn changes_permissions(&self, _observed: &Observed) -> bool {
        data::is_of_iam(&self.facts.type_name)
    }

    fn deletion_protection(&self, inputs: &Value) -> Option<String> {
        data::deletion_protection(inputs)
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let unchanged = || before?.output(attribute).cloned();
        L::Kind::foresee(inputs, before, attribute).or_else(unchanged).unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl<L: DirectCalls> Provider for DirectProvider<L> {
    async fn screen(&self, subjects: &[&Subject], cx: &dyn Context) -> Vec<bool> {
        let name = |subject: &&Subject| {
            Some(subject.inputs.get(self.facts.name_property?)?.expose_text()?.into_owned())
        };
        let free = async {
            let s = AwsSession::open(&self.connection, subjects.first()?, cx, false).await.ok()?;
            L::free_names(&s, subjects.iter().filter_map(name).collect()).await.ok()
        };
        // If this fails, as for lack of a permission, the check of each single name reports the cause.
        let free = free.await.unwrap_or_default();
        subjects.iter().map(|subject| name(subject).is_some_and(|name| free.contains(&name))).collect()
    }

    async fn inspect(
        &self,
        subject: &Subject,
        cx: &dyn Context,
    ) -> std::result::Result<Option<Found>, Fault> {
        Ok(L::inspect(&AwsSession::open(&self.connection, subject, cx, false).await?).await?)
    }

    async fn is_empty(
        &self,
        subject: &Subject,
        cx: &dyn Context,
    ) -> std::result::Result<Option<bool>, Fault> {
        Ok(L::is_empty(&AwsSession::open(&self.connection, subject, cx, false).await?).await?)
    }

    async fn unmanaged(
        &self,
        subject: &Subject,
        cx: &dyn Context,
    ) -> std::result::Result<Vec<String>, Fault> {
        Ok(L::unmanaged(&AwsSession::open(&self.connection, subject, cx, false).await?).await?)
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run(call, cx, false).await
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        self.run(call, cx, true).await
    }
}
