//! Chooses the next move for one resource.
//!
//! 1. An existing object is reused whenever it can be brought to the inputs in place.
//! 2. Nothing is deleted here unless it stands in the way, and the decision says what that costs.
//! 3. Asked again after its move, a resource comes nearer to `Reuse` with nothing to change.

use belay_template::Value;

use super::diff::{Effect, conditional_effect, effect};
use super::inputs::DesiredResource;
use super::pass::{Direction, Pass};
use crate::ids::ObjectId;
use crate::model::{Dangling, Disposition, Inventory, Lifecycle, Object, OrphanReason, RecordState};
use crate::provider::Scope;
use crate::review::ApprovedAction;
use crate::update_policy;

pub enum Decision<'a> {
    Reuse(Reuse<'a>),
    /// Take a dangling object back into the stack. It is then reused.
    Adopt(&'a Object),
    Create(Option<Replacement<'a>>),
    /// Delete an object first. Creating follows.
    Clear(Clearance<'a>),
    Refuse(Refusal),
}

impl Decision<'_> {
    /// What a plan must have allowed for this to go ahead.
    pub fn needs(&self) -> ApprovedAction {
        match self {
            Decision::Reuse(Reuse { call: true, .. }) | Decision::Adopt(_) | Decision::Create(None) => {
                ApprovedAction::Update
            }
            Decision::Create(Some(_)) => ApprovedAction::Replace,
            Decision::Clear(clearance) => clearance.needs,
            Decision::Reuse(_) | Decision::Refuse(_) => ApprovedAction::Nothing,
        }
    }
}

pub struct Reuse<'a> {
    pub object: &'a Object,
    pub inputs: Value,
    /// Whether a call is needed, and not only a new record.
    pub call: bool,
    /// Whether that call must distrust the record.
    pub repair: bool,
}

pub struct Replacement<'a> {
    pub of: &'a Object,
    pub(crate) effect: Effect,
}

pub struct Clearance<'a> {
    pub obstacle: &'a Object,
    pub replacement: Option<Replacement<'a>>,
    /// The action that the plan must have approved. `Nothing` for an object that is leaving anyway.
    pub needs: ApprovedAction,
    pub loses_data: bool,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub message: String,
    pub hint: String,
}

