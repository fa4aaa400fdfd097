//! Providers for the simulated cloud, which keep the contract as a real one would have to.

use std::sync::{Arc, LazyLock};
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

use crate::cloud::{Cloud, LAG, LATENCY, Properties, Thing};
use crate::design::Kind;
use crate::process::{Process, lock};

fn schema(create_only: &[&str]) -> Schema {
    let create_only: Vec<_> = create_only.iter().map(|name| format!("/properties/{name}")).collect();
    let properties = json!({"Name": {}, "Size": {}, "Value": {}, "Uses": {}, "Parent": {}});
    let text =
        json!({"typeName": "Sim", "properties": properties, "createOnlyProperties": create_only}).to_string();
    Schema::parse(&text).expect("the simulator's schema is sound")
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema(&["Size", "Parent"]));
/// A script finds out only as it runs that a new size is a new thing.
static SCRIPTED_SCHEMA: LazyLock<Schema> = LazyLock::new(|| schema(&[]));

pub struct Simulated {
    kind: Kind,
    traits: TypeTraits,
    process: Arc<Process>,
}

/// A request that gave no answer.
enum Trouble {
    NotSent(Fault),
    Lost,
}

impl From<Trouble> for Outcome {
    fn from(trouble: Trouble) -> Outcome {
        match trouble {
            Trouble::NotSent(fault) => Outcome::Refused(fault),
            Trouble::Lost => Outcome::Unknown(Fault::transient("no answer came")),
        }
    }
}

fn properties(inputs: &Value) -> Properties {
    serde_json::from_value(inputs.expose()).expect("a call's inputs are whole and known")
}

fn written(subject: &Subject) -> OwnershipTags {
    OwnershipTags { aliases: Vec::new(), ..subject.marks.clone() }
}

fn observed(id: &str, properties: &Properties) -> Observed {
    Observed::new(id).with("Echo", properties.value.as_str())
}

impl Simulated {
    pub fn all(process: &Arc<Process>) -> Vec<Arc<dyn Provider>> {
        let provider = |kind: Kind| -> Arc<dyn Provider> {
            let scope = if kind == Kind::Scripted { Scope::Stack } else { Scope::Region };
            let traits = TypeTraits {
                name_property: (kind == Kind::Named).then_some("Name"),
                holds_data: kind == Kind::Named,
                deletes_first: kind == Kind::Exclusive,
                ..TypeTraits::new(kind.type_name(), scope)
            };
            Arc::new(Simulated { kind, traits, process: process.clone() })
        };
        Kind::ALL.map(provider).into()
    }

