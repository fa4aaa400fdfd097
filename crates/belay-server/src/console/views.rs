//! What the console's pages show. Secrets are masked.

use std::collections::HashMap;

use belay_core::change::Difference;
use belay_core::ids::Place;
use belay_core::model::{Event, Lifecycle};
use belay_core::next_step::NextStep;
use belay_core::sets::{Instance, Rollout, StackSet};
use belay_engine::stacks::PastOperation;
use belay_engine::{Engine, LeaseState, Result, StackRecord};
use serde_json::{Value as Json, json};

const MOST_EVENTS: usize = 2000;

pub(super) struct Viewer<'a> {
    pub engine: &'a Engine,
    /// The one account that its key is tied to.
    pub account: Option<String>,
}

fn summary(record: &StackRecord) -> Json {
    let StackRecord { stack, work, .. } = record;
    let next = match work {
        LeaseState::Running(_) => None,
        LeaseState::Interrupted => Some(NextStep::of_interrupted(stack)),
        LeaseState::Idle => {
            NextStep::of_unfinished(stack).or(stack.cause.as_ref().map(|_| NextStep::of_rolled_back(stack)))
        }
    };
    json!({
        "next": next.map(|next| json!({"command": next.command, "advice": next.advice})),
        "id": stack.id(None),
        "name": stack.name,
        "account": stack.place.as_ref().map(|place| &place.account),
        "region": stack.place.as_ref().map(|place| &place.region),
        "status": stack.status,
        "serial": stack.serial,
        "revision": stack.revision,
        "changed": stack.changed.to_string(),
        "needs_attention": *work == LeaseState::Interrupted || (*work == LeaseState::Idle && stack.pending.is_some() && !stack.awaits_verdict()),
        "interrupted": *work == LeaseState::Interrupted,
        "waits_for_host": record.awaited_host(),
        "parent": stack.parent.as_ref().map(|parent| &parent.id),
        "app": stack.app(),
        "is_app": stack.app_name().is_some(),
        "held_by": stack.holder.as_ref().filter(|_| stack.awaits_verdict() && *work == LeaseState::Idle).map(ToString::to_string),
        "bake_ends": stack.bake_ends.map(|time| time.to_string()),
        "cause": stack.cause.as_ref().map(|cause| json!({"logical_id": cause.logical_id, "message": cause.fault.message, "detail": cause.fault.detail})),
        "stuck": stack.stuck.as_ref().map(ToString::to_string),
    })
}

