//! Which stack a name means. AWS is asked who we are only if the answer depends on it.

use belay_core::ids::Place;
use belay_store::StackRecord;

use crate::engine::Engine;
use crate::error::{Error, Result};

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

impl Engine {
    pub(crate) async fn locate(&self, name: &str, uses_aws: bool) -> Result<Located> {
        let lives = self.store(|store, host| store.stacks(Some(name), host))?;
        let is_placed = lives.iter().any(|record| !record.stack.is_deleted() && record.stack.place.is_some());
        let place = if uses_aws || is_placed { Some(self.cloud.accounts.place().await?) } else { None };
        Ok(Located { lives, place })
    }

    /// The stack that a command which changes it means.
    pub(crate) async fn locate_live(&self, name: &str) -> Result<StackRecord> {
        let located = self.locate(name, false).await?;
        located.refuse_if_elsewhere()?;
        located.live().cloned().ok_or_else(|| Error::NoSuchStack(name.to_owned()))
    }

    /// The stack that a command which only reads means: the only one of that name, wherever it is,
    /// or else the last that was deleted.
    pub async fn find(&self, name: &str) -> Result<StackRecord> {
        let lives = self.store(|store, host| store.stacks(Some(name), host))?;
        match lives.iter().filter(|record| !record.stack.is_deleted()).collect::<Vec<_>>()[..] {
            [] => lives.first().cloned().ok_or_else(|| Error::NoSuchStack(name.to_owned())),
            [only] => Ok(only.clone()),
            _ => self.locate_live(name).await,
        }
    }

    /// Refuses credentials for any account but the one that the stack `name` is written for.
    pub async fn require_account(&self, name: &str, account: &str) -> Result<()> {
        match self.cloud.accounts.place().await? {
            here if here.account == account => Ok(()),
            here => Err(Error::refused(
                format!("`{name}` is written for account {account}, but the credentials lead to {here}"),
                "choose its account with `--profile` or `--role-arn`",
            )),
        }
    }

    /// Credentials for another account never touch a stack's objects.
    pub(crate) async fn require_place(&self, name: &str, home: Option<&Place>) -> Result<()> {
        let Some(home) = home else { return Ok(()) };
        match self.cloud.accounts.place().await? {
            here if here == *home => Ok(()),
            here => Err(Error::refused(
                format!("`{name}` belongs in {home}, but the credentials lead to {here}"),
                OTHER_CREDENTIALS,
            )),
        }
    }

    /// The record as it is now.
    pub(crate) fn reload(&self, record: &StackRecord) -> Result<StackRecord> {
        let lives = self.store(|store, host| store.stacks(Some(&record.stack.name), host))?;
        lives
            .into_iter()
            .find(|life| life.key == record.key)
            .ok_or_else(|| Error::NoSuchStack(record.stack.name.clone()))
    }
}
