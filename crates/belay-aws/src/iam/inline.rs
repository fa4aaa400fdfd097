//! An inline policy that is a resource of its own, on one principal or several.
//!
//! An inline policy has no tags, and putting one overwrites any of the same name. A *slot* is a policy name
//! on one principal. So:
//!
//! 1. Every slot is seen to be free, and that is made durable, before the first is written.
//! 2. A slot is ours only on the very principal it was reserved on, or on belay's replacement of that
//!    principal if it holds our document.
//! 3. Until a call has ended well, a slot that it reserved is ours only if it holds what we sent.
//! 4. Resources that ask for the same document can share a slot, which is emptied when the last stops asking.

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_iam::Client;
use belay_core::Value;
use belay_core::provider::{Fault, Found, Observed, Ownership, Provider, Subject};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::inline_sharers::InlineSharers;
use super::principal::Principal;
use crate::base::{
    AwsFailure, AwsSession, AwsType, Connection, DirectCalls, DirectProvider, Document, Result, UpdateInputs,
    parse,
};

pub const NAME: &str = "PolicyName";
pub const DOCUMENT: &str = "PolicyDocument";

/// How a type names its principals and itself.
pub trait InlinePolicyType: AwsType<Client = Client> {
    fn principals(inputs: &Value) -> Vec<Principal>;

    /// The properties that name these principals.
    fn properties(principals: &[Principal]) -> Json;

    fn outputs(subject: &Subject) -> Observed;
}

pub fn provider<I: InlinePolicyType>(connection: &Arc<Connection>) -> Arc<dyn Provider> {
    DirectProvider::<InlinePolicyCalls<I>>::provider(connection)
}

/// A policy's name on one principal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct PolicySlot {
    principal: Principal,
    policy: String,
}

impl PolicySlot {
    /// Whether IAM, which ignores case, takes both for one.
    fn is(&self, other: &PolicySlot) -> bool {
        self.principal.is(&other.principal) && self.policy.eq_ignore_ascii_case(&other.policy)
    }

    async fn get(&self, s: &AwsSession<'_, Client>) -> Result<Option<Document>> {
        self.principal.policy(s, &self.policy).await
    }

    /// Whether another resource has put `live` there.
    async fn is_shared(&self, s: &AwsSession<'_, Client>, live: &Document) -> Result<bool> {
        Ok(InlineSharers::of(s, &self.principal).await?.have_put(&self.policy, live))
    }