impl Viewer<'_> {
    fn can_see(&self, place: Option<&Place>) -> bool {
        self.account.as_ref().is_none_or(|account| place.is_some_and(|place| place.account == *account))
    }

    fn record(&self, id: &str) -> Result<Option<StackRecord>> {
        Ok(self.engine.records().by_id(id)?.filter(|record| self.can_see(record.stack.place.as_ref())))
    }

    fn sets(&self) -> Result<Vec<StackSet>> {
        Ok(self
            .engine
            .rollouts()
            .all_sets()?
            .into_iter()
            .filter(|set| self.can_see(Some(&set.home)))
            .collect())
    }

    pub fn overview(&self) -> Result<Json> {
        let is_visible = |record: &StackRecord| self.can_see(record.stack.place.as_ref());
        let orphans =
            self.engine.orphans().with_stacks()?.into_iter().filter(|(record, _)| is_visible(record));
        let orphans = orphans
            .map(|(record, orphan)| json!({"stack_id": record.stack.id(None), "orphan": orphan.to_json()}));
        let set = |set: &StackSet| json!({"id": set.id, "name": set.name, "account": set.home.account, "region": set.home.region});
        Ok(json!({
            "stacks": self.engine.records().list()?.iter().filter(|record| is_visible(record)).map(summary).collect::<Json>(),
            "apps": self.engine.apps().list()?.iter().filter(|record| is_visible(record)).map(summary).collect::<Json>(),
            "orphans": orphans.collect::<Json>(),
            "sets": self.sets()?.iter().map(set).collect::<Json>(),
        }))
    }

    /// With the timeline of the operation `serial`, or else of the last.
    pub fn stack(&self, id: &str, serial: Option<u64>) -> Result<Option<Json>> {
        let Some(record) = self.record(id)? else { return Ok(None) };
        let (stack, events) = (&record.stack, self.engine.records().events_of(&record)?);
        let (desired, objects) = (
            self.engine.records().current_desired_state(&record)?.unwrap_or_default(),
            self.engine.records().description(record.clone())?.resources,
        );
        let last: HashMap<_, _> = events
            .iter()
            .filter(|event| !event.is_of_stack)
            .map(|event| (event.logical_id.as_str(), event))
            .collect();
        // The bound object of a logical id comes first, and so wins here.
        let mut objects: HashMap<_, _> =
            objects.iter().rev().map(|object| (object.logical_id(), object)).collect();
        let row = |logical_id: &str,
                   type_name: &str,
                   depends_on: &[String],
                   object: Option<&belay_core::model::Object>| {
            let event = last.get(logical_id);
            let is_at_rest = record.work == LeaseState::Idle
                && object.is_some_and(|object| object.lifecycle == Lifecycle::Bound);
            json!({
                "logical_id": logical_id,
                "type": type_name,
                "depends_on": depends_on,
                "physical_id": object.and_then(|object| object.physical_id()),
                "stack_id": object.and_then(|object| object.nested_stack_id()),
                "status": object.filter(|_| is_at_rest || event.is_none()).map(|object| object.status).or(event.map(|event| event.status)),
                "reason": event.and_then(|event| event.reason.as_ref()),
            })
        };
        let mut resources: Vec<_> = desired
            .bound_template
            .resources
            .iter()
            .map(|each| {
                row(
                    &each.logical_id,
                    &each.type_name,
                    &each.depends_on,
                    objects.remove(each.logical_id.as_str()),
                )
            })
            .collect();
        resources.extend(
            objects
                .into_iter()
                .collect::<std::collections::BTreeMap<_, _>>()
                .into_iter()
                .map(|(id, object)| row(id, &object.type_name, &[], Some(object))),
        );
        let event = |event: &Event| json!({"time": event.time.to_string(), "logical_id": event.logical_id, "status": event.status, "reason": event.reason});

        let members =
            if stack.app_name().is_some() { self.engine.apps().stacks_of(&record)? } else { Vec::new() };
        let member = |it: &belay_engine::stacks::AppStack| json!({"key": it.member.key, "needs": it.member.needs, "stack": summary(&it.record)});
        Ok(Some(json!({
            "stack": summary(&record),
            "resources": resources,
            "members": members.iter().filter(|it| self.can_see(it.record.stack.place.as_ref())).map(member).collect::<Json>(),
            "checks": self.engine.records().checks(&record)?,
            "outputs": stack.outputs.iter().map(|(name, output)| (name.clone(), output.value.masked())).collect::<Json>(),
            "events": events.iter().rev().take(MOST_EVENTS).map(event).collect::<Json>(),
            "event_count": events.len(),
            "history": self.engine.records().operations(&record)?.iter().map(PastOperation::to_json).collect::<Json>(),
            "timeline": self.engine.records().timeline(&record, serial.unwrap_or(stack.serial))?,
        })))
    }

    /// The store's latest operations, newest first.
    pub fn history(&self) -> Result<Json> {
        let mut all = self.engine.records().store_history(Default::default())?;
        all.retain(|operation| self.can_see(operation.place.as_ref()));
        let latest: Json = all.iter().rev().take(MOST_EVENTS).map(PastOperation::to_json).collect();
        Ok(json!({"operations": latest, "count": all.len()}))
    }

    pub fn difference(&self, id: &str, serials: Option<(u64, u64)>) -> Result<Option<Json>> {
        let Some((record, (from, to))) = self.record(id)?.zip(serials) else { return Ok(None) };
        let row = |Difference { path, old, new }: &Difference| json!({"path": path, "old": old.masked(), "new": new.masked()});
        Ok(self
            .engine
            .records()
            .compare(&record, from, to)?
            .map(|differences| differences.iter().map(row).collect()))
    }

    pub fn set(&self, id: &str) -> Result<Option<Json>> {
        let Some(set) = self.sets()?.into_iter().find(|set| set.id == id) else { return Ok(None) };
        let instance = |each: &Instance| {
            let (instance_key, status) = (&each.instance_key, each.status(set.definition.edition));
            json!({"account": instance_key.account, "region": instance_key.region, "status": status, "detailed_status": each.detailed, "reason": each.reason, "stack_id": each.stack_id})
        };
        let operation = |each: &Rollout| {
            let waves = each.waves.as_ref();
            json!({
                "id": each.id, "status": each.status, "started": each.created.to_string(), "total": each.total(),
                "failed": each.failed(), "cause": each.reason, "wave": waves.map(|it| it.current + 1),
                "waves": waves.map(|it| it.count), "is_held": each.is_held_for_person(),
                "bake_ends": each.bake_ends().map(|time| time.to_string()),
            })
        };
        Ok(Some(json!({
            "name": set.name,
            "instances": self.engine.rollouts().instances(&set, None, usize::MAX)?.iter().map(instance).collect::<Json>(),
            "operations": self.engine.rollouts().operations(&set)?.iter().map(operation).collect::<Json>(),
        })))
    }
}
