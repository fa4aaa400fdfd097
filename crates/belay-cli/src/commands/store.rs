//! `store copy`, `prune` and `rotate-key`.

use std::path::Path;

use belay_engine::{Error, Result};
use belay_store::{KeySource, SecretCipher};
use serde_json::json;

use crate::args::Global;
use crate::exit::Exit;
use crate::location::{Location, given_key};
use crate::render::count;
use crate::result::print_result;
use crate::server_args::StoreCommand;
use crate::session::Session;
use crate::terminal;

pub async fn run(global: &Global, command: StoreCommand) -> Result<Exit> {
    let location = Location::of(global.state.as_deref())?;
    if let Location::File(path) = &location
        && !path.exists()
    {
        return Err(Error::refused(
            format!("there is no store at {}", path.display()),
            "name one with `--state`",
        ));
    }
    let session = Session::reading(global)?;
    match command {
        StoreCommand::Copy { destination } => copy(&session, &location, &destination),
        StoreCommand::Prune { older_than } => prune(&session, older_than).await,
        StoreCommand::RotateKey => rotate(&session, &location).await,
    }
    .map(|()| Exit::Done)
}

fn copy(session: &Session, source: &Location, destination: &Path) -> Result<()> {
    let destination = Location::of(Some(destination))?;
    // Servers would take over, in a shared store, what is still running in the source.
    let copied = session
        .engine
        .maintenance()
        .copy(&destination.open(true)?, matches!(destination, Location::File(_)))?;
    terminal::say(&format!("Copied {}, in {}.\n", count(copied.stacks, "stack"), count(copied.rows, "row")));
    if let Some(file) = source.key_file().filter(|_| copied.has_key) {
        terminal::hint(&format!(
            "the copy's secrets need the same key: set BELAY_KEY to what is in {}",
            file.display()
        ));
    }
    print_result(session, &json!(copied), "");
    Ok(())
}

async fn prune(session: &Session, days: u32) -> Result<()> {
    session
        .confirm(&format!(
            "Remove the journals, events and past revisions that are older than {}?",
            count(days as usize, "day")
        ))
        .await?;
    let pruned = session.engine.maintenance().prune(days)?;
    terminal::say(&format!(
        "Removed {} and {}.\n",
        count(pruned.journal_entries, "journal line"),
        count(pruned.revisions, "revision")
    ));
    print_result(session, &json!(pruned), "");
    Ok(())
}

async fn rotate(session: &Session, location: &Location) -> Result<()> {
    let hint = "set it to 32 bytes in hex, as from `openssl rand -hex 32`, and keep a copy";
    let is_key =
        |key: &String| key.trim().len() == 64 && key.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
    let key = given_key("BELAY_NEW_KEY")
        .filter(is_key)
        .ok_or_else(|| Error::refused("BELAY_NEW_KEY does not hold a key", hint))?;
    session.confirm("Encrypt every secret with the new key?").await?;
    let records = session.engine.maintenance().rotate_key(&SecretCipher::new(KeySource::Hex(key.clone())))?;
    terminal::say(&format!(
        "Encrypted {} anew. Saved plans, pulled states and backups still need the old key.\n",
        count(records, "record")
    ));
    match location.key_file().map(|file| std::fs::write(file, format!("{}\n", key.trim()))) {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            terminal::warn(&format!("the key file could not be written: {error}; put the new key in it"))
        }
        None => terminal::hint("give every process the new key as BELAY_KEY, and restart the servers"),
    }
    print_result(session, &json!({"records": records}), "");
    Ok(())
}
