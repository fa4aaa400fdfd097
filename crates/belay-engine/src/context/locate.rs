//! Which stack a name means. AWS is asked who we are only if the answer depends on it.

use belay_core::ids::Place;
use belay_core::rules::{Applicant, Intent};
use belay_store::StackRecord;

use super::aws_home::check_home;
use super::engine_context::EngineContext;
use super::error::{Error, Result};

pub(crate) struct Located {
    /// Every life under the name, the latest first.
    pub lives: Vec<StackRecord>,
    /// Where the credentials lead, if that matters.
    pub place: Option<Place>,
}

impl Located {
    /// The stack that is not deleted and is here.
    pub fn live(&self) -> Option<&StackRecord> {
        let here = self.lives.iter().filter(|record| !record.stack.is_deleted() && self.is_here(record));
        here.min_by_key(|record| record.stack.place.is_none())
    }

    pub fn is_here(&self, record: &StackRecord) -> bool {
        record.stack.place.is_none() || record.stack.place == self.place
    }

    /// Says where else the name is in use, if it is not in use here.
    pub fn elsewhere(&self) -> Option<String> {
        let live = self.lives.iter().filter(|record| !record.stack.is_deleted());
        let places: Vec<_> =
            live.filter_map(|record| Some(record.stack.place.as_ref()?.to_string())).collect();
        let (name, here) = (&self.lives.first()?.stack.name, self.place.as_ref()?);
        (self.live().is_none() && !places.is_empty()).then(|| {
            format!(
                "the stack `{name}` exists in {}, but the credentials lead to {here}",
                places.join(" and in ")
            )
        })
    }

    pub fn refuse_if_elsewhere(&self) -> Result<()> {
        self.elsewhere().map_or(Ok(()), |message| Err(Error::refused(message, OTHER_CREDENTIALS)))
    }
}

const OTHER_CREDENTIALS: &str = "choose its account and region with `--profile`, `--role-arn` or `--region`";

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= 128
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|char| char.is_ascii_alphanumeric() || char == '-');
    let hint = "start with a letter, and use at most 128 letters, digits and hyphens";
    if is_valid { Ok(()) } else { Err(Error::refused(format!("`{name}` cannot be a stack's name"), hint)) }
}

pub async fn locate(cx: &EngineContext, name: &str, uses_aws: bool) -> Result<Located> {
    let lives = cx.store(|store, host| store.stacks(Some(name), host))?;
    let is_placed = lives.iter().any(|record| !record.stack.is_deleted() && record.stack.place.is_some());
    let place = if uses_aws || is_placed { Some(cx.cloud().accounts.place().await?) } else { None };
    let located = Located { lives, place };
    if let Some(home) = located.live().and_then(|record| record.stack.aws_home()) {
        check_home(cx, name, home, located.place.as_ref()).await?;
    }
    Ok(located)
}

/// The stack that a command which changes it means.
pub async fn locate_live(cx: &EngineContext, name: &str) -> Result<StackRecord> {
    let located = locate(cx, name, false).await?;
    located.refuse_if_elsewhere()?;
    located.live().cloned().ok_or_else(|| Error::NoSuchStack(name.to_owned()))
}

/// The stack that a command which only reads means: the only one of that name, wherever it is,
/// or else the last that was deleted.
pub async fn find(cx: &EngineContext, name: &str) -> Result<StackRecord> {
    let lives = cx.store(|store, host| store.stacks(Some(name), host))?;
    match lives.iter().filter(|record| !record.stack.is_deleted()).collect::<Vec<_>>()[..] {
        [] => lives.first().cloned().ok_or_else(|| Error::NoSuchStack(name.to_owned())),
        [only] => Ok(only.clone()),
        _ => locate_live(cx, name).await,
    }
}

/// Refuses credentials for any account but the one that the stack `name` is written for.
pub async fn require_account(cx: &EngineContext, name: &str, account: &str) -> Result<()> {
    match cx.cloud().accounts.place().await? {
        here if here.account == account => Ok(()),
        here => Err(Error::refused(
            format!("`{name}` is written for account {account}, but the credentials lead to {here}"),
            "choose its account with `--profile` or `--role-arn`",
        )),
    }
}

/// Where the credentials lead, asked only for a stack that has a `home` in AWS.
pub async fn credentials_place(cx: &EngineContext, home: Option<&Place>) -> Result<Option<Place>> {
    Ok(if home.is_some() { Some(cx.cloud().accounts.place().await?) } else { None })
}

/// The stack that an ARN names, deleted or not.
pub fn by_id(cx: &EngineContext, id: &str) -> Result<Option<StackRecord>> {
    Ok(cx.store(|store, host| store.stack_by_id(id, host))?)
}

/// The record as it is now.
pub fn reload(cx: &EngineContext, record: &StackRecord) -> Result<StackRecord> {
    Ok(cx.store(|store, host| store.record(&record.key, host))?)
}

/// Refuses a stack that only its parent or its holder may decide about.
pub fn require_independent(cx: &EngineContext, record: &StackRecord) -> Result<()> {
    Ok(cx.store(|store, host| store.admit(&record.key, &Applicant::user(Intent::Steer), host))?)
}
