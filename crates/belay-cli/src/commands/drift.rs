//! `drift`.

use belay_engine::Result;

use crate::exit::Exit;
use crate::result::print;
use crate::session::Session;
use crate::{render, terminal};

pub async fn drift(session: &Session, stack: &str) -> Result<Exit> {
    let drifts = session.engine.records().drift(stack, &session.control).await?;
    print(session, || render::drift_json(stack, &drifts), || render::drift(stack, &drifts))?;
    let failures = drifts.iter().filter(|resource| resource.drift.is_failure()).count();
    if failures > 0 {
        terminal::warn(&format!("{} could not be read", render::count(failures, "resource")));
    }
    if drifts.iter().any(|resource| resource.drift.differs()) {
        let command = match belay_core::model::AppName::parse(stack) {
            Some(app) => format!("app deploy {}", app.bare()),
            None => format!("deploy {stack}"),
        };
        terminal::hint(&format!("`belay {command} SOURCE --refresh` puts back what the template says"));
        return Ok(Exit::Differences);
    }
    Ok(if failures > 0 { Exit::Refused } else { Exit::Done })
}
