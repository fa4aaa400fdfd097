//! The order that exports and outputs put an app's stacks in.
//!
//! Whatever a stack reads from another becomes a reference in its `Reads` property. So it goes after that stack,
//! is planned with the new value, and is deployed again when the value changes.

use std::collections::{BTreeMap, HashMap};

use belay_core::Question;
use belay_core::arn::Arn;
use belay_core::converge::PlanDiagnostic;
use belay_core::ids::{Lineage, Place};
use belay_core::review::answer_key;
use belay_store::Importer;
use belay_template::{Expr, Resource, dependency_order};

use super::members::{FoundMember, export_attribute, issue};
use crate::context::{EngineContext, Result};

pub(super) const READS: &str = "Reads";

/// The outermost stack that has the export now.
pub(super) fn exporter(cx: &EngineContext, name: &str, place: Option<&Place>) -> Result<Option<Lineage>> {
    let importer = Importer { place, with_unplaced: true, root: "", app: None };
    Ok(cx.store(|store, _| store.export(name, importer))?.and_then(|(_, root)| Lineage::of_stack(&root)))
}

/// `members` begins with the stacks of `resources`, in their order.
pub(super) fn link(
    cx: &EngineContext,
    members: &[FoundMember],
    resources: &mut [Resource],
) -> Result<Vec<PlanDiagnostic>> {
    let mut exporters: HashMap<&str, Vec<&FoundMember>> = HashMap::new();
    for (member, survey) in members.iter().filter_map(|member| Some((member, member.survey.as_ref()?))) {
        survey.exports.iter().for_each(|name| exporters.entry(name).or_default().push(member));
    }
    let mut issues = Vec::new();
    for (reader, resource) in members.iter().zip(resources) {
        let mut reads = BTreeMap::new();
        for question in reader.survey.iter().flat_map(|survey| &survey.questions) {
            let (writer, attribute) = match question {
                Question::Export(name) => {
                    let declaring = exporters.get(name.as_str()).into_iter().flatten().copied();
                    (writer_of(cx, name, reader, declaring, members)?, export_attribute(name))
                }
                Question::StackOutput { output, .. } => {
                    (members.iter().find(|it| is_asked(question, reader, it)), output.clone())
                }
                _ => continue,
            };
            let Some(writer) = writer.filter(|writer| !std::ptr::eq(*writer, reader)) else { continue };
            let has_it = writer.survey.as_ref().is_some_and(|survey| match question {
                Question::Export(name) => survey.has_late_exports || survey.exports.contains(name),
                _ => true,
            });
            if !has_it {
                let fate = if writer.survey.is_some() { "removes it" } else { "leaves the app" };
                let message = format!("it reads {question}, but `{}` {fate}", writer.key);
                issues.push(issue(
                    &reader.key,
                    "Source",
                    message,
                    Some("keep it there, or stop reading it here".into()),
                ));
                continue;
            }
            reads.insert(answer_key(question).to_string(), Expr::GetAtt(writer.key.clone(), attribute));
            resource.depends_on.push(writer.key.clone());
        }
        resource.depends_on.sort();
        resource.depends_on.dedup();
        resource.set_property(READS, (!reads.is_empty()).then_some(Expr::Map(reads)));
    }
    Ok(issues)
}

/// The stack that declares the export where the reader sees it, or else the one that has it now.
fn writer_of<'a>(
    cx: &EngineContext,
    name: &str,
    reader: &FoundMember,
    mut declaring: impl Iterator<Item = &'a FoundMember>,
    members: &'a [FoundMember],
) -> Result<Option<&'a FoundMember>> {
    if let Some(writer) = declaring.find(|writer| writer.place == reader.place) {
        return Ok(Some(writer));
    }
    let Some(lineage) = exporter(cx, name, reader.place.as_ref())? else { return Ok(None) };
    Ok(members
        .iter()
        .find(|member| member.record.as_ref().is_some_and(|record| record.stack.lineage == lineage)))
}

/// Whether `Fn::GetStackOutput` in `reader` means the stack `other`.
fn is_asked(question: &Question, reader: &FoundMember, other: &FoundMember) -> bool {
    let Question::StackOutput { stack, region, role_arn, .. } = question else { return false };
    let asked = reader.place.clone().map(|home| Place {
        region: region.clone().unwrap_or(home.region),
        account: role_arn
            .as_deref()
            .and_then(Arn::parse)
            .map_or(home.account, |role| role.account.to_owned()),
        ..home
    });
    *stack == other.name && asked == other.place
}

/// Puts each stack after those that it needs, unless they wait for each other.
pub(super) fn sort(resources: &mut Vec<Resource>) -> Option<PlanDiagnostic> {
    let positions: HashMap<_, _> =
        resources.iter().enumerate().map(|(at, it)| (it.logical_id.as_str(), at)).collect();
    let needs = |resource: &Resource| {
        resource.depends_on.iter().filter_map(|key| positions.get(key.as_str()).copied()).collect()
    };
    let order = dependency_order(resources.iter().map(needs).collect());
    let mut waiting: Vec<_> = std::mem::take(resources).into_iter().map(Some).collect();
    resources.extend(order.into_iter().filter_map(|at| waiting[at].take()));
    let stuck: Vec<_> = waiting.into_iter().flatten().map(|resource| resource.logical_id).collect();
    let message = format!("the stacks `{}` wait for each other's exports or outputs", stuck.join("`, `"));
    let hint = "move what they share into a stack of its own".to_owned();
    stuck.first().map(|key| PlanDiagnostic::error(&["Resources", key], message, Some(hint)))
}