    fn cloud(&self) -> std::sync::MutexGuard<'_, Cloud> {
        lock(&self.process.shared.cloud)
    }

    fn latency(&self) -> Duration {
        LATENCY.mul_f64(self.cloud().rng.f64())
    }

    /// Once sent, a request lands whatever becomes of the process that sent it.
    async fn send<T: Send + 'static>(
        &self,
        cx: &dyn Context,
        effect: impl FnOnce(&mut Cloud) -> T + Send + 'static,
    ) -> Result<T, Trouble> {
        cx.permit().await.map_err(Trouble::NotSent)?;
        // The gap that no lease can close.
        sleep(Duration::from_millis(1)).await;
        self.process.awake().await;
        let luck = {
            let mut cloud = self.cloud();
            let luck = (cloud.rng.u8(..100) < cloud.flakiness)
                .then(|| ["throttled", "lost request", "lost reply"][cloud.rng.usize(..3)]);
            cloud.blackout_in = cloud.blackout_in.map(|left| left.saturating_sub(1));
            let luck = luck.or((cloud.blackout_in == Some(0)).then_some("lost reply"));
            cloud.fired.extend(luck);
            luck
        };
        let (shared, there, back) = (self.process.shared.clone(), self.latency(), self.latency());
        let landed = tokio::spawn(async move {
            sleep(there).await;
            matches!(luck, None | Some("lost reply")).then(|| effect(&mut lock(&shared.cloud)))
        });
        let answer = landed.await.ok().flatten();
        sleep(back).await;
        self.process.awake().await;
        match luck {
            Some("throttled") => Err(Trouble::NotSent(Fault::transient("slow down"))),
            Some(_) => Err(Trouble::Lost),
            None => answer.ok_or(Trouble::Lost),
        }
    }

    /// The id that the subject has, or will have, if that can be told without the cloud.
    fn id(&self, subject: &Subject, properties: &Properties) -> Option<String> {
        let recorded = subject.observed.as_ref().map(|observed| observed.physical_id.to_string());
        recorded.or_else(|| self.own_id(subject, properties))
    }

    fn own_id(&self, subject: &Subject, properties: &Properties) -> Option<String> {
        match self.kind {
            Kind::Scripted => Some(format!("{}-size-{}", subject.marks.logical_id, properties.size)),
            _ => properties.name.clone(),
        }
    }

    /// Waits out the lag, so that "not found" means something.
    async fn find(&self, subject: &Subject, id: Option<&str>) -> Option<(String, Thing)> {
        let is_it = |(found, thing): &(&String, &Thing)| match id {
            Some(id) => *found == id,
            None => thing.marks.as_ref().is_some_and(|marks| marks.same_object(&subject.marks)),
        };
        let look = || self.cloud().visible().find(is_it).map(|(id, thing)| (id.clone(), thing.clone()));
        let mut found = look();
        if found.is_none() {
            sleep(LAG).await;
            found = look();
        }
        self.process.awake().await;
        found
    }

    fn ownership(&self, subject: &Subject, thing: &Thing) -> Ownership {
        if self.kind == Kind::Scripted {
            Ownership::Ours
        } else {
            Ownership::by_marks(thing.marks.clone(), &subject.marks)
        }
    }

    /// The failure planted on this call, and whether the call has its effect first.
    fn planted(&self, call: &Journaled, properties: &Properties) -> Option<(Fault, bool)> {
        let (mut cloud, logical_id) = (self.cloud(), &call.subject.marks.logical_id);
        let (name, is_partial) = if call.approval.undoing || call.action == Action::Delete {
            cloud.jammed.as_ref().filter(|jammed| *jammed == logical_id).map(|_| ("jam", false))?
        } else {
            let is_partial =
                cloud.failure.as_ref().filter(|failure| failure.logical_id == *logical_id)?.is_partial;
            ("failure", is_partial)
        };
        cloud.fired.insert(name);
        Some((Fault::permanent(format!("a planted {name}, with {}", properties.value)), is_partial))
    }

    async fn create(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, Trouble> {
        let (subject, kind, wanted) = (&call.subject, self.kind, properties(&call.subject.inputs));
        let id = self.own_id(subject, &wanted);
        if kind == Kind::Named && !subject.named_by_belay && cx.checkpoint().is_null() {
            if let Some((id, thing)) = self.find(subject, id.as_deref()).await {
                return Ok(Outcome::Refused(Fault::not_ours(&id, &self.ownership(subject, &thing))));
            }
            cx.save("was absent".into()).await.map_err(Trouble::NotSent)?;
        }
        let planted = self.planted(call, &wanted);
        if let Some((fault, false)) = planted {
            return Ok(Outcome::Refused(fault));
        }
        let (marks, token, sent) = (written(subject), call.token.to_string(), wanted.clone());
        let id = self
            .send(cx, move |cloud| match cloud.tokens.get(&token).filter(|_| kind == Kind::Tokened) {
                Some(id) => id.clone(),
                None => {
                    let id = cloud.put(id, kind, Some(marks), sent);
                    cloud.tokens.insert(token, id.clone());
                    id
                }
            })
            .await?;
        if kind == Kind::Tokened {
            cx.save(id.as_str().into()).await.map_err(|_| Trouble::Lost)?;
        }
        Ok(match planted {
            Some((fault, _)) => Outcome::Partial(Some(observed(&id, &wanted)), fault),
            None => Outcome::Applied(observed(&id, &wanted)),
        })
    }

    async fn change(&self, call: &Journaled, cx: &dyn Context) -> Result<Outcome, Trouble> {
        let (subject, kind, old) = (&call.subject, self.kind, properties(&call.subject.inputs));
        let found = self.find(subject, self.id(subject, &old).as_deref()).await;
        let Some((id, thing)) = found.filter(|(_, thing)| self.ownership(subject, thing) == Ownership::Ours)
        else {
            return Ok(Outcome::Gone);
        };
        let wanted = if let Action::Update { to, .. } = &call.action { Some(properties(to)) } else { None };
        let planted = self.planted(call, wanted.as_ref().unwrap_or(&old));
        if let Some((fault, false)) = planted {
            return Ok(Outcome::Refused(fault));
        }
        let is_still_there = move |cloud: &Cloud, id: &str| {
            cloud.things.get(id).is_some_and(|now| now.incarnation == thing.incarnation)
        };
        let Some(wanted) = wanted else {
            // A script deletes whatever has the name; the others name the very thing.
            let delete = move |cloud: &mut Cloud| {
                (kind == Kind::Scripted || is_still_there(cloud, &id)).then(|| cloud.delete(&id))
            };
            return self.send(cx, delete).await.map(|_| Outcome::Gone);
        };
        let new_id = self.own_id(subject, &wanted).unwrap_or(id.clone());
        let (made, is_new, marks) = (observed(&new_id, &wanted), new_id != id, written(subject));
        let update = move |cloud: &mut Cloud| {
            is_still_there(cloud, &id).then(|| cloud.put(Some(new_id), kind, Some(marks), wanted))
        };
        Ok(match (self.send(cx, update).await?, planted) {
            (None, _) => Outcome::Gone,
            (_, Some((fault, _))) => Outcome::Partial(Some(made), fault),
            _ if is_new => Outcome::Replaced(made),
            _ => Outcome::Applied(made),
        })
    }
}

