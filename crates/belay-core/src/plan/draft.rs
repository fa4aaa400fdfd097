//! Walks the goal in dependency order, foreseeing each resource's move and what it will give.

use std::collections::{HashMap, HashSet};

use belay_template::{Reference, Resource, Severity, Value};

use super::parts::parts_leaving;
use super::{Draft, Planner};
use crate::change::{Change, ChangeKind, Grade, PropertyChange, differences};
use crate::converge::{
    Clearance, Decision, Objection, Pass, Refusal, Replacement, Reuse, Wanted, evaluate_outputs, outputs_from,
};
use crate::ids::{Digest, ObjectId};
use crate::model::{Allowance, Fate, Object, Output, Outputs, Standing};
use crate::provider::Rules;

/// What a resource will give to those that refer to it.
enum Foreseen<'a> {
    Unchanged(&'a Object),
    Changed {
        rules: &'a dyn Rules,
        inputs: Value,
        object: Option<&'a Object>,
    },
    /// Its provider has said what its attributes will be.
    Previewed {
        attributes: &'a Value,
        object: Option<&'a Object>,
    },
}

/// The walk so far.
#[derive(Default)]
struct Sketch<'a> {
    draft: Draft,
    foreseen: HashMap<&'a str, Foreseen<'a>>,
    /// Objects that some resource's change accounts for.
    covered: HashSet<&'a ObjectId>,
    /// Objects deleted before the commit.
    cleared: HashSet<&'a ObjectId>,
    names: HashMap<Digest, &'a str>,
}

impl Sketch<'_> {
    fn resolve(&self, reference: Reference<'_>) -> Result<Value, String> {
        match self.foreseen.get(reference.resource) {
            Some(Foreseen::Unchanged(object)) => object.output(reference.attribute),
            Some(Foreseen::Changed { rules, inputs, object }) => Ok(rules.foresee(
                inputs,
                object.and_then(|object| object.observed.as_ref()),
                reference.attribute,
            )),
            Some(Foreseen::Previewed { attributes, object }) => match (reference.attribute, object) {
                (None, Some(object)) => object.output(None),
                (Some(name), _) if attributes.as_map().is_some() => attributes
                    .get(name)
                    .cloned()
                    .ok_or_else(|| format!("`{}` has no output `{name}`", reference.resource)),
                _ => Ok(Value::Unknown),
            },
            None => Ok(Value::Unknown),
        }
    }

    /// The objects that a resource will depend on, if they all exist already.
    fn edges(&self, resource: &Resource) -> Option<Vec<ObjectId>> {
        let edge = |name: &String| match self.foreseen.get(name.as_str())? {
            Foreseen::Unchanged(object) => Some(object.id.clone()),
            Foreseen::Changed { object, .. } | Foreseen::Previewed { object, .. } => {
                Some((*object)?.id.clone())
            }
        };
        resource.depends_on.iter().map(edge).collect()
    }

    fn refuse(&mut self, wanted: &Wanted<'_>, message: String, hint: String) {
        let path = ["Resources", wanted.resource.logical_id.as_str()];
        self.draft.objections.push(Objection::error(&path, message, Some(hint)));
    }
}

