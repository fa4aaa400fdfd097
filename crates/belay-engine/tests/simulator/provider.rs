//! Providers for the model cloud, which keep the contract as a real one would have to.

use std::sync::{Arc, LazyLock, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use belay_core::Value;
use belay_core::provider::{
    Action, Context, Fault, Found, Journaled, Observed, Outcome, Ownership, OwnershipTags, Provider, Rules,
    Scope, Subject, TypeTraits,
};
use belay_schema::Schema;
use serde_json::json;
use tokio::time::sleep;

use crate::accounts::Credentials;
use crate::cloud::{Cloud, CloudResource, LATENCY, Properties, USUAL_LAG};
use crate::design::Kind;
use crate::process::lock;

pub const NO_ANSWER: &str = "no answer came";

fn schema(create_only: &[&str]) -> Schema {
    let create_only: Vec<_> = create_only.iter().map(|name| format!("/properties/{name}")).collect();
    let schema = json!({
        "typeName": "Sim",
        "properties": {
            "Address": {}, "Name": {}, "Size": {}, "Value": {}, "Label": {}, "Uses": {}, "Parent": {}, "Echo": {},
        },
        "createOnlyProperties": create_only,
        "readOnlyProperties": ["/properties/Echo"],
    });
    Schema::parse(&schema.to_string()).expect("the simulator's schema is sound")
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema(&["Size", "Parent"]));
/// A script finds out only as it runs that a new size is a new resource.
static SCRIPTED_SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema(&[]));

pub struct SimulatedProvider {
    kind: Kind,
    traits: TypeTraits,
    credentials: Arc<Credentials>,
}

/// A request that gave no answer.
enum NoAnswer {
    NotSent(Fault),
    Lost,
}

impl From<NoAnswer> for Outcome {
    fn from(no_answer: NoAnswer) -> Outcome {
        match no_answer {
            NoAnswer::NotSent(fault) => Outcome::Refused(fault),
            NoAnswer::Lost => Outcome::Unknown(Fault::transient(NO_ANSWER)),
        }
    }
}

fn properties(inputs: &Value) -> Properties {
    serde_json::from_value(inputs.expose()).expect("a call's inputs are whole and known")
}

fn tags(call: &Journaled) -> Option<OwnershipTags> {
    (!call.approval.unmarking).then(|| OwnershipTags {
        aliases: Vec::new(),
        former: None,
        ..call.subject.marks.clone()
    })
}

/// As on AWS, an update leaves alone a property that it does not change.
fn writes_label(call: &Journaled) -> bool {
    let Action::Update { to, also, repair, .. } = &call.action else { return false };
    *repair
        || also
            .iter()
            .chain([&call.subject.inputs])
            .any(|from| properties(from).label != properties(to).label)
}

fn observed(id: &str, properties: &Properties) -> Observed {
    Observed::new(id).with("Echo", properties.value.as_str())
}

impl SimulatedProvider {
    pub fn all(credentials: &Arc<Credentials>) -> Vec<Arc<dyn Provider>> {
        let provider = |kind: Kind| -> Arc<dyn Provider> {
            let scope = if kind == Kind::Scripted { Scope::Stack } else { Scope::Region };
            let traits = TypeTraits {
                name_property: (kind == Kind::Named).then_some("Name"),
                holds_data: kind.holds_data(),
                deletes_first: kind == Kind::DeleteFirst,
                ..TypeTraits::new(kind.type_name(), scope)
            };
            Arc::new(SimulatedProvider { kind, traits, credentials: credentials.clone() })
        };
        Kind::ALL.map(provider).into()
    }

