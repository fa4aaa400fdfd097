//! The commands that plan a change and run it.

use std::io::Write;
use std::path::Path;

use belay_core::machine::{OperationResult, Report};
use belay_core::model::OperationPolicy;
use belay_engine::{Error, LocatedSource, Plan, Result, Source};
use serde_json::{Value as Json, json};

use super::common::{Ending, after, conclude, finish_first, print_result};
use crate::args::{PlanFormat, RunArgs};
use crate::exit::Exit;
use crate::lineup::{Lineup, Target};
use crate::session::Session;
use crate::{cdk, render, terminal};

async fn prepare(session: &Session, name: &str, source: Source) -> Result<LocatedSource> {
    session.unless_stopped(session.engine.prepare(name, source, &session.control)).await
}

async fn make_plan(session: &Session, prepared: LocatedSource, policy: OperationPolicy) -> Result<Plan> {
    let planned = session.unless_stopped(session.engine.plan(prepared, policy, &session.control)).await;
    let (plan, warnings) = planned.map_err(cdk::advise_bootstrap)?;
    render::findings(&warnings);
    Ok(plan)
}

/// Finds what it can before the first stack is touched, since each is a transaction of its own.
async fn check_all(session: &Session, Lineup { dependencies, named }: &Lineup) -> Result<()> {
    for Target { name, source, account, region, .. } in dependencies.iter().chain([named]) {
        let session = session.in_region(region.as_deref());
        if !dependencies.is_empty() {
            let findings = source.check(session.engine.catalog()).findings;
            if findings.has_errors() {
                return Err(Error::Template(Box::new(findings)));
            }
        }
        if let Some(account) = account {
            session.unless_stopped(session.engine.require_account(name, account)).await?;
        }
    }
    Ok(())
}

/// The JSON of one stack, with that of the stacks that came before it.
fn with_dependencies(mut json: Json, dependencies: Vec<Json>) -> Json {
    if !dependencies.is_empty() {
        json["dependencies"] = dependencies.into();
    }
    json
}

