//! The commands that plan a change and run it.

use std::io::Write;
use std::path::Path;

use belay_core::machine::Verdict;
use belay_core::model::Policy;
use belay_engine::{Error, Plan, Prepared, Result, Source};
use serde_json::json;

use super::common::{after, conclude, finish_first, print_result};
use crate::args::RunArgs;
use crate::exit::Exit;
use crate::session::Session;
use crate::{render, terminal};

async fn prepare(session: &Session, name: &str, source: Source) -> Result<Prepared> {
    session.unless_stopped(session.engine.prepare(name, source, &session.control)).await
}

async fn make_plan(session: &Session, prepared: Prepared, policy: Policy) -> Result<Plan> {
    let (plan, warnings) =
        session.unless_stopped(session.engine.plan(prepared, policy, &session.control)).await?;
    render::findings(&warnings);
    Ok(plan)
}

pub async fn plan(
    session: &Session,
    name: &str,
    source: Source,
    policy: Policy,
    out: Option<&Path>,
    check: bool,
) -> Result<Exit> {
    let plan = make_plan(session, prepare(session, name, source).await?, policy).await?;
    if let Some(path) = out {
        let failed = |error| {
            Error::refused(format!("cannot write {}: {error}", path.display()), "choose another `--out`")
        };
        save(path, &session.engine.write_plan(&plan)?).map_err(failed)?;
    }
    if session.json {
        terminal::out_raw(render::plan_json(&plan))?;
    } else {
        terminal::out(&render::plan(&plan))?;
    }
    if plan.check_consent().is_err() {
        terminal::warn("running this plan needs `--allow-data-loss`");
    }
    Ok(if check && !plan.is_idle { Exit::Differences } else { Exit::Done })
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
    run_plan(session, plan).await
}

pub async fn deploy(session: &Session, name: &str, source: Source, policy: Policy) -> Result<Exit> {
    let prepared = prepare(session, name, source).await?;
    let earlier = finish_first(session, &session.engine.in_the_way_of(&prepared), &policy).await?;
    // What a failed creation made must be really gone before the stack is made again.
    if let Some(stuck) = earlier.iter().find(|report| report.stack.blocks_deployment()) {
        return Ok(conclude(session, stuck));
    }
    after(&earlier, plan_and_run(session, prepared, policy).await)
}

async fn plan_and_run(session: &Session, prepared: Prepared, policy: Policy) -> Result<Exit> {
    let plan = make_plan(session, prepared, policy).await?;
    if !plan.is_idle {
        terminal::say(&render::plan(&plan));
        plan.check_consent()?;
        session.confirm("Deploy this?").await?;
    }
    run_plan(session, plan).await
}

pub async fn return_to(session: &Session, name: &str, serial: u64, policy: Policy) -> Result<Exit> {
    let source = session.engine.earlier_revision(name, serial).await?;
    deploy(session, name, source, policy).await
}

async fn run_plan(session: &Session, plan: Plan) -> Result<Exit> {
    let name = plan.stack.clone();
    match session.engine.apply(plan, &session.control).await? {
        Some(report) => Ok(conclude(session, &report)),
        None => {
            terminal::say(&format!("No changes: `{name}` is up to date.\n"));
            let stack = session.engine.find(&name).await?.stack;
            print_result(session, &render::idle_json(&stack), &render::outputs(&stack));
            Ok(Exit::Done)
        }
    }
}

pub async fn destroy(session: &Session, name: &str, policy: Policy) -> Result<Exit> {
    let earlier = finish_first(session, &session.engine.interrupted(name).await?, &policy).await?;
    let Some(destruction) = session.engine.plan_destroy(name, policy).await? else {
        if let Some(report) = earlier.last() {
            return Ok(conclude(session, report));
        }
        terminal::say(&format!(
            "There is no stack `{}`, so there is nothing to destroy.\n",
            terminal::tame(name)
        ));
        print_result(session, &json!({"stack": name, "outcome": Verdict::Succeeded, "changed": false}), "");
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
