//! Ties each recorded call of a provider to its address, which the call itself does not name.
//!
//! Terraform announces an address before it calls, so a call is for one of the few addresses that are under way.
//! Among those it is known by the id that Terraform reports at the end, and else by its planned values.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::attributes::{Attributes, distance};
use super::journal::{ApplyRecord, AskedChange, ChangeAnswer};
use super::log::ProgressKind;
use super::plan::{PlannedStep, TfAction};

pub struct TiedCall<'a> {
    /// [`TfAction::Create`], [`TfAction::Update`] or [`TfAction::Delete`].
    pub verb: TfAction,
    pub asked: &'a AskedChange,
    pub answer: Option<&'a ChangeAnswer>,
    pub step: Option<&'a PlannedStep>,
    /// A step under another configuration of the provider fits as well.
    pub is_ambiguous: bool,
    /// How Terraform ended its work on the instance, provisioners included, if it is known to have.
    pub ending: Option<ProgressKind>,
}

/// In the order in which they were made.
pub fn tie<'a>(steps: &'a [PlannedStep], journal: &'a [ApplyRecord]) -> Vec<TiedCall<'a>> {
    let mut free: BTreeMap<(String, TfAction), Vec<&PlannedStep>> = BTreeMap::new();
    for step in steps.iter().filter(|step| step.is_relayed()) {
        let verbs = if step.verb == TfAction::Replace {
            vec![TfAction::Create, TfAction::Delete]
        } else {
            vec![step.verb]
        };
        verbs.into_iter().for_each(|verb| free.entry((step.slot.address(), verb)).or_default().push(step));
    }
    let (mut answers, mut endings) = (BTreeMap::new(), BTreeMap::new());
    for record in journal {
        match record {
            ApplyRecord::Answered { call, answer } => drop(answers.insert(*call, answer)),
            ApplyRecord::Progress(line) if line.stage != ProgressKind::Started => {
                endings.insert((line.part.address.clone(), verb_named(&line.action)), line);
            }
            _ => {}
        }
    }

    let (mut under_way, mut calls) = (BTreeSet::new(), Vec::new());
    for record in journal {
        let asked = match record {
            ApplyRecord::Asked(asked) => asked,
            ApplyRecord::Progress(line) => {
                let work = (line.part.address.clone(), verb_named(&line.action));
                if line.stage == ProgressKind::Started {
                    under_way.insert(work)
                } else {
                    under_way.remove(&work)
                };
                continue;
            }
            _ => continue,
        };
        let (verb, seen) = match (&asked.prior, &asked.planned) {
            (None, planned) => (TfAction::Create, planned.as_ref()),
            (prior, Some(_)) => (TfAction::Update, prior.as_ref()),
            (prior, None) => (TfAction::Delete, prior.as_ref()),
        };
        let (seen, answer) =
            (seen.map_or(Json::Null, Attributes::to_json), answers.get(&asked.call).copied());
        let made = answer
            .filter(|answer| !answer.has_failed)
            .map(|answer| answer.state.as_ref().and_then(|it| it.text("id")));
        // Lower is better.
        let rank =
            |work: &(String, TfAction), step: &PlannedStep| {
                let completed = endings.get(work).filter(|line| line.stage == ProgressKind::Complete);
                let reported = completed.map(|line| line.part.physical_id.expose_text());
                let by_id =
                    match (reported, made) {
                        (Some(Some(reported)), Some(Some(id))) if verb == TfAction::Create => {
                            if reported == id { 0 } else { 2 }
                        }
                        (Some(_), None) => 2,
                        _ => 1,
                    };
                (by_id, distance(if verb == TfAction::Create { &step.after } else { &step.before }, &seen))
            };
        let ranked = |works: &mut dyn Iterator<Item = &(String, TfAction)>| {
            let steps = works
                .filter(|work| work.1 == verb)
                .flat_map(|work| free.get(work).into_iter().flatten().map(move |step| (work, *step)));
            let steps = steps.filter(|(_, step)| step.slot.type_name == asked.type_name);
            steps.map(|(work, step)| (rank(work, step), work.clone(), step)).collect::<Vec<_>>()
        };
        let mut candidates = ranked(&mut under_way.iter());
        if candidates.is_empty() {
            // A wrapper around Terraform may hold its output back.
            candidates = ranked(&mut free.keys());
        }
        let mut call = TiedCall { verb, asked, answer, step: None, is_ambiguous: false, ending: None };
        if let Some((best, work, step)) = candidates.iter().min_by_key(|(rank, ..)| *rank) {
            call.step = Some(step);
            call.is_ambiguous = candidates
                .iter()
                .any(|(rank, _, it)| rank == best && it.provider_config != step.provider_config);
            call.ending = endings.get(work).map(|line| line.stage);
            free.entry(work.clone()).or_default().retain(|other| !std::ptr::eq(*other, *step));
        }
        calls.push(call);
    }
    calls
}

fn verb_named(action: &str) -> TfAction {
    match action {
        "create" => TfAction::Create,
        "update" => TfAction::Update,
        "delete" => TfAction::Delete,
        _ => TfAction::Keep,
    }
}
