//! One call on a file or directory.
//!
//! Whatever is new is first made as a draft beside its path, under a name that comes from the call's token.
//! The draft's fingerprint is checkpointed, and only then is it renamed into place. So after a crash the
//! draft can be found, and the file at the path is the call's work exactly if it has that fingerprint.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use belay_core::Value;
use belay_core::provider::{Action, Call, Context, Fault, FaultKind, Observed, Outcome, Ownership, Subject};

use super::disk::{self, DiskEntry, Fingerprint};
use super::entry::{EntryKind, LocalEntry};
use crate::properties::{sha256, text};

pub struct PathCall<'a> {
    call: &'a Call,
    cx: &'a dyn Context,
    entry: LocalEntry,
    draft: PathBuf,
}

impl<'a> PathCall<'a> {
    pub fn new(kind: EntryKind, call: &'a Call, cx: &'a dyn Context) -> Result<PathCall<'a>, Fault> {
        let inputs = if let Action::Update { to, .. } = &call.action { to } else { &call.subject.inputs };
        let entry = LocalEntry::new(kind, inputs)?;
        let draft = entry.path.with_file_name(format!(".belay-{}.tmp", call.token));
        Ok(PathCall { call, cx, entry, draft })
    }

    pub async fn perform(&self) -> Outcome {
        let outcome = match self.earlier_result().await {
            Ok(Some(observed)) => Outcome::Applied(observed),
            Ok(None) => self.act().await.unwrap_or_else(Outcome::Refused),
            Err(fault) if self.cx.checkpoint().is_null() => return Outcome::Refused(fault),
            Err(fault) => return Outcome::Unknown(fault),
        };
        self.finish(outcome).await
    }

    pub async fn settle(&self) -> Outcome {
        let makes_draft = match self.call.action {
            Action::Create => true,
            Action::Update { .. } => self.entry.kind == EntryKind::File,
            Action::Delete | Action::Finish => false,
        };
        if !makes_draft {
            return self.perform().await;
        }
        let cut_off = || Fault::interrupted(format!("belay stopped before it wrote `{}`", self.entry.name));
        match self.earlier_result().await {
            Ok(made) => self.finish(made.map_or_else(|| Outcome::Refused(cut_off()), Outcome::Applied)).await,
            Err(fault) => Outcome::Unknown(fault),
        }
    }

    /// The file or directory that an earlier attempt at this call put in place. Removes any leftover draft.
    async fn earlier_result(&self) -> Result<Option<Observed>, Fault> {
        self.discard_draft().await?;
        let checkpoint = self.cx.checkpoint();
        if checkpoint.is_null() {
            return Ok(None);
        }
        let made = look(&self.entry).await?.filter(|found| found.fingerprint.to_value() == checkpoint);
        Ok(made.map(|made| self.written(&made.fingerprint)))
    }

    /// Leaves no draft, and makes the result durable before it is reported.
    async fn finish(&self, outcome: Outcome) -> Outcome {
        let tidied = async {
            self.discard_draft().await?;
            self.on_disk("sync the folder of", |entry, _| disk::sync_parent(&entry.path)).await
        };
        tidied.await.map_or_else(Outcome::Unknown, |()| outcome)
    }

    /// An `Err` means that the path is as it was.
    async fn act(&self) -> Result<Outcome, Fault> {
        match (&self.call.action, self.entry.kind) {
            (Action::Create, _) => self.create().await.map(Outcome::Applied),
            (Action::Finish, _) => {
                Ok(self.call.subject.observed.clone().map_or(Outcome::Gone, Outcome::Applied))
            }
            (Action::Delete, _) => self.delete().await.map(|()| Outcome::Gone),
            (Action::Update { .. }, EntryKind::File) => self.rewrite().await,
            (Action::Update { .. }, EntryKind::Directory) => {
                self.cx.permit().await?;
                let Some(found) = self.owned_entry().await? else { return Ok(Outcome::Gone) };
                self.on_disk("change the mode of", |entry, _| disk::set_mode(entry)).await?;
                Ok(Outcome::Applied(self.written(&found.fingerprint)))
            }
        }
    }

    async fn create(&self) -> Result<Observed, Fault> {
        let taken = || Fault::not_ours(&self.entry.name.to_string(), &Ownership::Unmarked);
        if look(&self.entry).await?.is_some() {
            return Err(taken());
        }
        let fingerprint = self.write_draft().await?;
        let published = self.on_disk("create", |entry, draft| match disk::publish(entry, draft) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            published => published.map(|()| true),
        });
        if published.await? { Ok(self.written(&fingerprint)) } else { Err(taken()) }
    }

    async fn rewrite(&self) -> Result<Outcome, Fault> {
        if self.owned_entry().await?.is_none() {
            return Ok(Outcome::Gone);
        }
        let fingerprint = self.write_draft().await?;
        // The checkpoint took time, in which someone may have replaced the file.
        if self.owned_entry().await?.is_none() {
            return Ok(Outcome::Gone);
        }
        self.on_disk("write", |entry, draft| std::fs::rename(draft, &entry.path)).await?;
        Ok(Outcome::Applied(self.written(&fingerprint)))
    }

    async fn delete(&self) -> Result<(), Fault> {
        self.cx.permit().await?;
        if self.owned_entry().await?.is_none() {
            return Ok(());
        }
        self.on_disk("delete", |entry, _| match disk::remove(entry.kind, &entry.path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                let names = disk::names(&entry.path)?;
                let few = names.iter().take(3).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
                let rest =
                    if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
                Err(io::Error::other(format!("it still holds {few}{rest}; move or delete what is in it")))
            }
            removed => removed,
        })
        .await
    }

    async fn write_draft(&self) -> Result<Fingerprint, Fault> {
        self.cx.permit().await?;
        let written = self.on_disk("write", |entry, draft| match disk::write_draft(entry, draft) {
            Err(error) if disk::is_absence(&error) => Err(io::Error::other(
                "the folder that should hold it does not exist; make that with a \
                 `Belay::Local::Directory`, and build this `Path` from its `Ref`",
            )),
            written => written,
        });
        let fingerprint = written.await?;
        self.cx.save(fingerprint.to_value()).await?;
        self.cx.permit().await?;
        Ok(fingerprint)
    }

    async fn discard_draft(&self) -> Result<(), Fault> {
        self.on_disk("reach the folder of", |entry, draft| disk::remove(entry.kind, draft)).await
    }

    /// The subject's own file or directory, or `None` if the path is free.
    async fn owned_entry(&self) -> Result<Option<DiskEntry>, Fault> {
        let also = if let Action::Update { also, .. } = &self.call.action { also.as_slice() } else { &[] };
        match look(&self.entry).await? {
            Some(found) if !is_ours(self.entry.kind, &self.call.subject, also, &found) => {
                let name = &self.entry.name;
                let message = format!("`{name}` is not the one that belay made, so it was left alone");
                Err(Fault::new(FaultKind::NotOurs, message))
            }
            found => Ok(found),
        }
    }

    fn written(&self, fingerprint: &Fingerprint) -> Observed {
        let content = (self.entry.kind == EntryKind::File).then_some(self.entry.content.as_bytes());
        observed(&self.entry, fingerprint, content)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&LocalEntry, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let draft = self.draft.clone();
        off_thread(&self.entry, verb, move |entry| work(entry, &draft)).await
    }
}

