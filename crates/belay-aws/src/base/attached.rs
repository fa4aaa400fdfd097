//! A policy that is a setting of each target in a list, such as queues or topics.
//!
//! Setting the policy overwrites the previous one, and a policy has no tags. So each target's previous policy
//! is checkpointed first. It is put back when the last resource that sets one stops asking, unless someone has
//! set another since. Until then the target has the policy of a resource that still asks, in any stack.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, Problem, Provider, Scope, Sharer, TypeTraits};

use serde_json::json;

use super::aws_type::AwsType;
use super::connection::Connection;
use super::direct::{DirectCalls, DirectProvider, UpdateInputs, parse};
use super::document::Document;
use super::failure::{AwsFailure, Result};
use super::service::Service;
use super::session::AwsSession;

const DOCUMENT: &str = "PolicyDocument";

/// How to read and write the policy of one kind of target.
#[async_trait]
pub trait PolicyTarget: Send + Sync + 'static {
    type Client: Service;

    const TYPE: &str;
    /// [`Self::TYPE`], and any other type that sets the same policy.
    const SETTERS: &[&str];
    /// The property that lists the targets.
    const TARGETS: &str;

    /// The target's policy, which is empty if it has none. `None` if the target does not exist.
    async fn get(s: &AwsSession<'_, Self::Client>, target: &str) -> Result<Option<String>>;

    /// Whether `policy` is what a target has when nobody has set one.
    fn is_default(policy: &str) -> bool {
        policy.is_empty()
    }

    /// An empty `policy` removes the target's policy.
    async fn put(s: &AwsSession<'_, Self::Client>, target: &str, policy: &str) -> Result<()>;
}

pub fn policy_provider<H: PolicyTarget>(connection: &Arc<Connection>) -> Arc<dyn Provider> {
    DirectProvider::<AttachedPolicy<H>>::provider(connection)
}

/// Names the policy of `target` if no resource of the store sets one there.
pub async fn unmanaged_policy<H: PolicyTarget>(
    s: &AwsSession<'_, H::Client>,
    target: &str,
) -> Result<Vec<String>> {
    let has_policy = H::get(s, target).await?.is_some_and(|policy| !H::is_default(&policy));
    let is_unmanaged = has_policy && AttachedPolicy::<H>::sharers(s, target).await?.is_empty();
    Ok(Vec::from_iter(is_unmanaged.then(|| "access policy".to_owned())))
}

struct AttachedPolicy<H>(PhantomData<H>);

/// The checkpoint during a call, and the memo after it.
#[derive(Default)]
struct PreviousPolicies {
    /// The previous policy of each target that may have our policy.
    before: BTreeMap<String, Value>,
    /// The policies that a failed update may have left on some targets.
    unfinished: Vec<Value>,
}

impl PreviousPolicies {
    fn read(stored: &Value) -> Result<PreviousPolicies> {
        if stored.is_null() {
            return Ok(PreviousPolicies::default());
        }
        let unfinished = stored.get("unfinished").and_then(Value::as_list).unwrap_or_default().to_vec();
        // Format 0.1 had the targets as keys, which cannot be marked as secret.
        let mut before = stored.get("before").and_then(Value::as_map).cloned().unwrap_or_default();
        for pair in stored.get("before").and_then(Value::as_list).unwrap_or_default() {
            let Some([target, policy]) = pair.as_list() else {
                return Err(AwsFailure::permanent("its record of the previous policies is damaged"));
            };
            before.insert(parse(target)?, policy.clone());
        }
        Ok(PreviousPolicies { before, unfinished })
    }

    fn stored(&self) -> Value {
        let unfinished = Value::List(self.unfinished.clone());
        let pair =
            |(target, policy): (&String, &Value)| Value::List(vec![target.as_str().into(), policy.clone()]);
        Value::from_iter([
            ("before", Value::List(self.before.iter().map(pair).collect())),
            ("unfinished", unfinished),
        ])
    }

    fn policy_before(&self, target: &str) -> Option<String> {
        self.before.get(target)?.expose_text().map(String::from)
    }

    /// Every policy that belay may have set, given the inputs that may be in effect.
    fn ours(&self, inputs: &[&Value]) -> Vec<Document> {
        let documents = inputs.iter().filter_map(|inputs| inputs.get(DOCUMENT));
        documents.chain(&self.unfinished).map(|document| document.expose().into()).collect()
    }
}

fn is_among(policy: &str, documents: &[Document]) -> bool {
    let policy = Document::parse(policy);
    documents.iter().any(|document| document.same_policy(&policy))
}

impl<H: PolicyTarget> AttachedPolicy<H> {
    fn targets(inputs: &Value) -> BTreeSet<String> {
        let targets = inputs.get(H::TARGETS).and_then(Value::as_list).unwrap_or_default();
        targets.iter().filter_map(Value::expose_text).map(String::from).collect()
    }

    /// The same targets give the same id, whatever their order.
    fn id(inputs: &Value) -> Value {
        match inputs.get(H::TARGETS) {
            Some(targets) if !targets.has_unknown() => {
                Value::from(Vec::from_iter(Self::targets(inputs)).join(",")).secret_if(targets.has_secret())
            }
            _ => Value::Unknown,
        }
    }

    fn observed(inputs: &Value, record: &PreviousPolicies) -> Observed {
        Observed { memo: record.stored(), ..Observed::new(Self::id(inputs)).with("Id", Self::id(inputs)) }
    }

    /// Reads the policy of the targets that a user named for an import. A later delete leaves them no policy.
    async fn to_import(s: &AwsSession<'_, H::Client>, given_id: &str) -> Result<Option<Found>> {
        let (listed, mut record) = (Self::targets(&s.subject.inputs), PreviousPolicies::default());
        let mut shown: Option<Document> = None;
        for part in given_id.split(',') {
            let is_named = |target: &&String| {
                let name = target.rsplit(['/', ':']).next().unwrap_or_default();
                [target.as_str(), name, &s.arn("sqs", name)].contains(&part)
            };
            let target = listed.iter().find(is_named).ok_or_else(|| {
                let message = format!("`{part}` is not among its `{}`, by which it is imported", H::TARGETS);
                AwsFailure::permanent(message)
            })?;
            let Some(policy) = H::get(s, target).await?.filter(|policy| !policy.is_empty()) else {
                return Ok(None);
            };
            let policy = Document::parse(&policy);
            if !shown.get_or_insert_with(|| policy.clone()).same_policy(&policy) {
                return Err(AwsFailure::permanent("their policies differ: import it by one of them alone"));
            }
            record.before.insert(target.clone(), "".into());
        }
        let properties = json!({H::TARGETS: Vec::from_iter(record.before.keys()), DOCUMENT: shown}).into();
        let observed = Self::observed(&properties, &record);
        Ok(Some(Found { ownership: s.ownership_by_record(), observed, properties }))
    }

    /// Sets the policy on the targets of `update.to`, and removes it from all other targets.
    async fn apply(
        s: &AwsSession<'_, H::Client>,
        mut record: PreviousPolicies,
        update: &UpdateInputs<'_>,
    ) -> Result<Observed> {
        let checkpoint = s.cx.checkpoint();
        // The checkpoint comes before the first request.
        s.settle(!checkpoint.is_null());
        if !checkpoint.is_null() {
            record = PreviousPolicies::read(&checkpoint)?;
        }
        let document =
            update.to.get(DOCUMENT).ok_or_else(|| AwsFailure::permanent("it has no PolicyDocument"))?;
        let targets = Self::targets(update.to);
        if checkpoint.is_null() {
            for target in &targets {
                if !record.before.contains_key(target) {
                    let policy = Self::get_with_rereads(s, target).await?;
                    let missing = || format!("one of its `{}` does not exist: {target}", H::TARGETS);
                    let policy = policy.ok_or_else(|| AwsFailure::permanent(missing()))?;
                    record.before.insert(target.clone(), Self::displaced(s, target, policy).await?);
                }
            }
            record.unfinished.push(document.clone());
            s.cx.save(record.stored()).await?;
        }
        s.report(Self::observed(&s.subject.inputs, &record));

        let policy = Document::from(document.expose()).text();
        for target in &targets {
            H::put(s, target, &policy).await?;
        }
        Self::restore_previous(s, &record, &update.earlier, &targets).await?;
        record.before.retain(|target, _| targets.contains(target));
        record.unfinished.clear();
        Ok(Self::observed(update.to, &record))
    }

    /// Restores the previous policy of each target that may have our policy and is not in `kept`.
    async fn restore_previous(
        s: &AwsSession<'_, H::Client>,
        record: &PreviousPolicies,
        earlier: &[&Value],
        kept: &BTreeSet<String>,
    ) -> Result<()> {
        let ours = record.ours(earlier);
        let listed = earlier.iter().flat_map(|inputs| Self::targets(inputs));
        let targets: BTreeSet<String> = listed.chain(record.before.keys().cloned()).collect();
        for target in targets.difference(kept) {
            let Some(current) = Self::get_with_rereads(s, target).await? else { continue };
            let before = record.policy_before(target);
            // A stale read still shows the previous policy, and writing that policy again does no harm.
            let is_as_before = before.as_ref() == Some(&current);
            if is_among(&current, &ours) || is_as_before {
                let next = Self::still_wanted(s, target).await?.or(before);
                let put = H::put(s, target, &next.unwrap_or_default()).await;
                // If this write fails too and the previous policy is still there, ours was never set.
                if put.is_err() && is_as_before && Self::stays(s, target, &current).await? {
                    continue;
                }
                put?;
            }
        }
        Ok(())
    }

    /// The other resources that set the target's policy, or did until their update in flight.
    async fn sharers(s: &AwsSession<'_, H::Client>, target: &str) -> Result<Vec<Sharer>> {
        let mut sharers = s.sharers(H::SETTERS, target.rsplit(['/', ':']).next().unwrap_or(target)).await?;
        sharers.retain(|it| Self::is_set_by(&it.inputs, target) || Self::is_set_by(&it.applied, target));
        Ok(sharers)
    }

    fn is_set_by(inputs: &Value, target: &str) -> bool {
        let mut single = ["Queue", "TopicArn"].into_iter().filter_map(|property| inputs.get(property));
        Self::targets(inputs).contains(target) || single.any(|it| it.same_as(&target.into()))
    }

    /// The policy that another resource still wants on the target.
    async fn still_wanted(s: &AwsSession<'_, H::Client>, target: &str) -> Result<Option<String>> {
        let sharers = Self::sharers(s, target).await?;
        let heir = sharers.iter().find(|it| it.is_in_use && Self::is_set_by(&it.inputs, target));
        Ok(heir.and_then(|heir| heir.inputs.get(DOCUMENT)).map(|it| Document::from(it.expose()).text()))
    }

    /// The policy to put back in the end: `current`, or what that displaced if another resource set it.
    async fn displaced(s: &AwsSession<'_, H::Client>, target: &str, current: String) -> Result<Value> {
        if H::is_default(&current) {
            return Ok(current.into());
        }
        for sharer in Self::sharers(s, target).await? {
            let mut record = PreviousPolicies::read(if sharer.type_name == H::TYPE {
                sharer.record()
            } else {
                &Value::Null
            })?;
            if is_among(&current, &record.ours(&[&sharer.inputs, &sharer.applied])) {
                return Ok(record.before.remove(target).unwrap_or_else(|| "".into()));
            }
        }
        Ok(current.into())
    }

    /// Whether the target's policy is still `policy` once reads have had time to catch up.
    async fn stays(s: &AwsSession<'_, H::Client>, target: &str, policy: &str) -> Result<bool> {
        s.wait_for_consistency().await?;
        Ok(H::get(s, target).await?.is_none_or(|now| now == policy))
    }

    async fn get_with_rereads(s: &AwsSession<'_, H::Client>, target: &str) -> Result<Option<String>> {
        let mut rereads = s.rereads();
        loop {
            let policy = H::get(s, target).await?;
            if policy.is_some() || !rereads.again().await? {
                return Ok(policy);
            }
        }
    }
}

impl<H: PolicyTarget> AwsType for AttachedPolicy<H> {
    type Client = H::Client;

    const HONOURED: &[&str] = &[DOCUMENT, H::TARGETS];

    fn traits() -> TypeTraits {
        TypeTraits { attachment: true, ..TypeTraits::new(H::TYPE, Scope::Region) }
    }

    fn check(inputs: &Value) -> Vec<Problem> {
        let empty = inputs.get(H::TARGETS).and_then(Value::as_list).is_some_and(<[Value]>::is_empty);
        let problem =
            || Problem::new(&[H::TARGETS], "the list is empty, so the policy would apply to nothing");
        Vec::from_iter(empty.then(|| problem().with_hint("list at least one, or remove the resource")))
    }

    fn identity(inputs: &Value) -> Option<Value> {
        Some(Self::id(inputs))
    }

    fn foresee(inputs: &Value, _before: Option<&Observed>, attribute: Option<&str>) -> Option<Value> {
        matches!(attribute, None | Some("Id")).then(|| Self::id(inputs))
    }
}

#[async_trait]
impl<H: PolicyTarget> DirectCalls for AttachedPolicy<H> {
    type Kind = Self;

    async fn inspect(s: &AwsSession<'_, H::Client>) -> Result<Option<Found>> {
        if let Some(given_id) = s.import_id() {
            return Self::to_import(s, &given_id).await;
        }
        let Some(observed) = &s.subject.observed else { return Ok(None) };
        let record = PreviousPolicies::read(&observed.memo)?;
        let ours = record.ours(&[&s.subject.inputs]);
        let (mut holding, mut shown) = (Vec::new(), None);
        for target in record.before.keys() {
            let before = record.policy_before(target).unwrap_or_default();
            let Some(current) = H::get(s, target).await? else { continue };
            // Of two resources of a stack that set one target's policy, the last one wins.
            let is_overruled = !is_among(&current, &ours)
                && Self::sharers(s, target).await?.iter().any(|it| {
                    it.stack == s.subject.marks.stack
                        && is_among(&current, &PreviousPolicies::default().ours(&[&it.inputs]))
                });
            let current = ours.first().filter(|_| is_overruled).map_or(current, Document::text);
            let drifted = !is_among(&current, &ours);
            if drifted && (current.is_empty() || is_among(&current, &[Document::parse(&before)])) {
                continue;
            }
            holding.push(target);
            if drifted || shown.is_none() {
                shown = Some(Document::parse(&current));
            }
        }
        Ok(shown.map(|document| Found {
            ownership: Ownership::Ours,
            observed: observed.clone(),
            properties: json!({H::TARGETS: holding, DOCUMENT: document}).into(),
        }))
    }

    async fn create(s: &AwsSession<'_, H::Client>) -> Result<Observed> {
        let update = UpdateInputs { to: &s.subject.inputs, earlier: Vec::new(), repair: false };
        Self::apply(s, PreviousPolicies::default(), &update).await
    }

    async fn update(s: &AwsSession<'_, H::Client>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        let record =
            s.subject.observed.as_ref().map(|observed| PreviousPolicies::read(&observed.memo)).transpose()?;
        Self::apply(s, record.unwrap_or_default(), update).await.map(Some)
    }

    async fn delete(s: &AwsSession<'_, H::Client>) -> Result<()> {
        let inputs = &s.subject.inputs;
        s.settle(s.is_unsettled() && s.subject.observed.is_some());
        if let Some(observed) = &s.subject.observed {
            return Self::restore_previous(
                s,
                &PreviousPolicies::read(&observed.memo)?,
                &[inputs],
                &BTreeSet::new(),
            )
            .await;
        }
        // With no record, a policy that equals ours may still be someone else's.
        let ours = PreviousPolicies::default().ours(&[inputs]);
        for target in Self::targets(inputs) {
            if H::get(s, &target).await?.is_some_and(|current| is_among(&current, &ours)) {
                return Err(Fault::not_ours(&Self::id(inputs).to_string(), &Ownership::Unmarked).into());
            }
        }
        Ok(())
    }
}
