//! The commands that plan a change and run it.

use std::io::Write;
use std::path::Path;

use belay_core::machine::OperationResult;
use belay_core::model::OperationPolicy;
use belay_engine::source::{DeploymentOrder, StackSource};
use belay_engine::stacks::DeploymentsReport;
use belay_engine::{Error, Result};
use serde_json::{Value as Json, json};

use crate::args::{PlanArgs, PlanFormat, RunArgs};
use crate::exit::Exit;
use crate::result::{CommandResult, after, conclude, print_result};
use crate::reviewer::TerminalReviewer;
use crate::session::Session;
use crate::{render, terminal};

/// The JSON of one stack, with that of the stacks that came before it.
fn with_dependencies(mut json: Json, dependencies: Vec<Json>) -> Json {
    if !dependencies.is_empty() {
        json["dependencies"] = dependencies.into();
    }
    json
}

pub async fn plan(
    session: &Session,
    order: DeploymentOrder,
    policy: OperationPolicy,
    PlanArgs { out, check, format }: &PlanArgs,
) -> Result<Exit> {
    let stacks = session.engine.stacks();
    let plans = stacks.plan_all(order, &policy, &TerminalReviewer::new(session), &session.control).await?;
    let Some((plan, earlier)) = plans.split_last() else { return Ok(Exit::Done) };
    if let Some(path) = out {
        let failed = |error| {
            Error::refused(format!("cannot write {}: {error}", path.display()), "choose another `--out`")
        };
        save(path, &stacks.write_plan(plan)?).map_err(failed)?;
    }
    let all = || plans.iter();
    if session.json {
        let dependencies = earlier.iter().map(render::plan_json).collect();
        terminal::out_raw(with_dependencies(render::plan_json(plan), dependencies))?;
    } else {
        let draw = match format {
            PlanFormat::Text => render::plan,
            PlanFormat::Markdown => render::plan_markdown,
        };
        terminal::out(&all().map(draw).collect::<Vec<_>>().join("\n"))?;
    }
    if all().any(|plan| plan.check_consent().is_err()) {
        terminal::warn("running this plan needs `--allow-data-loss`");
    }
    Ok(if *check && all().any(|plan| !plan.is_idle) { Exit::Differences } else { Exit::Done })
}

fn save(path: &Path, text: &str) -> std::io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    std::fs::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?
        .write_all(text.as_bytes())
}

pub async fn apply(session: &Session, bytes: &[u8], run: &RunArgs) -> Result<Exit> {
    let stacks = session.engine.stacks();
    let mut plan = stacks.read_plan(bytes)?;
    run.amend(plan.policy_mut());
    Ok(CommandResult::of_deployment(session, &stacks.deploy(plan, &session.control).await?).print(session))
}

pub async fn deploy(session: &Session, order: DeploymentOrder, policy: OperationPolicy) -> Result<Exit> {
    let reviewer = TerminalReviewer::new(session);
    let report = session.engine.stacks().deploy_all(order, &policy, &reviewer, &session.control).await;
    conclude_all(session, reviewer, report)
}

pub async fn deploy_each(session: &Session, app: StackSource, policy: OperationPolicy) -> Result<Exit> {
    let reviewer = TerminalReviewer::new(session);
    let report = session.engine.stacks().deploy_each(app, &policy, &reviewer, &session.control).await;
    conclude_all(session, reviewer, report)
}

fn conclude_all(
    session: &Session,
    reviewer: TerminalReviewer<'_>,
    report: DeploymentsReport,
) -> Result<Exit> {
    let DeploymentsReport { recovered, changed_first, result } = report;
    let print = |result: OperationResult| {
        let mut results = reviewer.into_results();
        if let Some(last) = results.pop() {
            // The result of an app has all its stacks already.
            results.retain(|_| last.json.get("app").is_none());
            let json =
                with_dependencies(last.json, results.into_iter().map(|earlier| earlier.json).collect());
            print_result(session, &json, &last.text);
        }
        // Only `--hold` leaves a deployment held.
        if result == OperationResult::Held { Exit::Done } else { Exit::from(result) }
    };
    let exit = after(&recovered, result.map(print));
    if changed_first.is_empty() || matches!(exit, Ok(Exit::Done)) {
        return exit;
    }
    // The other codes would say that everything is as it was.
    exit.err().iter().for_each(render::error);
    for name in changed_first {
        terminal::warn(&format!("`{name}` was deployed first, and keeps its changes"));
    }
    Ok(Exit::NeedsAttention)
}

pub async fn return_to(session: &Session, name: &str, serial: u64, policy: OperationPolicy) -> Result<Exit> {
    let source = session.engine.stacks().earlier_revision(name, serial).await?;
    deploy(session, DeploymentOrder::single(name, source), policy).await
}

pub async fn destroy(session: &Session, name: &str, policy: OperationPolicy) -> Result<Exit> {
    let stacks = session.engine.stacks();
    let earlier =
        stacks.finish_interrupted(name, &policy, &TerminalReviewer::new(session), &session.control).await?;
    let Some(destruction) = stacks.plan_destroy(name, policy).await? else {
        if let Some(report) = earlier.last() {
            return Ok(conclude(session, report));
        }
        terminal::say(&format!(
            "There is no {}, so there is nothing to destroy.\n",
            terminal::tame(&render::subject(name))
        ));
        print_result(
            session,
            &json!({"stack": name, "outcome": OperationResult::Succeeded, "changed": false}),
            "",
        );
        stacks.deliver_notices(name, &session.control).await;
        return Ok(Exit::Done);
    };
    terminal::say(&render::destruction(&destruction));
    let destroyed = async {
        session.confirm("Destroy all this?").await?;
        Ok(conclude(session, &stacks.destroy(destruction, &session.control).await?))
    };
    after(&earlier, destroyed.await)
}
