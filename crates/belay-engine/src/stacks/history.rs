//! The operations of a stack, or of the whole store, with who asked for each.

use belay_core::ids::{Place, Timestamp};
use belay_store::{HistoryEntry, StackRecord};
use serde_json::{Value as Json, json};

use super::records::Records;
use crate::context::Result;

pub struct PastOperation {
    /// A stack's name, or an app's.
    pub name: String,
    pub is_of_app: bool,
    pub stack_id: String,
    pub place: Option<Place>,
    pub entry: HistoryEntry,
    /// The revision that was in force after it is no longer kept.
    pub is_pruned: bool,
}

impl PastOperation {
    /// As scripts and the console get it.
    pub fn to_json(&self) -> Json {
        let PastOperation { name, is_of_app, stack_id, place, entry, is_pruned } = self;
        let mut json = json!({
            "stack": name,
            "is_app": is_of_app,
            "stack_id": stack_id,
            "account": place.as_ref().map(|place| &place.account),
            "region": place.as_ref().map(|place| &place.region),
            "serial": entry.serial,
            "lineage": entry.lineage,
            "operation": entry.kind.as_asked(&entry.request),
            "rollback_to": entry.request.rollback_to,
            "operation_id": entry.operation,
            "started": entry.started.to_string(),
            "ended": entry.ended.map(|ended| ended.to_string()),
            "outcome": entry.verdict,
            "status": entry.status,
            "revision": entry.revision,
            "pruned": is_pruned,
            "cause": entry.cause,
        });
        entry.request.author.add_to(&mut json);
        json
    }
}

impl Records {
    /// Of one life of a stack, oldest first.
    pub fn operations(&self, StackRecord { key, stack, .. }: &StackRecord) -> Result<Vec<PastOperation>> {
        let (history, kept) = self
            .cx
            .store(|store, _| store.history(key).and_then(|it| Ok((it, store.kept_revisions(key)?))))?;
        let app = stack.app_name().filter(|app| app.lasts());
        let operation = |entry: HistoryEntry| PastOperation {
            name: app.map_or(stack.name.as_str(), |app| app.bare()).to_owned(),
            is_of_app: app.is_some(),
            stack_id: stack.id(None),
            place: stack.place.clone(),
            is_pruned: entry.revision.is_some_and(|serial| !kept.contains(&serial)),
            entry,
        };
        Ok(history.into_iter().map(operation).collect())
    }

    /// Oldest first, with the operations of earlier stacks of the name.
    pub async fn history(&self, name: &str) -> Result<Vec<PastOperation>> {
        let mut history: Vec<PastOperation> = Vec::new();
        for record in self.lives(name).await? {
            // Serials start again with each stack, and only the last one's revisions can be deployed again.
            history.iter_mut().for_each(|it| (it.entry.revision, it.is_pruned) = (None, false));
            history.extend(self.operations(&record)?);
        }
        Ok(history)
    }

    /// Of every stack, deleted ones too, oldest first. One that ended before `since` is left out.
    pub fn store_history(&self, since: Timestamp) -> Result<Vec<PastOperation>> {
        let mut all = Vec::new();
        for record in self.cx.store(|store, host| store.stacks(None, host))? {
            all.extend(
                self.operations(&record)?
                    .into_iter()
                    .filter(|it| it.entry.ended.is_none_or(|ended| ended >= since)),
            );
        }
        all.sort_by_key(|it| (it.entry.started, it.entry.serial));
        Ok(all)
    }
}
