//! Walks the desired state in dependency order, predicting each resource's change and attributes.

use std::collections::{HashMap, HashSet};

use belay_template::{Reference, Resource, Retention, Severity, Value};

use super::changes::{add_drift, change, comparable, record_change, replacing, update};
use super::parts::parts_leaving;
use super::size::SizeAllowance;
use super::{Draft, Planner};
use crate::change::{Change, ChangeKind, Grade, differences};
use crate::companion;
use crate::converge::{
    Clearance, Decision, DesiredResource, OUTPUTS, PlanDiagnostic, Replacement, evaluate_outputs,
    outputs_from,
};
use crate::data_loss::DataRisk;
use crate::ids::{Digest, ObjectId};
use crate::model::{Disposition, Failure, Lifecycle, Object};
use crate::provider::{Fault, Rules, UpdateLimit};
use crate::review::ApprovedAction;

/// The attributes that a resource will have.
enum Foreseen<'a> {
    Unchanged(&'a Object),
    Changed {
        rules: &'a dyn Rules,
        inputs: Value,
        object: Option<&'a Object>,
    },
    /// The provider has previewed them.
    Previewed {
        attributes: &'a Value,
        object: Option<&'a Object>,
    },
}

/// The walk so far.
#[derive(Default)]
struct PlanBuilder<'a> {
    draft: Draft,
    foreseen: HashMap<&'a str, Foreseen<'a>>,
    /// Objects that some resource's change accounts for.
    covered: HashSet<&'a ObjectId>,
    /// Objects deleted before the commit.
    cleared: HashSet<&'a ObjectId>,
    names: HashMap<Digest, &'a str>,
    /// By logical id: the attributes that another resource's change will alter.
    altered: HashMap<&'a str, Vec<&'a str>>,
}

impl PlanBuilder<'_> {
    fn resolve(&self, reference: Reference<'_>) -> Result<Value, String> {
        let altered = self.altered.get(reference.resource);
        if reference.attribute.zip(altered).is_some_and(|(name, altered)| altered.contains(&name)) {
            return Ok(Value::Unknown);
        }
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

    /// The types of those among `resources` that the plan changes.
    fn changing<'r>(&self, resources: impl Iterator<Item = &'r Resource>) -> Vec<&'r str> {
        let changes = |name: &str| !matches!(self.foreseen.get(name), Some(Foreseen::Unchanged(_)));
        resources.filter(|each| changes(&each.logical_id)).map(|each| each.type_name.as_str()).collect()
    }
}

