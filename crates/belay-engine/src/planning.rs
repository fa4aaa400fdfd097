//! From a source to a plan: binding, looking at the world, and asking the planner.

use std::sync::Arc;

use belay_core::Value;
use belay_core::change::Summary;
use belay_core::converge::{Objection, Refusal};
use belay_core::ids::{Lineage, ObjectId, Place};
use belay_core::model::{Goal, Operation, Pending, Policy, Stack, Task};
use belay_core::plan::{Draft, Ground, Planner, Probe, Query};
use belay_core::provider::{Fault, Found, Preview};
use belay_store::{Basis, Snapshot};
use belay_template::{Diagnostic, Pseudo};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::control::{Control, Progress};
use crate::driver::Lookout;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::locate::{Located, check_name};
use crate::source::{Bound, Findings, Source};

/// A source that binds, and the stack that it is meant for.
pub struct Prepared {
    name: String,
    source: Source,
    bound: Bound,
    pub(crate) located: Located,
}

/// A deployment that can be applied once, to the state that it was made from. It is self-contained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub stack: String,
    /// Whether the stack has no revision yet.
    pub creates: bool,
    /// Whether applying it would do nothing at all.
    pub is_idle: bool,
    pub summary: Summary,
    losses: Vec<Refusal>,
    pub(crate) basis: Option<Basis>,
    pub(crate) lineage: Lineage,
    pub(crate) operation: Operation,
}

impl Plan {
    pub fn place(&self) -> Option<&Place> {
        self.operation.site.place.as_ref()
    }

    /// Refuses a plan with a step graded `loses-data`, unless its policy permits that.
    pub fn check_consent(&self) -> Result<()> {
        let Some(first) = self.losses.first().filter(|_| !self.operation.policy.allow_data_loss) else {
            return Ok(());
        };
        let messages: Vec<_> = self.losses.iter().map(|loss| loss.message.as_str()).collect();
        Err(Error::refused(messages.join("\n"), &first.hint))
    }

    /// What to do on a failure, and whom to tell, may be chosen after the review.
    pub fn policy_mut(&mut self) -> &mut Policy {
        &mut self.operation.policy
    }
}

