//! `list`, `show`, `events` and `history`.

use belay_engine::Result;

use crate::exit::Exit;
use crate::result::print;
use crate::session::Session;
use crate::{render, terminal};

pub fn list(session: &Session) -> Result<Exit> {
    let records = session.engine.records().list()?;
    let is_incomplete = session.report_damage()?;
    if records.is_empty() && !is_incomplete && !session.json {
        terminal::say("No stacks.\n");
    }
    print(session, || records.iter().map(render::stack_json).collect(), || render::stacks(&records))?;
    Ok(if is_incomplete { Exit::Refused } else { Exit::Done })
}

pub async fn show(session: &Session, stack: &str) -> Result<Exit> {
    let description = session.engine.records().describe(stack).await?;
    print(session, || render::description_json(&description), || render::description(&description))
}

pub async fn events(session: &Session, stack: &str) -> Result<Exit> {
    let events = session.engine.records().events(&session.engine.apps().record_named(stack)?).await?;
    if !session.json {
        terminal::out(&render::events(&events))?;
    } else if !events.is_empty() {
        terminal::out_raw(
            events.iter().map(|event| render::event_json(event).to_string()).collect::<Vec<_>>().join("\n"),
        )?;
    }
    Ok(Exit::Done)
}

pub async fn history(session: &Session, stack: &str) -> Result<Exit> {
    let history = session.engine.records().history(&session.engine.apps().record_named(stack)?).await?;
    print(session, || history.iter().map(render::history_json).collect(), || render::history(&history))
}
