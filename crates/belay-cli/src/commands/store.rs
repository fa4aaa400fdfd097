//! `store copy`, `prune` and `rotate-key`.

use std::path::Path;

use belay_engine::{Error, Result};
use belay_store::{KeySource, SecretCipher, make_key_file};
use serde_json::json;

use crate::args::Global;
use crate::exit::Exit;
use crate::location::{Location, StoreUse, given_key};
use crate::render::count;
use crate::result::print_result;
use crate::server_args::StoreCommand;
use crate::session::Session;
use crate::terminal;

pub async fn run(global: &Global, command: StoreCommand) -> Result<Exit> {
    let session = match command {
        StoreCommand::Copy { .. } => Session::reading(global)?,
        StoreCommand::Prune { .. } | StoreCommand::RotateKey => Session::maintaining(global)?,
    };
    match command {
        StoreCommand::Copy { destination } => copy(&session, &destination),
        StoreCommand::Prune { older_than } => prune(&session, older_than).await,
        StoreCommand::RotateKey => rotate(&session, &Location::of(global.state.as_deref())?).await,
    }?;
    // The command has done its work for every other stack.
    session.report_damage().map(|_| Exit::Done)
}

fn copy(session: &Session, destination: &Path) -> Result<()> {
    let destination = Location::of(Some(destination))?;
    let store = destination.open(StoreUse::Make)?.ok_or_else(|| destination.missing())?;
    // Servers would take over, in a shared store, what is still running in the source.
    let copied = session.engine.maintenance().copy(&store, matches!(destination, Location::File(_)))?;
    terminal::say(&format!("Copied {}, in {}.\n", count(copied.stacks, "stack"), count(copied.rows, "row")));
    if let Some(file) = session.key_file.as_ref().filter(|_| copied.has_key) {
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
    let (next, source) = (SecretCipher::new(KeySource::Hex(key.clone())), location.key_source());
    // Saved first, so that no crash leaves the store under a key that no file has.
    if let KeySource::Folder { folder, .. } = &source {
        let file = folder.join(format!("{}.key", next.load(None)?));
        make_key_file(&file, key.trim()).map_err(|error| {
            Error::refused(
                format!("cannot write {}: {error}", file.display()),
                "make room for it, or set BELAY_KEY to the old key",
            )
        })?;
    }
    let records = session.engine.maintenance().rotate_key(&next)?;
    terminal::say(&format!(
        "Encrypted {} anew. Saved plans, pulled states and backups still need the old key.\n",
        count(records, "record")
    ));
    let saved = match source {
        KeySource::File(file) => std::fs::write(file, format!("{}\n", key.trim())),
        // The old key stays for the backups, under a name from which no new store takes it.
        KeySource::Folder { first: Some(first), folder } if first.exists() => {
            let old = SecretCipher::new(KeySource::File(first.clone()));
            std::fs::rename(first, folder.join(format!("{}.key", old.load(None)?)))
        }
        KeySource::Folder { .. } => Ok(()),
        KeySource::Hex(_) | KeySource::Missing => {
            terminal::hint("give every process the new key as BELAY_KEY, and restart the servers");
            Ok(())
        }
    };
    if let Err(error) = saved {
        terminal::warn(&format!("the old key's file could not be replaced: {error}; put the new key in it"));
    }
    print_result(session, &json!({"records": records}), "");
    Ok(())
}