impl Rules for Simulated {
    fn traits(&self) -> &TypeTraits {
        &self.traits
    }

    fn schema(&self) -> &Schema {
        if self.kind == Kind::Scripted { &SCRIPTED_SCHEMA } else { &SCHEMA }
    }

    fn foresee(&self, inputs: &Value, before: Option<&Observed>, attribute: Option<&str>) -> Value {
        let known =
            before.filter(|_| self.kind != Kind::Scripted).and_then(|before| before.output(attribute));
        known.or(inputs.get("Name")).cloned().unwrap_or(Value::Unknown)
    }
}

#[async_trait]
impl Provider for Simulated {
    async fn inspect(&self, subject: &Subject, _cx: &dyn Context) -> Result<Option<Found>, Fault> {
        let name = subject.inputs.get("Name").map(ToString::to_string);
        Ok(self.find(subject, name.as_deref()).await.map(|(id, thing)| Found {
            ownership: self.ownership(subject, &thing),
            observed: observed(&id, &thing.properties),
            properties: json!(thing.properties).into(),
        }))
    }

    async fn perform(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        let result = if call.action == Action::Create {
            self.create(call, cx).await
        } else {
            self.change(call, cx).await
        };
        result.unwrap_or_else(Outcome::from)
    }

    async fn settle(&self, call: &Journaled, cx: &dyn Context) -> Outcome {
        sleep(LATENCY).await;
        self.process.awake().await;
        if self.cloud().blackout_in == Some(0) {
            self.cloud().fired.insert("blackout");
            return Trouble::Lost.into();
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
            Some((id, thing)) if self.ownership(subject, &thing) == Ownership::Ours => {
                match self.planted(call, &wanted) {
                    Some((fault, _)) => Outcome::Partial(Some(observed(&id, &wanted)), fault),
                    // A script that was cut off cannot be trusted to have finished.
                    None if self.kind == Kind::Scripted => {
                        Outcome::Partial(Some(observed(&id, &wanted)), Fault::interrupted("cut off"))
                    }
                    None => Outcome::Applied(observed(&id, &wanted)),
                }
            }
            _ => Outcome::Refused(Fault::interrupted("it never arrived")),
        }
    }
}