pub async fn plan(
    session: &Session,
    lineup: Lineup,
    policy: OperationPolicy,
    out: Option<&Path>,
    check: bool,
    format: PlanFormat,
) -> Result<Exit> {
    check_all(session, &lineup).await?;
    let mut earlier = Vec::new();
    for target in lineup.dependencies {
        let plan = plan_after(&earlier, session, target, &policy).await?;
        if out.is_some() && !plan.is_idle {
            return Err(Error::refused(
                format!("a saved plan is for one stack, and `{}` has to be deployed first", plan.stack),
                "deploy that stack, or leave it as it is with `--exclusively`",
            ));
        }
        earlier.push(plan);
    }
    let plan = plan_after(&earlier, session, lineup.named, &policy).await?;
    if let Some(path) = out {
        let failed = |error| {
            Error::refused(format!("cannot write {}: {error}", path.display()), "choose another `--out`")
        };
        save(path, &session.engine.write_plan(&plan)?).map_err(failed)?;
    }
    let all = || earlier.iter().chain([&plan]);
    if session.json {
        let dependencies = earlier.iter().map(render::plan_json).collect();
        terminal::out_raw(with_dependencies(render::plan_json(&plan), dependencies))?;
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
    Ok(if check && all().any(|plan| !plan.is_idle) { Exit::Differences } else { Exit::Done })
}

/// The `earlier` plans have not run, so the exports that they would make may be missing.
async fn plan_after(
    earlier: &[Plan],
    session: &Session,
    target: Target,
    policy: &OperationPolicy,
) -> Result<Plan> {
    let session = session.in_region(target.region.as_deref());
    let is_preview = earlier.iter().any(|plan| !plan.is_idle);
    let source = if is_preview { target.source.previewing() } else { target.source };
    make_plan(&session, prepare(&session, &target.name, source).await?, policy.clone()).await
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
    let mut plan = session.engine.read_plan(bytes)?;
    run.amend(plan.policy_mut());
    Ok(run_plan(session, plan).await?.print(session))
}

/// Deploys one stack after another, and stops at the first that does not succeed.
pub async fn deploy(session: &Session, lineup: Lineup, policy: OperationPolicy) -> Result<Exit> {
    check_all(session, &lineup).await?;
    let (mut recovered, mut done) = (Vec::new(), Vec::new());
    let deployed = async {
        for target in lineup.dependencies {
            let ending = deploy_one(session, target, &policy, &mut recovered).await?;
            if ending.exit != Exit::Done {
                terminal::warn(&format!(
                    "`{}` was not deployed, since it needs that stack",
                    lineup.named.name
                ));
                return Ok(ending);
            }
            done.push(ending.json);
        }
        deploy_one(session, lineup.named, &policy, &mut recovered).await
    };
    let deployed: Result<Ending> = deployed.await;
    let changed = done.iter().filter(|json| json["changed"] == true).map(|json| json["stack"].clone());
    let changed: Vec<Json> = changed.collect();
    let print =
        |ending: Ending| Ending { json: with_dependencies(ending.json, done), ..ending }.print(session);
    let exit = after(&recovered, deployed.map(print));
    if changed.is_empty() || matches!(exit, Ok(Exit::Done)) {
        return exit;
    }
    // The other codes would say that everything is as it was.
    exit.err().iter().for_each(render::error);
    for name in changed.iter().filter_map(Json::as_str) {
        terminal::warn(&format!("`{name}` was deployed first, and keeps its changes"));
    }
    Ok(Exit::NeedsAttention)
}

/// What had to be finished first is added to `recovered`.
async fn deploy_one(
    session: &Session,
    Target { name, source, region, is_protected, .. }: Target,
    policy: &OperationPolicy,
    recovered: &mut Vec<Report>,
) -> Result<Ending> {
    let session = &session.in_region(region.as_deref());
    let prepared = prepare(session, &name, source).await?;
    let earlier = finish_first(session, &session.engine.blocking_operations(&prepared), policy).await?;
    // What a failed creation made must be really gone before the stack is made again.
    if let Some(stuck) = earlier.iter().find(|report| report.stack.blocks_deployment()) {
        return Ok(Ending::of(session, stuck));
    }
    recovered.extend(earlier);
    let plan = make_plan(session, prepared, policy.clone()).await?;
    if !plan.is_idle {
        terminal::say(&render::plan(&plan));
        plan.check_consent()?;
        session.confirm("Deploy this?").await?;
    }
    let mut ending = run_plan(session, plan).await?;
    if let Some(is_on) = is_protected.filter(|_| ending.exit == Exit::Done)
        && let Err(error) = session.engine.set_termination_protection(&name, is_on).await
    {
        terminal::warn(&format!("`{name}` is deployed, but its termination protection is not set: {error}"));
        ending.exit = Exit::NeedsAttention;
    }
    Ok(ending)
}

pub async fn return_to(session: &Session, name: &str, serial: u64, policy: OperationPolicy) -> Result<Exit> {
    let source = session.engine.earlier_revision(name, serial).await?;
    deploy(session, Lineup::single(name, source), policy).await
}

async fn run_plan(session: &Session, plan: Plan) -> Result<Ending> {
    let name = plan.stack.clone();
    match session.engine.apply(plan, &session.control).await? {
        Some(report) => Ok(Ending::of(session, &report)),
        None => {
            terminal::say(&format!("No changes: `{name}` is up to date.\n"));
            let stack = session.engine.find(&name).await?.stack;
            Ok(Ending { exit: Exit::Done, json: render::idle_json(&stack), text: render::outputs(&stack) })
        }
    }
}

pub async fn destroy(session: &Session, name: &str, policy: OperationPolicy) -> Result<Exit> {
    let earlier = finish_first(session, &session.engine.interrupted(name).await?, &policy).await?;
    let Some(destruction) = session.engine.plan_destroy(name, policy).await? else {
        if let Some(report) = earlier.last() {
            return Ok(conclude(session, report));
        }
        terminal::say(&format!(
            "There is no stack `{}`, so there is nothing to destroy.\n",
            terminal::tame(name)
        ));
        print_result(
            session,
            &json!({"stack": name, "outcome": OperationResult::Succeeded, "changed": false}),
            "",
        );
        session.engine.deliver_notices(Some(name), &session.control).await;
        return Ok(Exit::Done);
    };
    terminal::say(&render::destruction(&destruction));
    let destroyed = async {
        session.confirm("Destroy all this?").await?;
        Ok(conclude(session, &session.engine.destroy(destruction, &session.control).await?))
    };
    after(&earlier, destroyed.await)
}