impl Planner<'_> {
    pub fn draft(&self) -> Draft {
        let goal = &self.pass.goal;
        let mut objections = self.objections.clone();
        let types = self.types(&mut objections);
        let mut sketch = Sketch::default();
        for resource in &goal.blueprint.resources {
            let mut faults = self.check_references(resource, &types);
            if let Some(rules) = types.get(resource.type_name.as_str()).and_then(Option::as_deref) {
                // A bad reference has been reported, and must not hide the resource's other faults.
                let is_sound = faults.is_empty();
                let resolve = |reference: Reference<'_>| {
                    if is_sound { sketch.resolve(reference) } else { Ok(Value::Unknown) }
                };
                let wanted = Wanted::evaluate(resource, rules, goal, &resolve, &mut faults);
                if !faults.iter().any(Objection::is_error) {
                    self.sketch_resource(wanted, &mut sketch);
                }
            }
            objections.append(&mut faults);
        }

        let mut faults = Vec::new();
        for output in &goal.blueprint.outputs {
            faults.extend(self.check_attributes(&output.value, &["Outputs", &output.name, "Value"], &types));
        }
        if faults.is_empty() {
            let outputs = match goal.whole.as_deref().and_then(|whole| sketch.foreseen.get(whole)) {
                Some(Foreseen::Previewed { attributes, .. }) => outputs_from(attributes),
                Some(_) => self.outputs.clone(),
                None => {
                    evaluate_outputs(&goal.blueprint, &|reference| sketch.resolve(reference), &mut faults)
                }
            };
            sketch.draft.outputs = differences(&comparable(&self.outputs), &comparable(&outputs));
        }
        let leaving = self.objects.iter().filter(|object| !sketch.covered.contains(&object.id));
        let mut removals: Vec<_> = leaving.filter_map(|object| self.removal(object)).collect();
        removals.sort_by(|a, b| a.logical_id.cmp(&b.logical_id));

        objections.extend(self.doubtful_renames(&sketch));
        let mut draft = sketch.draft;
        draft.changes.append(&mut removals);
        draft.objections.extend(objections.into_iter().chain(faults));
        draft
    }

    /// A nameless thing under a new logical id is made again, and then deleted under the old one.
    fn doubtful_renames(&self, sketch: &Sketch<'_>) -> Vec<Objection> {
        let is_doomed = |object: &&Object| {
            object.is_in_use()
                && !sketch.covered.contains(&object.id)
                && self.pass.fate(object) == Fate::Delete
        };
        let doomed = self.objects.iter().filter(is_doomed).filter(|object| object.is_nameless());
        let doomed: HashMap<_, _> =
            doomed.map(|object| (object.spec.inputs.expose().to_string(), object.logical_id())).collect();
        let created = sketch
            .draft
            .changes
            .iter()
            .filter(|change| !doomed.is_empty() && change.kind == ChangeKind::Create);
        let warn = |change: &Change| {
            let new = change.logical_id.as_str();
            let Foreseen::Changed { inputs, .. } = sketch.foreseen.get(new)? else { return None };
            let old = doomed.get(&inputs.expose().to_string())?;
            let message = format!(
                "`{new}` is just like `{old}`, which is deleted after it is created: if they are one thing, that deletes it"
            );
            let hint = "if this is a rename, keep the old logical id".to_owned();
            Some(Objection {
                severity: Severity::Warning,
                ..Objection::error(&["Resources", new], message, Some(hint))
            })
        };
        created.filter_map(warn).collect()
    }

    fn sketch_resource<'a>(&'a self, wanted: Wanted<'a>, sketch: &mut Sketch<'a>) {
        let logical_id = wanted.resource.logical_id.as_str();
        let name = wanted.name_of(&wanted.inputs);
        if let Some(other) = name.clone().and_then(|name| sketch.names.insert(name, logical_id)) {
            let message = format!("`{logical_id}` and `{other}` both need {}", wanted.describe_name());
            return sketch.refuse(&wanted, message, "give each its own".into());
        }

        let mut decision = self.pass.decide(&wanted, &self.objects, &|edge| {
            sketch.cleared.contains(edge) || self.objects.present(edge).is_none()
        });
        let preview = self.preview_of(&wanted, &decision, &mut sketch.draft.queries);
        if let Decision::Reuse(reuse) = &mut decision {
            reuse.call |= preview.is_some_and(|preview| preview.has_work);
        }
        let mut allowance = decision.needs();
        let (mut change, object) = match decision {
            Decision::Refuse(refusal) => {
                // Its record may be stale, in which case nothing is in the way after all.
                let holder =
                    name.and_then(|name| self.objects.holder(&name)).filter(|holder| !holder.is_in_use());
                sketch.draft.probes.extend(holder.and_then(|holder| self.probe(&wanted, Some(holder))));
                return sketch.refuse(&wanted, refusal.message, refusal.hint);
            }
            Decision::Reuse(reuse) if !reuse.call => {
                sketch.covered.insert(&reuse.object.id);
                let change = record_change(&wanted, &reuse, sketch.edges(wanted.resource), &self.pass);
                sketch.draft.changes.extend(change);
                sketch.foreseen.insert(logical_id, Foreseen::Unchanged(reuse.object));
                return;
            }
            Decision::Reuse(reuse) => (update(&wanted, &reuse), Some(reuse.object)),
            Decision::Adopt(object) => {
                sketch.draft.probes.extend(self.probe(&wanted, Some(object)));
                let mut change = change(&wanted, ChangeKind::Adopt, Some(object));
                change.notes.push("this stack left it behind earlier; a rollback lets it go again".into());
                (change, Some(object))
            }
            Decision::Create(replacement) => {
                sketch.draft.probes.extend(self.probe(&wanted, None));
                sketch.covered.extend(replacement.as_ref().map(|replacement| &replacement.of.id));
                let change = self.creation(&wanted, replacement.as_ref(), &mut allowance);
                (change, None)
            }
            Decision::Clear(clearance) => (self.clearance(&wanted, &clearance, &mut allowance, sketch), None),
        };
        if let Some(why) = wanted.rules.irreversible(&wanted.inputs) {
            change.grade = change.grade.max(Grade::Irreversible);
            change.notes.push(why);
        }
        if let Some(preview) = preview {
            sketch.draft.losses.extend(self.add_parts(&mut change, preview));
        }
        sketch.covered.extend(object.map(|object| &object.id));
        sketch.draft.changes.push(change);
        sketch.draft.allowed.insert(logical_id.to_owned(), allowance.max(Allowance::Update));
        let inputs = object.map_or_else(|| wanted.inputs.clone(), |object| wanted.inputs_for(object));
        let foreseen = match preview {
            Some(preview) => Foreseen::Previewed { attributes: &preview.attributes, object },
            None => Foreseen::Changed { rules: wanted.rules, inputs, object },
        };
        sketch.foreseen.insert(logical_id, foreseen);
    }

    fn creation(
        &self,
        wanted: &Wanted<'_>,
        replacement: Option<&Replacement<'_>>,
        allowance: &mut Allowance,
    ) -> Change {
        let Some(replacement) = replacement else { return change(wanted, ChangeKind::Create, None) };
        let mut change = replacing(wanted, replacement);
        let holds_data = wanted.rules.facts().holds_data;
        change.notes.push(match self.pass.fate(replacement.of) {
            Fate::Delete if holds_data => "the old one is deleted after the commit, with its data".into(),
            Fate::Delete => "the old one is deleted after the commit".into(),
            Fate::Retain | Fate::Release => "the old one is retained".into(),
        });
        let name_may_stay = wanted.rules.identity(&wanted.inputs).is_some_and(|name| name.has_unknown());
        if name_may_stay && self.policy.allow_data_loss {
            change
                .notes
                .push("if its name turns out the same, the old one may have to be deleted first".into());
            *allowance = Allowance::LoseData;
            change.grade = if holds_data { Grade::LosesData } else { change.grade };
        }
        change
    }

    fn clearance<'a>(
        &self,
        wanted: &Wanted<'_>,
        clearance: &Clearance<'a>,
        allowance: &mut Allowance,
        sketch: &mut Sketch<'a>,
    ) -> Change {
        let Clearance { obstacle, replacement, needs, loses_data } = clearance;
        let mut replacing_allowance =
            if replacement.is_some() { Allowance::Replace } else { Allowance::Nothing };
        let mut change = match replacement {
            Some(replacement) if replacement.of.id == obstacle.id => replacing(wanted, replacement),
            other => self.creation(wanted, other.as_ref(), &mut replacing_allowance),
        };
        *allowance = replacing_allowance.max(*needs);
        sketch.covered.extend(replacement.iter().map(|replacement| &replacement.of.id).chain([&obstacle.id]));
        sketch.cleared.insert(&obstacle.id);
        if !obstacle.is_in_use() && obstacle.is_whole() {
            sketch.draft.probes.extend(self.probe(wanted, Some(obstacle)));
        }

        if *needs == Allowance::LoseData && !self.policy.allow_data_loss {
            if change.kind == ChangeKind::MayReplace {
                change.notes.push(
                    "replacing it would lose its data, so the deployment would stop and roll back".into(),
                );
                *allowance = Allowance::Replace;
                return change;
            }
            let message = format!(
                "cannot replace `{}`: its successor needs {} too, and deleting the old one first would lose data that a rollback cannot restore",
                change.logical_id,
                wanted.describe_name()
            );
            let hint = format!("{}; or pass `--allow-data-loss`", wanted.renaming_hint());
            sketch.draft.losses.push(Refusal { message, hint });
        }
        let what = match obstacle.physical_id() {
            _ if !obstacle.is_whole() => "what an earlier attempt left".to_owned(),
            Some(id) if !obstacle.is_in_use() => format!("`{id}`, which this stack left behind earlier,"),
            _ => "the old one".to_owned(),
        };
        change
            .notes
            .push(format!("{what} is deleted first{}", if *loses_data { ", with its data" } else { "" }));
        change.grade = match () {
            () if *loses_data => Grade::LosesData,
            () if obstacle.standing == Standing::Left && obstacle.is_whole() => Grade::Irreversible,
            () => change.grade,
        };
        change
    }

    /// The changes of a destroy, whose goal is empty. Nothing undoes those.
    pub fn destruction(&self) -> Vec<Change> {
        let mut changes = self.draft().changes;
        for change in changes.iter_mut().filter(|change| change.kind == ChangeKind::Delete) {
            let holds_data =
                self.catalog.provider(&change.type_name).is_some_and(|rules| rules.facts().holds_data);
            change.grade = if holds_data { Grade::LosesData } else { Grade::Irreversible };
            change.parts.iter_mut().for_each(|part| part.grade = change.grade);
            change.notes.clear();
        }
        changes
    }

    /// What becomes of an object that no resource accounts for.
    fn removal(&self, object: &Object) -> Option<Change> {
        let fate = match object.standing {
            Standing::Bound | Standing::Spare => self.pass.fate(object),
            Standing::Leaving(fate) => fate,
            Standing::Left | Standing::Gone => return None,
        };
        let holds_data =
            self.catalog.provider(&object.type_name).is_some_and(|rules| rules.facts().holds_data);
        let (kind, note) = match fate {
            Fate::Retain | Fate::Release => {
                (ChangeKind::Retain, Some("it is not deleted, and joins the orphan list"))
            }
            Fate::Delete if self.pass.serves_as(object).is_none() => {
                (ChangeKind::Delete, Some("it is left over from an earlier operation"))
            }
            Fate::Delete => {
                (ChangeKind::Delete, holds_data.then_some("its data goes with it, after the commit"))
            }
        };
        Some(Change {
            logical_id: object.logical_id().to_owned(),
            type_name: object.type_name.clone(),
            kind,
            grade: Grade::Reversible,
            physical_id: physical_id(Some(object)),
            properties: Vec::new(),
            notes: note.into_iter().map(String::from).collect(),
            parts: parts_leaving(object, kind),
        })
    }
}