impl Pass {
    /// `is_remade` tells whether a dependency that an object's edge names was deleted to be made again.
    pub fn decide<'a>(
        &self,
        wanted: &DesiredResource<'_>,
        objects: &'a Inventory,
        is_remade: &dyn Fn(&ObjectId) -> bool,
    ) -> Decision<'a> {
        self.decide_if(wanted, objects, is_remade, &|object| self.unupdatable.contains(&object.id))
    }

    /// For a plan, which must allow for a service that refuses the update, wherever a replacement is possible.
    pub fn decide_at_worst<'a>(
        &self,
        wanted: &DesiredResource<'_>,
        objects: &'a Inventory,
        is_remade: &dyn Fn(&ObjectId) -> bool,
    ) -> Decision<'a> {
        match self.decide_if(wanted, objects, is_remade, &|object| self.serves_as(object).is_some()) {
            Decision::Refuse(_) => self.decide(wanted, objects, is_remade),
            decision => decision,
        }
    }

    fn decide_if<'a>(
        &self,
        wanted: &DesiredResource<'_>,
        objects: &'a Inventory,
        is_remade: &dyn Fn(&ObjectId) -> bool,
        refuses_update: &dyn Fn(&Object) -> bool,
    ) -> Decision<'a> {
        let is_forced = self.forced.contains(&wanted.resource.logical_id) && !wanted.rules.traits().has_parts;
        let effect_on = |object: &Object| match wanted.effect_on(object) {
            mut effect if is_forced && self.serves_as(object).is_some() => {
                effect.replacing.insert("--replace".to_owned());
                Effect { certain: true, ..effect }
            }
            // Going back, the group that was in service is kept whatever it has to be given.
            effect if effect.is_in_place() && wanted.will_replace && self.direction == Direction::Forward => {
                let changed = update_policy::triggers(&object.spec.inputs, &wanted.inputs);
                let is_known = |name: &&str| !wanted.inputs.get(name).is_some_and(Value::has_unknown);
                Effect {
                    certain: changed.iter().any(is_known),
                    replacing: changed.into_iter().map(String::from).collect(),
                }
            }
            effect
                if effect.is_in_place()
                    && wanted.rules.traits().may_refuse_updates
                    && refuses_update(object) =>
            {
                conditional_effect(wanted.rules, &object.spec.inputs, &wanted.inputs_for(object))
            }
            effect => effect,
        };
        // A new logical id is no reason to run someone's script again.
        let runs_scripts = wanted.rules.traits().scope == Scope::Stack && !wanted.rules.traits().has_parts;
        let reuse = |object: &'a Object| {
            let inputs = wanted.inputs_for(object);
            let repair = object.condition != RecordState::Sound
                || (object.logical_id() != wanted.resource.logical_id && !runs_scripts)
                || (wanted.rules.traits().attachment && object.spec.edges.iter().any(is_remade));
            // A resource that is taken over as it is still needs its ownership tags.
            let is_untagged = object.is_being_imported()
                && object.adoption.as_ref().is_some_and(|adoption| {
                    !adoption.touched && (adoption.moved_from.is_none() || adoption.former.is_some())
                })
                && wanted.rules.traits().is_readable;
            Decision::Reuse(Reuse {
                object,
                call: repair || is_untagged || !inputs.same_as(&self.recorded_inputs(wanted, object)),
                inputs,
                repair,
            })
        };

        let mut replacement = None;
        for candidate in self.candidates(wanted, objects) {
            let effect = effect_on(candidate);
            if effect.is_in_place() {
                return reuse(candidate);
            }
            replacement.get_or_insert(Replacement { of: candidate, effect });
        }

        // With no id to tell the two apart, deleting the old one afterwards would take the new one along.
        let twin = replacement.as_ref().map(|it| it.of).filter(|old| is_forced && old.is_nameless());
        let Some(obstacle) = obstacle(wanted, objects, replacement.as_ref()).or(twin) else {
            return match replacement.is_none().then(|| self.retained_for(wanted, objects)).flatten() {
                Some(retained) => Decision::Adopt(retained),
                None => Decision::Create(replacement),
            };
        };
        let fits = obstacle.is_whole() && effect_on(obstacle).is_in_place();
        let holds_data = wanted.rules.traits().holds_data && obstacle.is_whole();
        let verdict = if obstacle.is_in_use() {
            self.judge_in_use(wanted, obstacle, fits, holds_data)
        } else {
            self.judge_dangling(wanted, obstacle, fits)
        };
        match verdict {
            Ok(None) if obstacle.is_in_use() => reuse(obstacle),
            Ok(None) => Decision::Adopt(obstacle),
            Ok(Some(needs)) => {
                let kept_on_purpose =
                    obstacle.lifecycle != Lifecycle::Leaving(Disposition::Delete) && !obstacle.is_in_use();
                let loses_data = needs == ApprovedAction::LoseData || (holds_data && kept_on_purpose);
                Decision::Clear(Clearance { obstacle, replacement, needs, loses_data })
            }
            Err(refusal) => Decision::Refuse(refusal),
        }
    }

    /// The resource that this logical id last left behind. Its generated name is in nobody's way, but a new one
    /// would lack its data, or grant the same a second time.
    fn retained_for<'a>(&self, wanted: &DesiredResource<'_>, objects: &'a Inventory) -> Option<&'a Object> {
        let traits = wanted.rules.traits();
        let applies = self.direction == Direction::Forward
            && self.dangling == Dangling::Adopt
            && !self.pins_names
            && (traits.holds_data || (traits.attachment && wanted.rules.identity(&wanted.inputs).is_none()))
            && traits.scope.is_aws();
        let is_retained = |object: &&Object| {
            object.lifecycle == Lifecycle::Left
                && object.is_whole()
                && !object.superseded
                && object.orphan.as_ref().is_some_and(|orphan| orphan.reason == OrphanReason::Retained)
        };
        let retained =
            objects.called(&wanted.resource.logical_id).filter(|object| applies && is_retained(object));
        retained.filter(|object| wanted.effect_on(object).is_in_place()).max_by_key(|object| object.changed)
    }

    /// The objects that may already stand for the resource, the likeliest first.
    fn candidates<'a>(&self, wanted: &DesiredResource<'_>, objects: &'a Inventory) -> Vec<&'a Object> {
        let logical_id = wanted.resource.logical_id.as_str();
        let mut candidates: Vec<_> = objects.called(logical_id).collect();
        candidates.sort_by_key(|object| object.lifecycle != Lifecycle::Bound);
        if self.direction == Direction::Forward {
            candidates.extend(self.moved_from.get(logical_id).and_then(|former| objects.bound(former)));
            // A failure that was kept may have left it under the id that it was moving to.
            let in_force = self.previous.bindings.get(logical_id).and_then(|id| objects.present(id));
            candidates.extend(in_force.filter(|object| self.position(object.logical_id()).is_none()));
        }
        if self.direction == Direction::Back {
            candidates.retain(|object| self.serves_as(object).is_none());
            candidates
                .splice(0..0, self.previous.bindings.get(logical_id).and_then(|id| objects.present(id)));
        }
        candidates.retain(|object| object.is_in_use() && object.is_whole() && !object.superseded);
        candidates
    }

    /// `None` if the obstacle can be adopted. Otherwise the approval that deleting it needs.
    fn judge_in_use(
        &self,
        wanted: &DesiredResource<'_>,
        obstacle: &Object,
        fits: bool,
        holds_data: bool,
    ) -> Result<Option<ApprovedAction>, Refusal> {
        let logical_id = wanted.resource.logical_id.as_str();
        let holder = match self.direction {
            Direction::Forward => {
                Some(obstacle.logical_id()).filter(|holder| self.position(holder).is_some())
            }
            Direction::Back => self.serves_as(obstacle),
        };
        if let Some(holder) = holder.filter(|&holder| holder != logical_id) {
            return Err(Refusal {
                message: format!("`{logical_id}` needs {}, which `{holder}` holds", wanted.describe_name()),
                hint: "give each its own name; to hand a name over, free it in one deployment and take it in the next"
                    .into(),
            });
        }
        if let Some(refusal) = self.pinned(wanted, obstacle) {
            return Err(refusal);
        }
        if fits {
            return Ok(None);
        }
        if !self.is_precious(obstacle) {
            return Ok(Some(ApprovedAction::Nothing));
        }
        if self.disposition(obstacle) != Disposition::Delete {
            return Err(Refusal {
                message: format!(
                    "cannot replace `{logical_id}`: the old one is to be retained, but must go before its successor can be made"
                ),
                hint: format!("{}; or drop the `Retain` policy", wanted.renaming_hint()),
            });
        }
        Ok(Some(if holds_data { ApprovedAction::LoseData } else { ApprovedAction::DeleteFirst }))
    }

    /// In CloudFormation's words, which is where the rule comes from.
    fn pinned(&self, wanted: &DesiredResource<'_>, obstacle: &Object) -> Option<Refusal> {
        let traits = wanted.rules.traits();
        let applies = self.pins_names && !traits.attachment && !traits.deletes_first;
        let holder =
            self.serves_as(obstacle).filter(|_| applies && !wanted.rules.schema().deletes_first())?;
        let name = wanted.inputs.get(traits.name_property?)?;
        let message = if holder == wanted.resource.logical_id {
            format!(
                "CloudFormation cannot update a stack when a custom-named resource requires replacing. Rename {name} and update the stack again."
            )
        } else {
            format!("{name} already exists in stack, as {holder}")
        };
        Some(Refusal { message, hint: wanted.renaming_hint() })
    }

    fn judge_dangling(
        &self,
        wanted: &DesiredResource<'_>,
        obstacle: &Object,
        fits: bool,
    ) -> Result<Option<ApprovedAction>, Refusal> {
        if !obstacle.is_whole() || obstacle.lifecycle == Lifecycle::Leaving(Disposition::Delete) {
            return Ok((!fits).then_some(ApprovedAction::Nothing));
        }
        let in_the_way = format!(
            "`{}` cannot be created: `{}`, which this stack left behind earlier, is in the way",
            wanted.resource.logical_id,
            obstacle.physical_id().unwrap_or_default()
        );
        match self.dangling {
            Dangling::Adopt if fits => Ok(None),
            Dangling::Delete => Ok(Some(ApprovedAction::Nothing)),
            Dangling::Adopt => {
                let properties: Vec<_> = wanted.effect_on(obstacle).replacing.into_iter().collect();
                Err(Refusal {
                    message: format!("{in_the_way}, and its `{}` cannot be changed", properties.join("`, `")),
                    hint: "match the template to it, or pass `--dangling delete` to delete it and create it anew".into(),
                })
            }
            Dangling::Fail => Err(Refusal {
                message: in_the_way,
                hint: "pass `--dangling adopt` to take it back, or `--dangling delete` to create it anew"
                    .into(),
            }),
        }
    }
}