    fn taken(&self) -> AwsFailure {
        Fault::not_ours(&format!("policy {} of {}", self.policy, self.principal), &Ownership::Unmarked).into()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SlotClaim {
    slot: PolicySlot,
    principal_id: String,
    /// A call that wrote the slot has succeeded.
    written: bool,
}

/// The checkpoint during a call, and the memo after it.
#[derive(Default)]
struct InlineRecord {
    claims: Vec<SlotClaim>,
    /// The documents that unfinished or failed calls may have written.
    tried: Vec<Value>,
}

impl InlineRecord {
    fn read(stored: &Value) -> Result<InlineRecord> {
        let claims = stored.get("claims").map(parse).transpose()?.unwrap_or_default();
        Ok(InlineRecord {
            claims,
            tried: stored.get("tried").and_then(Value::as_list).unwrap_or_default().to_vec(),
        })
    }

    fn of(subject: &Subject) -> Result<InlineRecord> {
        InlineRecord::read(subject.observed.as_ref().map_or(&Value::Null, |observed| &observed.memo))
    }

    fn stored(&self) -> Value {
        Value::from_iter([("claims", json!(self.claims).into()), ("tried", Value::List(self.tried.clone()))])
    }

    fn claims_on(&self, claim: &SlotClaim) -> impl Iterator<Item = &SlotClaim> {
        self.claims.iter().filter(|own| own.slot.is(&claim.slot) && own.principal_id == claim.principal_id)
    }

    /// Whether `live`, which was found in the slot of `claim`, is ours.
    async fn owns(&self, s: &AwsSession<'_, Client>, claim: &SlotClaim, live: &Document) -> Result<bool> {
        let was_tried = self.tried.iter().any(|tried| Document::from(tried.expose()).same_policy(live));
        if self.claims_on(claim).any(|own| own.written || was_tried) {
            return Ok(true);
        }
        Ok(self.claims.iter().any(|own| own.written && own.slot.is(&claim.slot))
            && is_given(s.subject, live)
            && claim.slot.principal.is_made_by_belay(s).await?)
    }

    fn add(&mut self, claim: &SlotClaim) {
        if !self.claims_on(claim).any(|own| own.slot == claim.slot) {
            self.claims.push(claim.clone());
        }
    }

    /// A claim on `slot`, if writing there overwrites nothing of anyone else's.
    async fn reserve(
        &self,
        s: &AwsSession<'_, Client>,
        slot: PolicySlot,
        document: &Document,
    ) -> Result<SlotClaim> {
        // The principal may have been made a moment ago, or an undone update may have just freed the slot.
        let mut rereads = s.rereads();
        loop {
            let failure = match claim_on(s, &slot).await? {
                None => AwsFailure::permanent(format!("the {} does not exist", slot.principal)),
                Some(claim) => match slot.get(s).await? {
                    Some(live)
                        if !(self.owns(s, &claim, &live).await?
                            || (live.same_policy(document) && slot.is_shared(s, &live).await?)) =>
                    {
                        slot.taken()
                    }
                    _ => return Ok(claim),
                },
            };
            if !rereads.again().await? {
                return Err(failure);
            }
        }
    }

    /// Deletes the policy that `claim` is about, if it is still ours.
    async fn release(&self, s: &AwsSession<'_, Client>, claim: &SlotClaim) -> Result<()> {
        let PolicySlot { principal, policy } = &claim.slot;
        let principal_id = principal.unique_id(s).await?.unwrap_or_else(|| claim.principal_id.clone());
        let is_same_principal = principal_id == claim.principal_id;
        let is_ours = (is_same_principal && claim.written)
            || match claim.slot.get(s).await? {
                Some(live) => self.owns(s, &SlotClaim { principal_id, ..claim.clone() }, &live).await?,
                // A policy that cannot be read yet is deleted all the same, since reads lag.
                None => is_same_principal,
            };
        if is_ours {
            match InlineSharers::of(s, principal).await?.wanted(policy) {
                None => principal.delete_policy(s, policy).await?,
                Some(wanted) if claim.slot.get(s).await?.is_some_and(|live| !live.same_policy(&wanted)) => {
                    principal.put_policy(s, policy, &wanted).await?
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

fn is_given(subject: &Subject, live: &Document) -> bool {
    subject.inputs.get(DOCUMENT).is_some_and(|given| Document::from(given.expose()).same_policy(live))
}

/// `None` if the principal is missing.
async fn claim_on(s: &AwsSession<'_, Client>, slot: &PolicySlot) -> Result<Option<SlotClaim>> {
    let id = slot.principal.unique_id(s).await?;
    Ok(id.map(|principal_id| SlotClaim { slot: slot.clone(), principal_id, written: false }))
}

fn written(claims: impl IntoIterator<Item = SlotClaim>) -> InlineRecord {
    let mut record = InlineRecord::default();
    claims.into_iter().for_each(|claim| record.add(&SlotClaim { written: true, ..claim }));
    record
}

struct InlinePolicyCalls<I>(PhantomData<I>);

impl<I: InlinePolicyType> InlinePolicyCalls<I> {
    fn slots(inputs: &Value) -> Vec<PolicySlot> {
        let Some(policy) = inputs.get(NAME).and_then(Value::expose_text) else { return Vec::new() };
        I::principals(inputs)
            .into_iter()
            .map(|principal| PolicySlot { principal, policy: policy.to_string() })
            .collect()
    }

    /// Whether `given_id` is the policy's name, alone or as `policy|principal`.
    fn is_named_by(inputs: &Value, given_id: &str) -> bool {
        Self::slots(inputs).iter().any(|PolicySlot { principal, policy }| {
            [policy, &format!("{policy}|{}", principal.name)]
                .iter()
                .any(|id| id.eq_ignore_ascii_case(given_id))
        })
    }

    fn observed(s: &AwsSession<'_, Client>, record: &InlineRecord) -> Observed {
        Observed { memo: record.stored(), ..I::outputs(s.subject) }
    }

    /// Puts the policy in the slots of `to`, and takes it out of all others. `failed` are the inputs
    /// of updates that ended badly, perhaps without reporting what they had reserved.
    async fn apply(
        s: &AwsSession<'_, Client>,
        mut record: InlineRecord,
        to: &Value,
        failed: &[&Value],
    ) -> Result<Observed> {
        let checkpoint = s.cx.checkpoint();
        // The checkpoint comes before the first request.
        s.settle(!checkpoint.is_null());
        if checkpoint.is_null() {
            for inputs in failed {
                record.tried.extend(inputs.get(DOCUMENT).cloned());
                for slot in Self::slots(inputs) {
                    claim_on(s, &slot).await?.inspect(|claim| record.add(claim));
                }
            }
        } else {
            record = InlineRecord::read(&checkpoint)?;
            s.report(Self::observed(s, &record));
        }
        let document = to.get(DOCUMENT).ok_or_else(|| AwsFailure::permanent("it has no PolicyDocument"))?;
        let mut wanted = Vec::new();
        for slot in Self::slots(to) {
            wanted.push(record.reserve(s, slot, &document.expose().into()).await?);
        }
        wanted.iter().for_each(|claim| record.add(claim));
        if !record.tried.contains(document) {
            record.tried.push(document.clone());
        }
        s.cx.save(record.stored()).await?;
        s.report(Self::observed(s, &record));

        // An old slot is emptied last, so that no permission lapses, unless it differs from a new slot only
        // in case.
        let dropped = record.claims.iter().filter(|own| wanted.iter().all(|new| new.slot != own.slot));
        let (respelt, left): (Vec<_>, Vec<_>) =
            dropped.partition(|own| wanted.iter().any(|new| new.slot.is(&own.slot)));
        for claim in respelt {
            record.release(s, claim).await?;
        }
        let document = Document::from(document.expose());
        for SlotClaim { slot, .. } in &wanted {
            slot.principal.put_policy(s, &slot.policy, &document).await?;
        }
        for claim in left {
            record.release(s, claim).await?;
        }
        Ok(Self::observed(s, &written(wanted)))
    }
}

#[async_trait]
impl<I: InlinePolicyType> DirectCalls for InlinePolicyCalls<I> {
    type Kind = I;

    async fn inspect(s: &AwsSession<'_, Client>) -> Result<Option<Found>> {
        let (record, inputs) = (InlineRecord::of(s.subject)?, &s.subject.inputs);
        let given_id = s.import_id();
        if given_id.as_ref().is_some_and(|given_id| !Self::is_named_by(inputs, given_id)) {
            return Err(AwsFailure::permanent(
                "an inline policy is imported by the name in its `PolicyName`",
            ));
        }
        let mut filled = Vec::new();
        for slot in Self::slots(inputs) {
            if let Some(live) = slot.get(s).await? {
                // A policy that the subject can share is not in its way. Unknown inputs are judged by the create.
                let may_share =
                    s.subject.observed.is_none() && (inputs.has_unknown() || is_given(s.subject, &live));
                if may_share && slot.is_shared(s, &live).await? {
                    continue;
                }
                filled.extend(claim_on(s, &slot).await?.map(|claim| (claim, live)));
            }
        }
        let mut owned = Vec::new();
        for (claim, live) in &filled {
            if record.owns(s, claim, live).await? {
                owned.push((claim.clone(), live.clone()));
            }
        }
        let is_ours = !owned.is_empty();
        let filled = if is_ours { owned } else { filled };

        let wanted = Document::from(inputs.get(DOCUMENT).map(Value::expose).unwrap_or_default());
        let drifted = filled.iter().find(|(_, live)| !live.same_policy(&wanted));
        let Some((shown, document)) = drifted.or(filled.first()) else { return Ok(None) };
        let principals: Vec<_> = filled.iter().map(|(claim, _)| claim.slot.principal.clone()).collect();
        let mut properties = I::properties(&principals);
        properties[NAME] = json!(shown.slot.policy);
        properties[DOCUMENT] = json!(document);
        let (ownership, record) = match is_ours {
            true => (Ownership::Ours, record),
            // What an import would have to record.
            false => (Ownership::Unmarked, written(filled.into_iter().map(|(claim, _)| claim))),
        };
        let (ownership, observed) = match given_id {
            Some(_) => {
                (s.ownership_by_record(), I::outputs(&Subject { observed: None, ..s.subject.clone() }))
            }
            None => (ownership, I::outputs(s.subject)),
        };
        let observed = Observed { memo: record.stored(), ..observed };
        Ok(Some(Found { ownership, observed, properties: properties.into() }))
    }

    async fn create(s: &AwsSession<'_, Client>) -> Result<Observed> {
        Self::apply(s, InlineRecord::default(), &s.subject.inputs, &[]).await
    }

    async fn update(s: &AwsSession<'_, Client>, update: &UpdateInputs<'_>) -> Result<Option<Observed>> {
        let failed = update.earlier.get(1..).unwrap_or_default();
        Self::apply(s, InlineRecord::of(s.subject)?, update.to, failed).await.map(Some)
    }

    async fn delete(s: &AwsSession<'_, Client>) -> Result<()> {
        let record = InlineRecord::of(s.subject)?;
        s.settle(s.is_unsettled() && !record.claims.is_empty());
        if record.claims.is_empty() {
            for slot in Self::slots(&s.subject.inputs) {
                if slot.get(s).await?.is_some() {
                    return Err(slot.taken());
                }
            }
        }
        for claim in &record.claims {
            record.release(s, claim).await?;
        }
        Ok(())
    }
}