fn physical_id(object: Option<&Object>) -> Value {
    object
        .and_then(|object| object.observed.as_ref())
        .map_or(Value::Null, |observed| observed.physical_id.clone())
}

fn property_changes(old: &Value, new: &Value) -> Vec<PropertyChange> {
    let plain = |difference| PropertyChange { difference, forces_replacement: false };
    differences(old, new).into_iter().map(plain).collect()
}

fn change(wanted: &Wanted<'_>, kind: ChangeKind, existing: Option<&Object>) -> Change {
    Change {
        logical_id: wanted.resource.logical_id.clone(),
        type_name: wanted.resource.type_name.clone(),
        kind,
        grade: Grade::Reversible,
        physical_id: physical_id(existing),
        properties: match existing {
            Some(object) => property_changes(&object.spec.inputs, &wanted.inputs_for(object)),
            None => property_changes(&Value::Map(Default::default()), &wanted.inputs),
        },
        notes: Vec::new(),
        parts: Vec::new(),
    }
}

fn update(wanted: &Wanted<'_>, reuse: &Reuse<'_>) -> Change {
    let mut change = change(wanted, ChangeKind::Update, Some(reuse.object));
    if reuse.object.logical_id() != change.logical_id {
        change
            .notes
            .push(format!("it is the same thing as `{}`, under a new logical id", reuse.object.logical_id()));
    } else if reuse.repair {
        change.notes.push("it may not be as recorded, so every property is written".into());
    }
    change
}