    fn cloud(&self) -> MutexGuard<'_, Cloud> {
        lock(&self.credentials.process.shared.cloud)
    }

    fn latency(&self) -> Duration {
        LATENCY.mul_f64(self.cloud().rng.f64())
    }

    /// Counts a request towards the faults that wait for one, and says what goes wrong with it.
    fn network_fault(&self) -> Option<&'static str> {
        let cloud = &mut *self.cloud();
        cloud.faults.next_outside.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(1));
        cloud.change_outside_if_due();
        let fault = (cloud.rng.u8(..100) < cloud.faults.flakiness)
            .then(|| ["throttled", "lost request", "lost reply"][cloud.rng.usize(..3)]);
        cloud.faults.blackout_in = cloud.faults.blackout_in.map(|left| left.saturating_sub(1));
        let fault = fault.or((cloud.faults.blackout_in == Some(0)).then_some("lost reply"));
        cloud.seen.extend(fault);
        fault
    }

    /// Once sent, a request lands whatever becomes of the process that sent it.
    async fn send<T: Send + 'static>(
        &self,
        cx: &dyn Context,
        effect: impl FnOnce(&mut Cloud) -> T + Send + 'static,
    ) -> Result<T, NoAnswer> {
        let process = &self.credentials.process;
        cx.permit().await.map_err(NoAnswer::NotSent)?;
        // The gap that no lease can close.
        sleep(Duration::from_millis(1)).await;
        process.awake().await;
        let fault = self.network_fault();
        let (shared, there, back) = (process.shared.clone(), self.latency(), self.latency());
        let landed = tokio::spawn(async move {
            sleep(there).await;
            matches!(fault, None | Some("lost reply")).then(|| effect(&mut lock(&shared.cloud)))
        });
        let answer = landed.await.ok().flatten();
        sleep(back).await;
        process.awake().await;
        match fault {
            Some("throttled") => Err(NoAnswer::NotSent(Fault::transient("slow down"))),
            Some(_) => Err(NoAnswer::Lost),
            None => answer.ok_or(NoAnswer::Lost),
        }
    }

    /// The id that the subject has, or will have, if that can be told without the cloud.
    fn id(&self, subject: &Subject, properties: &Properties) -> Option<String> {
        let recorded = subject.observed.as_ref().map(|observed| observed.physical_id.to_string());
        recorded.or_else(|| self.own_id(subject, properties))
    }

    fn own_id(&self, subject: &Subject, properties: &Properties) -> Option<String> {
        let OwnershipTags { stack, logical_id, .. } = &subject.marks;
        match self.kind {
            Kind::Scripted => Some(format!("{stack}-{logical_id}-size-{}", properties.size)),
            _ => properties.name.clone(),
        }
    }

    /// Looks twice, with the usual lag in between. When reads are slow, that can miss a new resource.
    async fn read(&self, subject: &Subject, id: Option<&str>) -> Option<(String, CloudResource)> {
        let is_it = |(found, resource): &(&String, &CloudResource)| match id {
            Some(id) => *found == id,
            None => resource.tags.as_ref().is_some_and(|tags| tags.same_object(&subject.marks)),
        };
        let look = || self.cloud().visible().find(is_it).map(|(id, found)| (id.clone(), found.clone()));
        let mut found = look();
        if found.is_none() {
            sleep(USUAL_LAG).await;
            found = look();
        }
        if found.is_none() && self.cloud().resources.iter().any(|each| is_it(&each)) {
            self.cloud().seen.insert("stale read");
        }
        self.credentials.process.awake().await;
        found
    }

    /// As `read`, but for a call that would act on "not found". The contract forbids it to believe that
    /// too soon, so the engine is told to try again for as long as the resource may be on its way.
    async fn find(
        &self,
        subject: &Subject,
        id: Option<&str>,
    ) -> Result<Option<(String, CloudResource)>, Fault> {
        let is_lagging = |cloud: &Cloud| cloud.visible().count() < cloud.resources.len();
        let may_miss = is_lagging(&self.cloud()) && self.cloud().faults.has_slow_reads;
        match self.read(subject, id).await {
            None if may_miss => {
                self.cloud().seen.insert("doubtful read");
                Err(Fault::transient("it is not visible yet"))
            }
            found => Ok(found),
        }
    }

    fn ownership(&self, subject: &Subject, resource: &CloudResource) -> Ownership {
        let is_imported = subject.is_imported && resource.tags.is_none();
        if self.kind == Kind::Scripted || is_imported {
            Ownership::Ours
        } else {
            Ownership::by_marks(resource.tags.clone(), &subject.marks)
        }
    }

    /// The failure planted on this call, and whether the call has its effect first.
    fn planted(&self, call: &Journaled, properties: &Properties) -> Option<(Fault, bool)> {
        let cloud = &mut *self.cloud();
        let (name, failing) = if call.approval.undoing || call.action == Action::Delete {
            ("refused undo", cloud.faults.refused_undo.as_mut()?)
        } else {
            ("failure", cloud.faults.failure.as_mut()?)
        };
        failing.fails(&properties.address).then(|| {
            cloud.seen.insert(name);
            (Fault::permanent(format!("a planted {name}, with {}", properties.value)), failing.is_partial)
        })
    }

    async fn create(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, NoAnswer> {
        let (subject, kind, wanted) = (&call.subject, self.kind, properties(&call.subject.inputs));
        let id = self.own_id(subject, &wanted);
        if kind == Kind::Named && !subject.named_by_belay && cx.checkpoint().is_null() {
            if let Some((id, holder)) = self.read(subject, id.as_deref()).await {
                return Ok(Outcome::Refused(Fault::not_ours(&id, &self.ownership(subject, &holder))));
            }
            cx.save("was absent".into()).await.map_err(NoAnswer::NotSent)?;
        }
        let planted = self.planted(call, &wanted);
        if let Some((fault, false)) = planted {
            return Ok(Outcome::Refused(fault));
        }
        let (tags, token, sent) = (tags(call), call.token.to_string(), wanted.clone());
        let id = self
            .send(cx, move |cloud| match cloud.tokens.get(&token).filter(|_| kind == Kind::Tokened) {
                Some(id) => id.clone(),
                None => {
                    let id = cloud.put(id, kind, tags, sent);
                    cloud.tokens.insert(token, id.clone());
                    id
                }
            })
            .await?;
        if kind == Kind::Tokened {
            cx.save(id.as_str().into()).await.map_err(|_| NoAnswer::Lost)?;
        }
        Ok(match planted {
            Some((fault, _)) => Outcome::Partial(Some(observed(&id, &wanted)), fault),
            None => Outcome::Applied(observed(&id, &wanted)),
        })
    }

    async fn update_or_delete(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, NoAnswer> {
        let (subject, kind, old) = (&call.subject, self.kind, properties(&call.subject.inputs));
        let found = self.find(subject, self.id(subject, &old).as_deref()).await.map_err(NoAnswer::NotSent)?;
        let Some((id, found)) = found.filter(|(_, found)| self.ownership(subject, found) == Ownership::Ours)
        else {
            return Ok(Outcome::Gone);
        };
        let wanted = if let Action::Update { to, .. } = &call.action { Some(properties(to)) } else { None };
        let planted = self.planted(call, wanted.as_ref().unwrap_or(&old));
        if let Some((fault, false)) = planted {
            return Ok(Outcome::Refused(fault));
        }
        let is_still_there = move |cloud: &Cloud, id: &str| {
            cloud.resources.get(id).is_some_and(|now| now.incarnation == found.incarnation)
        };
        let Some(mut wanted) = wanted else {
            // A script deletes whatever has the name; the others name the very resource.
            let delete = move |cloud: &mut Cloud| {
                (kind == Kind::Scripted || is_still_there(cloud, &id)).then(|| cloud.delete(&id))
            };
            return self.send(cx, delete).await.map(|_| Outcome::Gone);
        };
        let new_id = self.own_id(subject, &wanted).unwrap_or(id.clone());
        let (made, is_new, tags) = (observed(&new_id, &wanted), new_id != id, tags(call));
        let writes_label = writes_label(call);
        let update = move |cloud: &mut Cloud| {
            let now = cloud.resources.get(&id).map(|now| &now.properties);
            if let Some(now) = now.filter(|now| now.is_changed_by_hand()) {
                if writes_label {
                    cloud.seen.insert("change by hand overwritten");
                } else {
                    wanted.label = now.label.clone();
                }
            }
            is_still_there(cloud, &id).then(|| cloud.put(Some(new_id), kind, tags, wanted))
        };
        Ok(match (self.send(cx, update).await?, planted) {
            (None, _) => Outcome::Gone,
            (_, Some((fault, _))) => Outcome::Partial(Some(made), fault),
            _ if is_new => Outcome::Replaced(made),
            _ => Outcome::Applied(made),
        })
    }
}

impl Rules for SimulatedProvider {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        if self.kind == Kind::Scripted { &SCRIPTED_SCHEMA } else { &SCHEMA }
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let known = match (self.kind, attribute) {
            (Kind::Scripted, _) => None,
            (_, None) => before.and_then(|before| before.output(None)).or(inputs.get("Name")),
            (Kind::Tokened, Some(_)) => inputs.get("Value"),
            (_, Some(_)) => None,
        };
        known.cloned().unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for SimulatedProvider {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        self.credentials.check_reach()?;
        let id =
            subject.observed.as_ref().map(|observed| &observed.physical_id).or(subject.inputs.get("Name"));
        Ok(self.read(subject, id.map(ToString::to_string).as_deref()).await.map(|(id, found)| Found {
            ownership: match found.tags {
                None => Ownership::Unmarked,
                Some(_) => self.ownership(subject, &found),
            },
            observed: observed(&id, &found.properties),
            properties: json!(found.properties).into(),
        }))
    }

    async fn is_empty(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<bool>, Fault> {
        self.credentials.check_reach()?;
        let id = subject.observed.as_ref().map(|observed| observed.physical_id.to_string());
        Ok(id.map(|id| self.cloud().resources.get(&id).is_none_or(|resource| !resource.has_data)))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        let result = match self.credentials.check_reach() {
            Err(fault) => Err(NoAnswer::NotSent(fault)),
            Ok(()) if call.action == Action::Create => self.create(call, cx).await,
            Ok(()) => self.update_or_delete(call, cx).await,
        };
        result.unwrap_or_else(Outcome::from)
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        sleep(LATENCY).await;
        self.credentials.process.awake().await;
        if let Err(fault) = self.credentials.check_reach() {
            return Outcome::Unknown(fault);
        }
        if self.cloud().faults.blackout_in == Some(0) {
            self.cloud().seen.insert("blackout");
            return NoAnswer::Lost.into();
        }
        let (subject, wanted) = (&call.subject, properties(&call.subject.inputs));
        if call.action != Action::Create || self.kind == Kind::Tokened {
            // Replaying is safe, but a replay that is not sent says nothing of the first try.
            return match self.perform(call, cx).await {
                Outcome::Refused(fault) if fault.may_pass() => Outcome::Unknown(fault),
                Outcome::Refused(fault) if call.action != Action::Create => Outcome::Partial(None, fault),
                outcome => outcome,
            };
        }
        match self.find(subject, self.own_id(subject, &wanted).as_deref()).await {
            Ok(Some((id, found))) if self.ownership(subject, &found) == Ownership::Ours => {
                match self.planted(call, &wanted) {
                    Some((fault, _)) => Outcome::Partial(Some(observed(&id, &wanted)), fault),
                    // A script that was cut off cannot be trusted to have finished.
                    None if self.kind == Kind::Scripted => {
                        Outcome::Partial(Some(observed(&id, &wanted)), Fault::interrupted("cut off"))
                    }
                    None => Outcome::Applied(observed(&id, &wanted)),
                }
            }
            Ok(_) => Outcome::Refused(Fault::interrupted("it never arrived")),
            Err(fault) => Outcome::Unknown(fault),
        }
    }
}