impl Planner<'_> {
    pub fn draft(&self) -> Draft {
        let desired = &self.pass.desired;
        let mut issues = self.issues.clone();
        let types = self.types(&mut issues);
        let mut builder = PlanBuilder::default();
        let mut allowance = SizeAllowance::of(&desired.bound_template);
        for resource in &desired.bound_template.resources {
            let mut faults = self.check_references(resource, &types);
            if let Some(rules) = types.get(resource.type_name.as_str()).and_then(Option::as_deref) {
                // A bad reference has been reported, and must not hide the resource's other faults.
                let is_sound = faults.is_empty();
                let resolve = |reference: Reference<'_>| {
                    if is_sound { builder.resolve(reference) } else { Ok(Value::Unknown) }
                };
                let wanted = DesiredResource::evaluate(resource, rules, desired, &resolve, &mut faults);
                if let Err(issue) =
                    allowance.spend(["Resources", &resource.logical_id], &[&wanted.inputs, &wanted.metadata])
                {
                    return Draft { issues: vec![*issue], ..Draft::default() };
                }
                match faults.iter().find(|fault| fault.is_error()) {
                    None => self.add_valid_resource(wanted, &mut builder, &mut faults),
                    Some(fault) if is_sound && self.policy.api.fails_late => {
                        self.refuse(&wanted, fault.message.clone(), String::new(), &mut builder);
                        faults.clear();
                    }
                    Some(_) => {}
                }
            }
            issues.append(&mut faults);
        }

        let mut faults = Vec::new();
        for output in &desired.bound_template.outputs {
            faults.extend(self.check_attributes(&output.value, &["Outputs", &output.name, "Value"], &types));
            // An output that cannot be evaluated is reported below.
            let value = output.value.evaluate(&|reference| builder.resolve(reference)).unwrap_or_default();
            if let Err(issue) = allowance.spend(["Outputs", &output.name], &[&value]) {
                return Draft { issues: vec![*issue], ..Draft::default() };
            }
        }
        if let Some(fault) = faults.first().filter(|_| self.policy.api.fails_late) {
            builder.draft.preflight_failure =
                Some(Failure { logical_id: None, fault: Fault::permanent(fault.late_message()) });
            faults.clear();
        } else if faults.is_empty() {
            let mut questions = Vec::new();
            let outputs = match desired.whole.as_deref().and_then(|whole| builder.foreseen.get(whole)) {
                Some(Foreseen::Previewed { attributes, .. }) => outputs_from(attributes),
                Some(_) => self.outputs.clone(),
                None => evaluate_outputs(
                    desired,
                    &|reference| builder.resolve(reference),
                    &mut questions,
                    &mut faults,
                ),
            };
            builder.draft.outputs = differences(&comparable(&self.outputs), &comparable(&outputs));
            builder.draft.foreseen = outputs;
            if !questions.is_empty() {
                let changing = builder.changing(desired.bound_template.resources.iter());
                self.ask(OUTPUTS, &questions, &changing, &mut builder.draft);
            }
        }
        let leaving = self.objects.iter().filter(|object| !builder.covered.contains(&object.id));
        let mut removals = Vec::new();
        let kept: HashMap<_, _> = (builder.foreseen.values())
            .filter_map(|foreseen| match foreseen {
                Foreseen::Unchanged(object) => Some((&object.id, &object.spec.inputs)),
                Foreseen::Changed { object, inputs, .. } => Some((&(*object)?.id, inputs)),
                Foreseen::Previewed { .. } => None,
            })
            .collect();
        for (object, mut change) in leaving.filter_map(|object| Some((object, self.removal(object)?))) {
            if change.kind == ChangeKind::Delete {
                self.mark_emptying(&mut change, object, |dependency| kept.get(&dependency.id).copied());
            }
            builder.draft.deletes.extend((change.kind == ChangeKind::Delete).then(|| object.review_key()));
            removals.push(change);
        }
        removals.sort_by(|a, b| a.logical_id.cmp(&b.logical_id));

        let creates = builder.draft.changes.iter().filter(|change| change.kind == ChangeKind::Create);
        let created =
            creates.filter_map(|change| match builder.foreseen.get(change.logical_id.as_str())? {
                Foreseen::Changed { inputs, .. } => {
                    Some((change.logical_id.as_str(), change.type_name.as_str(), inputs))
                }
                _ => None,
            });
        self.suggest_moves(&mut removals, created);
        issues.extend(self.check_moves());
        issues.extend(self.check_arrivals(&builder.draft.changes, &builder.covered));
        issues.extend(self.doubtful_renames(&builder));
        let mut draft = builder.draft;
        let moved = self
            .pass
            .moves
            .keys()
            .filter_map(|old| Some((old.clone(), self.objects.bound(old)?.type_name.clone())));
        draft.moved = moved.collect();
        self.add_undecided(&mut draft);
        draft.changes.append(&mut removals);
        draft.changes.iter_mut().for_each(|change| self.trim(change));
        self.grade_rollback(&builder.cleared, &mut draft);
        draft.issues.extend(issues.into_iter().chain(faults));
        draft
    }

    /// A scripted resource with no id that is renamed is created again, and then deleted under its old
    /// logical id.
    fn doubtful_renames(&self, builder: &PlanBuilder<'_>) -> Vec<PlanDiagnostic> {
        let is_doomed = |object: &&Object| {
            object.is_in_use()
                && !builder.covered.contains(&object.id)
                && self.pass.disposition(object) == Disposition::Delete
        };
        let doomed = self.objects.iter().filter(is_doomed).filter(|object| object.is_nameless());
        let doomed: HashMap<_, _> =
            doomed.map(|object| (object.spec.inputs.expose().to_string(), object.logical_id())).collect();
        let created = builder
            .draft
            .changes
            .iter()
            .filter(|change| !doomed.is_empty() && change.kind == ChangeKind::Create);
        let warn = |change: &Change| {
            let new = change.logical_id.as_str();
            let Foreseen::Changed { inputs, .. } = builder.foreseen.get(new)? else { return None };
            let old = doomed.get(&inputs.expose().to_string())?;
            let message = format!(
                "`{new}` is just like `{old}`, which is deleted after it is created: if they are one resource, that deletes it"
            );
            let hint = "if this is a rename, keep the old logical id".to_owned();
            Some(PlanDiagnostic {
                severity: Severity::Warning,
                ..PlanDiagnostic::error(&["Resources", new], message, Some(hint))
            })
        };
        created.filter_map(warn).collect()
    }

    /// Refuses the plan, or else, where the policy fails late, plans a step that will fail.
    fn refuse<'a>(
        &'a self,
        wanted: &DesiredResource<'_>,
        message: String,
        hint: String,
        builder: &mut PlanBuilder<'a>,
    ) {
        let logical_id = wanted.resource.logical_id.as_str();
        if !self.policy.api.fails_late {
            builder.draft.issues.push(PlanDiagnostic::error(&["Resources", logical_id], message, Some(hint)));
            return;
        }
        let object = self.objects.bound(logical_id);
        let mut change = match object.map(|of| Replacement { of, effect: wanted.effect_on(of) }) {
            None => change(wanted, ChangeKind::Create, None),
            Some(replacement) if replacement.effect.is_in_place() => {
                change(wanted, ChangeKind::Update, object)
            }
            Some(replacement) => replacing(wanted, &replacement),
        };
        change.notes.push(format!("it will fail: {message}"));
        if change.kind == ChangeKind::Create {
            builder.draft.allowed.insert(logical_id.to_owned(), ApprovedAction::Update);
        }
        builder.covered.extend(object.map(|object| &object.id));
        builder.draft.changes.push(change);
    }

    /// For a resource whose properties have no fault.
    fn add_valid_resource<'a>(
        &'a self,
        wanted: DesiredResource<'a>,
        builder: &mut PlanBuilder<'a>,
        faults: &mut Vec<PlanDiagnostic>,
    ) {
        let (resource, before) = (wanted.resource, builder.draft.changes.len());
        if !wanted.questions.is_empty() {
            let changing =
                builder.changing(resource.depends_on.iter().filter_map(|name| self.pass.resource(name)));
            self.ask(&resource.logical_id, &wanted.questions, &changing, &mut builder.draft);
        }
        if self.imports.contains_key(&resource.logical_id) {
            let is_held = companion::holds(&wanted.inputs);
            if !wanted.rules.traits().is_readable && (self.policy.migration.is_none() || is_held) {
                let message = format!("a {} cannot be imported", resource.type_name);
                return faults.push(PlanDiagnostic::error(
                    &["Resources", &resource.logical_id],
                    message,
                    None,
                ));
            }
            // An import waits for the resources that it refers to, which may be imported too.
            let is_known = |name: &String| builder.foreseen.contains_key(name.as_str());
            let probe = self.import_probe(&wanted);
            if probe.is_some() || self.objects.called(&resource.logical_id).all(|object| !object.is_in_use())
            {
                builder.draft.probes.extend(probe.filter(|_| resource.depends_on.iter().all(is_known)));
                return;
            }
        }
        self.add_resource(&wanted, builder);
        let mut change = builder.draft.changes.get_mut(before);
        if let (Some(change), Some(drift)) = (&mut change, self.drifted.get(&resource.logical_id)) {
            add_drift(change, drift);
        }
        faults.extend(self.check_policies(&wanted, change.as_deref()));
    }

    fn add_resource<'a>(&'a self, wanted: &DesiredResource<'a>, builder: &mut PlanBuilder<'a>) {
        let logical_id = wanted.resource.logical_id.as_str();
        let name = wanted.name_of(&wanted.inputs);
        if let Some(other) = name.clone().and_then(|name| builder.names.insert(name, logical_id)) {
            let message = format!("`{logical_id}` and `{other}` both need {}", wanted.describe_name());
            return self.refuse(wanted, message, "give each its own".into(), builder);
        }

        let mut decision = self.pass.decide_at_worst(wanted, &self.objects, &|edge| {
            builder.cleared.contains(edge) || self.objects.present(edge).is_none()
        });
        let preview = self.preview_of(wanted, &decision, &mut builder.draft);
        if let Decision::Reuse(reuse) = &mut decision {
            reuse.call |= preview.is_some_and(|preview| preview.has_work);
        }
        let mut action = decision.needs();
        let (replacement, obstacle) = match &decision {
            Decision::Create(replacement) => (replacement.as_ref(), None),
            Decision::Clear(clearance) => (clearance.replacement.as_ref(), Some(clearance.obstacle)),
            _ => (None, None),
        };
        let replaced = replacement.map(|replacement| replacement.of);
        let replaced = replaced.filter(|old| self.pass.disposition(old) == Disposition::Delete);
        builder.draft.deletes.extend(replaced.into_iter().chain(obstacle).map(Object::review_key));
        let (mut change, object) = match decision {
            Decision::Refuse(refusal) => {
                // The obstacle's record may be stale, in which case nothing is in the way.
                let holder = wanted.holder(&self.objects).filter(|holder| !holder.is_in_use());
                builder.draft.probes.extend(holder.and_then(|holder| self.probe(wanted, Some(holder))));
                return self.refuse(wanted, refusal.message, refusal.hint, builder);
            }
            Decision::Reuse(reuse) if !reuse.call => {
                builder.covered.insert(&reuse.object.id);
                let change = record_change(wanted, &reuse, builder.edges(wanted.resource), &self.pass);
                builder.draft.changes.extend(change);
                builder.foreseen.insert(logical_id, Foreseen::Unchanged(reuse.object));
                return;
            }
            Decision::Reuse(reuse) => {
                let mut change = update(wanted, &reuse);
                let limit = wanted.rules.update_limit(&reuse.object.spec.inputs, &reuse.inputs);
                match limit.filter(|_| !companion::holds(&reuse.inputs) && self.policy.migration.is_none()) {
                    Some(UpdateLimit::Impossible { why, hint }) => {
                        return self.refuse(
                            wanted,
                            format!("`{logical_id}` cannot be updated: {why}"),
                            hint,
                            builder,
                        );
                    }
                    Some(UpdateLimit::Warning(warning)) => {
                        let message = format!("`{logical_id}`: {warning}");
                        let issue = PlanDiagnostic::error(&["Resources", logical_id], message, None);
                        builder.draft.issues.push(PlanDiagnostic { severity: Severity::Warning, ..issue });
                        change.notes.push(warning);
                    }
                    None => {}
                }
                self.mark_update(&mut change, wanted, reuse.object);
                (change, Some(reuse.object))
            }
            Decision::Adopt(object) => {
                builder.draft.probes.extend(self.probe(wanted, Some(object)));
                let mut change = change(wanted, ChangeKind::Adopt, Some(object));
                change.notes.push("this stack left it behind earlier; a rollback lets it go again".into());
                self.mark_update(&mut change, wanted, object);
                (change, Some(object))
            }
            Decision::Create(replacement) => {
                builder.draft.probes.extend(self.probe(wanted, None));
                builder.covered.extend(replacement.as_ref().map(|replacement| &replacement.of.id));
                let change = self.creation(wanted, replacement.as_ref(), &mut action);
                (change, None)
            }
            Decision::Clear(clearance) => (self.clearance(wanted, &clearance, &mut action, builder), None),
        };
        self.mark_companion(&mut change, wanted);
        if let Some(why) = wanted.rules.irreversible(&wanted.inputs) {
            change.grade = change.grade.max(Grade::Irreversible);
            change.notes.push(why);
        }
        if let Some(preview) = preview {
            self.add_parts(&mut change, preview, wanted.rules);
            if !wanted.rules.traits().has_members
                && change.parts.iter().any(|part| part.grade == Grade::LosesData)
            {
                action = ApprovedAction::LoseData;
            }
        }
        builder.covered.extend(object.map(|object| &object.id));
        builder.draft.changes.push(change);
        builder.draft.allowed.insert(logical_id.to_owned(), action.max(ApprovedAction::Update));
        let inputs = object.map_or_else(|| wanted.inputs.clone(), |object| wanted.inputs_for(object));
        let foreseen = match preview {
            Some(preview) => Foreseen::Previewed { attributes: &preview.attributes, object },
            None => Foreseen::Changed { rules: wanted.rules, inputs, object },
        };
        builder.foreseen.insert(logical_id, foreseen);
        if let Some((type_name, attributes)) = wanted.rules.changes_attributes_of() {
            let dependencies = wanted.resource.depends_on.iter().filter_map(|name| self.pass.resource(name));
            for dependency in dependencies.filter(|dependency| dependency.type_name == type_name) {
                builder.altered.entry(&dependency.logical_id).or_default().extend(attributes);
            }
        }
    }

    fn creation(
        &self,
        wanted: &DesiredResource<'_>,
        replacement: Option<&Replacement<'_>>,
        action: &mut ApprovedAction,
    ) -> Change {
        let Some(replacement) = replacement else { return change(wanted, ChangeKind::Create, None) };
        let mut change = replacing(wanted, replacement);
        let holds_data = wanted.rules.traits().holds_data;
        change.notes.push(match self.pass.disposition(replacement.of) {
            Disposition::Delete if self.pass.retention(replacement.of) == Retention::Snapshot => {
                "the old one is deleted after the commit, once a snapshot is taken".into()
            }
            Disposition::Delete if holds_data => {
                "the old one is deleted after the commit, with its data".into()
            }
            Disposition::Delete => "the old one is deleted after the commit".into(),
            Disposition::Retain | Disposition::Release => "the old one is retained".into(),
        });
        if self.pass.disposition(replacement.of) == Disposition::Delete {
            change.parts = parts_leaving(replacement.of, ChangeKind::Delete);
            self.mark_delete(&mut change, replacement.of);
        }
        let name_may_stay = wanted.rules.identity(&wanted.inputs).is_some_and(|name| name.has_unknown());
        if name_may_stay && self.policy.consents_to(&change.logical_id) {
            change
                .notes
                .push("if its name turns out the same, the old one may have to be deleted first".into());
            *action = ApprovedAction::LoseData;
            change.grade = if holds_data { Grade::LosesData } else { change.grade };
        }
        change
    }

    fn clearance<'a>(
        &self,
        wanted: &DesiredResource<'_>,
        clearance: &Clearance<'a>,
        action: &mut ApprovedAction,
        builder: &mut PlanBuilder<'a>,
    ) -> Change {
        let Clearance { obstacle, replacement, needs, loses_data } = clearance;
        let mut replacing_allowance =
            if replacement.is_some() { ApprovedAction::Replace } else { ApprovedAction::Nothing };
        let mut change = match replacement {
            Some(replacement) if replacement.of.id == obstacle.id => replacing(wanted, replacement),
            other => self.creation(wanted, other.as_ref(), &mut replacing_allowance),
        };
        *action = replacing_allowance.max(*needs);
        builder
            .covered
            .extend(replacement.iter().map(|replacement| &replacement.of.id).chain([&obstacle.id]));
        builder.cleared.insert(&obstacle.id);
        if !obstacle.is_in_use() && obstacle.is_whole() {
            builder.draft.probes.extend(self.probe(wanted, Some(obstacle)));
        }

        if *needs == ApprovedAction::LoseData {
            let needs_consent = !self.pass.is_expendable(obstacle);
            if change.kind == ChangeKind::MayReplace
                && needs_consent
                && !self.policy.consents_to(&change.logical_id)
            {
                change.notes.push(
                    "replacing it would lose its data, so the deployment would stop and roll back".into(),
                );
                *action = ApprovedAction::Replace;
                return change;
            }
            let message = format!(
                "cannot be replaced: its successor needs {} too, and deleting the old one first would lose data that a rollback cannot restore",
                wanted.describe_name()
            );
            change.risk = self.risk_to(
                obstacle,
                DataRisk { needs_consent, ..DataRisk::new(message, wanted.renaming_hint()) },
            );
        }
        let what = match obstacle.physical_id() {
            _ if !obstacle.is_whole() => "what an earlier attempt left".to_owned(),
            Some(id) if !obstacle.is_in_use() => format!("`{id}`, which this stack left behind earlier,"),
            _ => "the old one".to_owned(),
        };
        change
            .notes
            .push(format!("{what} is deleted first{}", if *loses_data { ", with its data" } else { "" }));
        change.deletes_data = *loses_data;
        change.grade = match () {
            () if *loses_data => Grade::LosesData,
            () if obstacle.lifecycle == Lifecycle::Left && obstacle.is_whole() => Grade::Irreversible,
            () => change.grade,
        };
        change
    }
}