fn replacing(wanted: &Wanted<'_>, replacement: &Replacement<'_>) -> Change {
    let Replacement { of, effect } = replacement;
    let kind = if effect.certain { ChangeKind::Replace } else { ChangeKind::MayReplace };
    let mut change = change(wanted, kind, Some(of));
    for property in &mut change.properties {
        property.forces_replacement =
            property.difference.path.first().is_some_and(|top| effect.replacing.contains(top));
    }
    if of.type_name != change.type_name {
        change.notes.push(format!("its type was {}", of.type_name));
    }
    change
}

/// A change that needs no call. `edges` is `None` where a dependency is about to be made.
fn record_change(
    wanted: &Wanted<'_>,
    reuse: &Reuse<'_>,
    edges: Option<Vec<ObjectId>>,
    pass: &Pass,
) -> Option<Change> {
    let (old, resource) = (&reuse.object.spec, wanted.resource);
    let policies = (old.deletion_policy, old.update_replace_policy);
    let notes = [
        (old.metadata != wanted.metadata, "its metadata changes"),
        (
            policies != (resource.deletion_policy, resource.update_replace_policy),
            "its retention policy changes",
        ),
        (
            edges.map_or(old.edges.len() != resource.depends_on.len(), |edges| edges != old.edges),
            "its dependencies change",
        ),
        (old.inputs != reuse.inputs, "which of its values are secret changes"),
        (pass.serves_as(reuse.object).is_none(), "an earlier attempt made it; it joins the stack"),
    ];
    let notes: Vec<_> =
        notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| (*note).to_owned()).collect();
    (!notes.is_empty()).then(|| Change { notes, ..change(wanted, ChangeKind::Record, Some(reuse.object)) })
}

fn comparable(outputs: &Outputs) -> Value {
    let fields = |output: &Output| -> Value {
        let description = output.description.clone().map_or(Value::Null, Value::from);
        let secret = if output.value.has_secret() { Value::Bool(true) } else { Value::Null };
        let fields = [
            ("Value", output.value.clone()),
            ("Export", output.export_name.clone()),
            ("Description", description),
            ("Secret", secret),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    };
    outputs.iter().map(|(name, output)| (name.as_str(), fields(output))).collect()
}