impl Engine {
    /// Binds the source and finds its stack, changing nothing.
    pub async fn prepare(&self, name: &str, source: Source, control: &Control) -> Result<Prepared> {
        check_name(name)?;
        let bound = source.bind(Pseudo { stack_name: Some(name.to_owned()), ..Pseudo::default() }, false);
        let offline = || {
            let objections = belay_core::plan::check(bound.goal.clone(), &*self.catalog);
            source.findings(bound.diagnostics.clone(), objections)
        };
        if bound.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::Template(Box::new(offline())));
        }
        let is_aws =
            |type_name| self.catalog.provider(type_name).is_some_and(|rules| rules.facts().scope.is_aws());
        let uses_aws = bound.uses_account
            || bound.goal.blueprint.resources.iter().any(|resource| is_aws(&resource.type_name));
        let located = self.locate(name, uses_aws).await.map_err(|error| {
            // Faults in the template come first: they are faults whatever the credentials.
            Some(offline())
                .filter(Findings::has_errors)
                .map_or(error, |findings| Error::Template(Box::new(findings)))
        })?;
        match located.elsewhere() {
            Some(message) if uses_aws => {
                control.tell(Progress::Warning(&format!("{message}; this is a separate stack")))
            }
            _ => located.refuse_if_elsewhere()?,
        }
        Ok(Prepared { name: name.to_owned(), source, bound, located })
    }

    /// Makes a plan, changing nothing. The findings are its warnings.
    pub async fn plan(
        &self,
        prepared: Prepared,
        policy: Policy,
        control: &Control,
    ) -> Result<(Plan, Findings)> {
        let Prepared { name, source, mut bound, located: Located { place, .. } } = prepared;
        let Snapshot { basis, stack, revision, objects } =
            self.store(|store, host| store.snapshot(&name, place.as_ref(), host))?;
        stack.iter().try_for_each(check_deployable)?;
        let lineage = stack.as_ref().map_or_else(|| self.fresh_lineage(), |stack| stack.lineage.clone());
        if bound.uses_account || bound.uses_region || bound.uses_stack_id {
            bound =
                source.bind(self.pseudo(&name, &lineage, place.as_ref(), bound.uses_region).await?, false);
        }
        let Bound { mut goal, diagnostics, .. } = bound;
        let mut objections = self.capture(&mut goal).await;
        if !objections.is_empty() || diagnostics.iter().any(Diagnostic::is_error) {
            objections.extend(belay_core::plan::check(goal, &*self.catalog));
            return Err(Error::Template(Box::new(source.findings(diagnostics, objections))));
        }

        let (id, site, creates) = (self.fresh_id(), self.site(place), revision.is_none());
        let is_settled = stack.as_ref().is_some_and(|stack| stack.pending.is_none());
        let outputs = stack.map(|stack| stack.outputs).unwrap_or_default();
        let ground = Ground { name: name.clone(), revision, outputs, objects, site: site.clone() };
        let mut planner = Planner::new(&id, ground, goal, &policy, &*self.catalog, self.host.now());
        let mut draft = self.draft(&mut planner, control).await?;
        let findings = source.findings(diagnostics, std::mem::take(&mut draft.objections));
        if findings.has_errors() {
            return Err(Error::Template(Box::new(findings)));
        }
        let task = Task::Deploy(planner.approve(&mut draft));
        let summary = Summary { changes: draft.changes, outputs: draft.outputs };
        let is_idle = is_settled && summary.is_empty();
        let operation = Operation { id, task, policy, site };
        Ok((
            Plan { stack: name, creates, is_idle, summary, losses: draft.losses, basis, lineage, operation },
            findings,
        ))
    }

    async fn pseudo(
        &self,
        name: &str,
        lineage: &Lineage,
        place: Option<&Place>,
        uses_region: bool,
    ) -> Result<Pseudo> {
        let (partition, region) = match place {
            Some(place) => (place.partition.clone(), place.region.clone()),
            None if uses_region => self.cloud.accounts.region().await?,
            None => ("aws".to_owned(), String::new()),
        };
        let account = place.map(|place| place.account.clone()).unwrap_or_default();
        Ok(Pseudo {
            stack_name: Some(name.to_owned()),
            stack_id: Some(format!(
                "arn:{partition}:cloudformation:{region}:{account}:stack/{name}/{lineage}"
            )),
            account: Some(account),
            region: Some(region),
            partition: Some(partition),
            notification_arns: Vec::new(),
        })
    }

    /// Adds to the goal what its resources take from outside their properties, unless it has that already.
    async fn capture(&self, goal: &mut Arc<Goal>) -> Vec<Objection> {
        let (mut captured, mut objections) = (Vec::new(), Vec::new());
        for resource in goal
            .blueprint
            .resources
            .iter()
            .filter(|resource| !goal.captured.contains_key(&resource.logical_id))
        {
            let Some(provider) =
                self.catalog.provider(&resource.type_name).filter(|rules| rules.facts().has_parts)
            else {
                continue;
            };
            // Properties that cannot be used are the planner's to report.
            let Some(inputs) = belay_core::plan::early_inputs(resource, &*provider, goal) else { continue };
            match provider.capture(&inputs).await {
                Ok(value) => captured.push((resource.logical_id.clone(), value)),
                Err(fault) => objections.push(Objection::error(
                    &["Resources", &resource.logical_id],
                    fault.message,
                    fault.detail,
                )),
            }
        }
        if !captured.is_empty() {
            Arc::make_mut(goal).captured.extend(captured);
        }
        objections
    }

    /// Drafts, looks at what the draft asks about, and drafts again until it has nothing more to ask.
    async fn draft(&self, planner: &mut Planner<'_>, control: &Control) -> Result<Draft> {
        loop {
            let mut draft = planner.draft();
            let probes = stream::iter(std::mem::take(&mut draft.probes)).map(|probe| self.inspect(probe));
            let sightings: Vec<_> = probes.buffered(control.parallel.max(1)).collect().await;
            let mut is_stale = false;
            for (probe, found) in sightings {
                let found = found.map_err(|mut fault| {
                    probe.secrets().mask_fault(&mut fault);
                    Error::from(Fault {
                        message: format!("cannot look for `{}`: {fault}", probe.logical_id()),
                        ..fault
                    })
                })?;
                let is_ours = |id: &str| planner.knows(&ObjectId::new(id));
                let claim = found.as_ref().and_then(|found| probe.claim_of(found));
                let claimant =
                    claim.map(|claim| self.store(|store, _| store.claimant(&claim, &is_ours))).transpose()?;
                is_stale |= planner.learn(probe, found, claimant.flatten().as_deref());
            }
            if is_stale {
                continue;
            }
            // Previews are slow, and of no use to a plan that is refused anyway.
            if draft.queries.is_empty() || draft.objections.iter().any(Objection::is_error) {
                return Ok(draft);
            }
            let previews = stream::iter(&draft.queries).map(|query| self.preview(planner, query));
            let previews: Vec<_> = previews.buffered(control.parallel.clamp(1, 4)).collect().await;
            draft
                .queries
                .into_iter()
                .zip(previews)
                .for_each(|(query, preview)| planner.learn_preview(query, preview));
        }
    }

    async fn inspect(&self, probe: Probe) -> (Probe, std::result::Result<Option<Found>, Fault>) {
        let found = match self.catalog.provider(probe.type_name()) {
            Some(provider) => provider.inspect(&probe.subject, &Lookout::new(self.jitter())).await,
            None => Ok(None),
        };
        (probe, found)
    }

    async fn preview(&self, planner: &Planner<'_>, query: &Query) -> std::result::Result<Preview, Fault> {
        match self.catalog.provider(&query.type_name) {
            Some(provider) => provider.preview(planner.proposal(query), &Lookout::new(self.jitter())).await,
            None => Ok(Preview { attributes: Value::Unknown, ..Preview::default() }),
        }
    }
}

fn check_deployable(stack: &Stack) -> Result<()> {
    let name = &stack.name;
    let problem = match stack.pending {
        _ if !stack.blocks_deployment() => return Ok(()),
        Some(Pending::Destroy) => "is partly destroyed",
        _ => "failed to be created, and what that made is not all gone",
    };
    let hint =
        format!("run `belay recover {name}` to delete the rest; `--skip LOGICAL_ID` gives up on a resource");
    Err(Error::refused(format!("the stack `{name}` {problem}"), hint))
}
