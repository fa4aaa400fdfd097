//! What a resource type has to say to its service.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use belay_core::provider::Observed;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::change::Change;
use super::failure::{Failure, Result};
use super::kind::Kind;
use super::session::Session;
use super::tags::{TagDiff, TagForm, Tags};

/// How belay can tell that a thing is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The create request carries the tags, and fails if the name is taken.
    ExclusiveCreate,
    /// The create request carries the tags, but may succeed on a thing that is already there.
    TagsAtCreation,
    /// The tags go on after the create request.
    TagsAfterCreation,
    /// It has no tags, so only belay's records can tell.
    Untagged,
    /// It has no tags, and the handler derives its name from the object's id.
    DerivedName,
}

/// A thing that [`Handler::find`] saw.
pub struct Seen<S> {
    pub observed: Observed,
    /// All its tags, marks included.
    pub tags: Tags,
    /// Whatever else the look brought back that `converge`, `delete` or `read` can use.
    pub state: S,
    /// The service is already deleting it.
    pub deleting: bool,
}

impl<S> Seen<S> {
    pub fn new(observed: Observed, tags: Tags, state: S) -> Seen<S> {
        Seen { observed, tags, state, deleting: false }
    }
}

/// One type's requests. A handler never asks whose a thing is, nor picks an outcome: it is handed
/// only things that are ours. Any method can be cut off and run again, so all must bear repeating.
///
/// Every `Observed` that a handler is given is one that it made in this call, so nothing in it is masked.
#[async_trait]
pub trait Handler: Kind {
    /// The inputs, with secrets in clear. `Tags` is dealt with elsewhere and can be left out.
    type Props: DeserializeOwned + Send + Sync;
    type State: Send + Sync;

    const PROOF: Proof;
    /// The error codes with which `create` says that the name is taken.
    const TAKEN: &[&str];
    const TAG_FORM: TagForm = TagForm::List;
    /// How long a deleted thing may take to go.
    const GONE_WITHIN: Duration = Duration::from_secs(600);

    /// Looks once: by the physical id if one is recorded, or else by the name in `props`.
    async fn find(
        s: &Session<'_, Self::Client>,
        props: &Self::Props,
        id: Option<&str>,
    ) -> Result<Option<Seen<Self::State>>>;

    /// As `find`, for a thing that is about to be deleted: its tags and what `delete` uses are enough.
    async fn glance(
        s: &Session<'_, Self::Client>,
        props: &Self::Props,
        id: Option<&str>,
    ) -> Result<Option<Seen<Self::State>>> {
        Self::find(s, props, id).await
    }

    /// Those of the names that nothing holds, if the service can tell for many at once. It only spares
    /// a plan some looks: the create still proves its own name.
    async fn free_names(_s: &Session<'_, Self::Client>, _names: Vec<String>) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    /// The physical id of what a user named for an import, such as by its ARN. `None` if there is no
    /// such thing. An ARN is known to be of this account and region.
    async fn resolve(
        _s: &Session<'_, Self::Client>,
        _props: &Self::Props,
        typed: &str,
    ) -> Result<Option<String>> {
        Ok(Some(typed.to_owned()))
    }

    /// Waits for the thing that an attachment goes on. It runs before the check that the name is
    /// free, which would prove nothing about a holder that appeared after it.
    async fn await_holder(_s: &Session<'_, Self::Client>, _props: &Self::Props) -> Result<()> {
        Ok(())
    }

    /// Sends the one request that makes the thing, with `tags` if it takes any.
    async fn create(s: &Session<'_, Self::Client>, props: &Self::Props, tags: &Tags) -> Result<Observed>;

    /// Sets what `create` could not, and waits until the thing is usable.
    async fn complete(
        _s: &Session<'_, Self::Client>,
        _props: &Self::Props,
        made: Observed,
    ) -> Result<Observed> {
        Ok(made)
    }

    /// Brings all but the tags to `change.to`, and waits until the thing is usable. A create that
    /// was cut off is finished by a repair, so the thing may be half made, or still on its way.
    async fn converge(
        s: &Session<'_, Self::Client>,
        seen: &Seen<Self::State>,
        change: &Change<'_, Self::Props>,
    ) -> Result<Observed>;

    /// Every type with tags has its own.
    async fn retag(_s: &Session<'_, Self::Client>, _thing: &Observed, _diff: &TagDiff) -> Result<()> {
        Err(Failure::permanent(format!("{} takes no tags", Self::traits().type_name)))
    }

    /// Asks for the thing's deletion, and accepts that it may just have gone. It need not wait.
    async fn delete(
        s: &Session<'_, Self::Client>,
        props: &Self::Props,
        seen: &Seen<Self::State>,
    ) -> Result<()>;

    /// Whether the service will not delete the thing but drops it in its own time, so that a delete
    /// has nothing to wait for.
    fn lapses(_seen: &Seen<Self::State>) -> bool {
        false
    }

    /// The properties in template form, but for the tags. Nulls are dropped, so give one for a default.
    async fn read(s: &Session<'_, Self::Client>, seen: &Seen<Self::State>) -> Result<Json>;
}