pub async fn look(entry: &LocalEntry) -> Result<Option<DiskEntry>, Fault> {
    off_thread(entry, "read", |entry| disk::look(&entry.path)).await
}

/// belay owns the very file or directory that it made, or a copy of the file that it last wrote, as a
/// restored backup is. `also` are inputs that a failed update may have written, or that drift found.
pub fn is_ours(kind: EntryKind, subject: &Subject, also: &[Value], found: &DiskEntry) -> bool {
    let Some(recorded) = &subject.observed else { return false };
    let holds_our_content = |content: &Vec<u8>| {
        text(&recorded.attributes, "Sha256") == Some(sha256(content))
            || also
                .iter()
                .any(|inputs| text(inputs, "Content").unwrap_or_default() == String::from_utf8_lossy(content))
    };
    found.kind == Some(kind)
        && (recorded.memo.same_as(&found.fingerprint.to_value())
            || found.content.as_ref().is_some_and(holds_our_content))
}

pub fn observed(entry: &LocalEntry, fingerprint: &Fingerprint, content: Option<&[u8]>) -> Observed {
    let observed = Observed { memo: fingerprint.to_value(), ..Observed::new(entry.name.clone()) };
    match content {
        Some(content) => observed.with("Sha256", Value::from(sha256(content)).secret_if(entry.secret)),
        None => observed,
    }
}

async fn off_thread<T: Send + 'static>(
    entry: &LocalEntry,
    verb: &str,
    work: impl FnOnce(&LocalEntry) -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let moved = entry.clone();
    let done = tokio::task::spawn_blocking(move || work(&moved)).await;
    done.unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| Fault::permanent(format!("cannot {verb} `{}`: {error}", entry.name)))
}
