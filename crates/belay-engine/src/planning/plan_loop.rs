//! Looks at the world for a planner, until it has nothing more to ask.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_core::Value;
use belay_core::converge::PlanDiagnostic;
use belay_core::ids::ObjectId;
use belay_core::model::DesiredState;
use belay_core::plan::{Draft, Planner, Probe, Query};
use belay_core::provider::{Fault, Found, Preview};
use futures_util::future::join_all;

use tokio::sync::Semaphore;

use crate::context::{EngineContext, Error, ReadOnlyContext, Result, RunControl, in_parallel};
use crate::source::lookups;

const OPTIONAL_LOOK: Duration = Duration::from_secs(5);

type NameCheck = (Probe, std::result::Result<Option<Found>, Fault>);

/// Adds to the desired state what its resources take from outside their properties, unless it has that already.
pub async fn capture(cx: &EngineContext, desired: &mut Arc<DesiredState>) -> Vec<PlanDiagnostic> {
    let (mut captured, mut issues) = (Vec::new(), Vec::new());
    for resource in desired
        .bound_template
        .resources
        .iter()
        .filter(|resource| !desired.captured.contains_key(&resource.logical_id))
    {
        let Some(provider) =
            cx.catalog.provider(&resource.type_name).filter(|rules| rules.traits().has_parts)
        else {
            continue;
        };
        // Properties that cannot be used are the planner's to report.
        let Some(inputs) = belay_core::plan::early_inputs(resource, &*provider, desired) else {
            continue;
        };
        match provider.capture(&inputs).await {
            Ok(Value::Null) => {}
            Ok(value) => captured.push((resource.logical_id.clone(), value)),
            Err(fault) => issues.push(PlanDiagnostic::error(
                &["Resources", &resource.logical_id],
                fault.message,
                fault.detail,
            )),
        }
    }
    if !captured.is_empty() {
        Arc::make_mut(desired).captured.extend(captured);
    }
    issues
}

/// Drafts, looks at what the draft asks about, and drafts again until it has nothing more to ask.
pub async fn draft(
    cx: &EngineContext,
    planner: &mut Planner<'_>,
    fails_late: bool,
    has_free_names: bool,
    control: &RunControl,
) -> Result<Draft> {
    loop {
        let mut draft = planner.draft();
        if !draft.questions.is_empty() {
            let (owners, questions): (Vec<_>, Vec<_>) = draft.questions.into_iter().unzip();
            let answers: Vec<_> =
                questions.into_iter().map(|questions| lookups::resolve(cx, questions)).collect();
            for (owner, answers) in owners.into_iter().zip(in_parallel(answers, control.parallel).await) {
                planner.learn_answers(owner, answers);
            }
            continue;
        }
        draft.probes.retain(|probe| !(has_free_names && probe.is_for_a_name()));
        let checks = look(cx, std::mem::take(&mut draft.probes), fails_late, control).await;
        let mut is_stale = false;
        for (probe, found) in checks {
            let found = found.map_err(|mut fault| {
                probe.secrets().mask_fault(&mut fault);
                Error::from(Fault {
                    message: format!("cannot look for `{}`: {fault}", probe.logical_id()),
                    ..fault
                })
            })?;
            let is_ours = |id: &str| planner.knows(&ObjectId::new(id));
            let claim = found.as_ref().and_then(|found| probe.claim_of(found));
            let claimant = claim
                .map(|claim| cx.store(|store, _| store.claimant(&claim, !probe.is_import(), &is_ours)))
                .transpose()?;
            is_stale |= planner.learn(probe, found, claimant.flatten().as_deref());
        }
        if is_stale {
            continue;
        }
        // An error may come only from an output that is unknown until its preview is in.
        if draft.queries.is_empty() {
            return Ok(draft);
        }
        let previews: Vec<_> = draft.queries.iter().map(|query| preview(cx, planner, query)).collect();
        // A module's preview is a run of Terraform, while a stack's mostly waits for the cloud.
        let is_stack = |query: &Query| belay_core::model::is_stack_type(&query.type_name);
        let most = if draft.queries.iter().all(is_stack) { 32 } else { 4 };
        let previews = in_parallel(previews, control.parallel.min(most)).await;
        draft
            .queries
            .into_iter()
            .zip(previews)
            .for_each(|(query, preview)| planner.learn_preview(query, preview));
    }
}

/// Each type screens its names together, and what is left is inspected one by one.
async fn look(
    cx: &EngineContext,
    probes: Vec<Probe>,
    fails_late: bool,
    control: &RunControl,
) -> Vec<NameCheck> {
    let mut by_type: BTreeMap<_, Vec<_>> = BTreeMap::new();
    probes.into_iter().for_each(|probe| {
        by_type.entry((probe.type_name().to_owned(), probe.is_for_a_name())).or_default().push(probe)
    });
    let slots = &Semaphore::new(control.parallel.max(1));
    let of_type = |((type_name, is_for_names), probes): ((String, bool), Vec<Probe>)| async move {
        // The create looks again, and an outage of a service is no fault of the API's caller.
        let is_optional = fails_late && is_for_names;
        let free = match cx.catalog.provider(&type_name).filter(|_| is_for_names && probes.len() > 1) {
            Some(provider) => {
                let (subjects, reading) =
                    (Vec::from_iter(probes.iter().map(|probe| &probe.subject)), ReadOnlyContext::new(cx));
                let limit = if is_optional { OPTIONAL_LOOK } else { Duration::MAX };
                tokio::time::timeout(limit, provider.screen(&subjects, &reading)).await.unwrap_or_default()
            }
            None => Vec::new(),
        };
        let checks = probes.into_iter().zip(free.into_iter().chain(std::iter::repeat(false))).map(
            |(probe, is_free)| async move {
                if is_free {
                    return (probe, Ok(None));
                }
                let _slot = slots.acquire().await;
                if !is_optional {
                    let found = inspect(cx, &probe).await;
                    return (probe, found);
                }
                let found = tokio::time::timeout(OPTIONAL_LOOK, inspect(cx, &probe)).await;
                (probe, Ok(found.ok().and_then(|found| found.ok()).flatten()))
            },
        );
        in_parallel(checks.collect(), control.parallel).await
    };
    join_all(by_type.into_iter().map(of_type).collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

async fn inspect(cx: &EngineContext, probe: &Probe) -> std::result::Result<Option<Found>, Fault> {
    match cx.catalog.provider_for(probe.type_name(), &probe.subject.inputs) {
        Some(provider) => provider.inspect(&probe.subject, &ReadOnlyContext::new(cx)).await,
        None => Ok(None),
    }
}

async fn preview(
    cx: &EngineContext,
    planner: &Planner<'_>,
    query: &Query,
) -> std::result::Result<Preview, Fault> {
    match cx.catalog.provider(&query.type_name) {
        Some(provider) => provider.preview(planner.proposal(query), &ReadOnlyContext::new(cx)).await,
        None => Ok(Preview { attributes: Value::Unknown, ..Preview::default() }),
    }
}