/// The existing object that must go before this resource can be created, as when both need one name.
fn obstacle<'a>(
    wanted: &DesiredResource<'_>,
    objects: &'a Inventory,
    replacement: Option<&Replacement<'a>>,
) -> Option<&'a Object> {
    let traits = wanted.rules.traits();
    let old = replacement.map(|replacement| replacement.of).filter(|old| old.type_name == traits.type_name);
    if let Some(holder) = wanted.holder(objects) {
        return Some(holder);
    }
    if old.is_some() && (traits.deletes_first || wanted.rules.schema().deletes_first()) {
        return old;
    }
    if traits.scope != Scope::Stack {
        return None;
    }
    // belay cannot see this resource's name, but an earlier attempt probably made the same physical resource,
    // and deleting that later would take the new one along. Only the latest complete attempt is in the way.
    let logical_id = &wanted.resource.logical_id;
    let is_open = old.is_none() && !objects.gone(logical_id).any(Object::is_whole);
    objects
        .called(logical_id)
        .filter(|earlier| earlier.type_name == traits.type_name)
        .filter(|earlier| match earlier.is_whole() {
            true => is_open && !earlier.is_in_use() && wanted.effect_on(earlier).is_in_place(),
            false => earlier.lifecycle != Lifecycle::Left,
        })
        .max_by_key(|earlier| (!earlier.is_whole(), earlier.changed))
}

impl DesiredResource<'_> {
    pub fn effect_on(&self, object: &Object) -> Effect {
        if object.type_name != self.resource.type_name {
            return Effect { replacing: ["Type".to_owned()].into(), certain: true };
        }
        effect(self.rules, &object.spec.inputs, &self.inputs_for(object))
    }

    pub fn describe_name(&self) -> String {
        self.rules
            .identity(&self.inputs)
            .map_or("the same place".to_owned(), |name| format!("the name `{name}`"))
    }

    pub fn renaming_hint(&self) -> String {
        match self.rules.traits().name_property {
            Some(property) => {
                format!("give `{property}` a new value, or remove it so that belay generates one")
            }
            None => "add the successor under another logical id and name".to_owned(),
        }
    }
}
