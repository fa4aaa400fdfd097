//! Pages, and the tokens that lead from one to the next.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use belay_core::ids::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fault::{ApiError, Result};
use super::query::Input;

/// A token names the last item of its page, so items that come and go move no other.
pub(super) struct Pager<K> {
    /// What is being listed. A token from another listing is refused.
    scope: String,
    pub after: Option<K>,
    pub size: usize,
}

impl<K: Serialize + DeserializeOwned> Pager<K> {
    pub fn new(input: &Input<'_>, scope: &[&str]) -> Result<Pager<K>> {
        let size = input.number("MaxResults", 1..=100)?.unwrap_or(100) as usize;
        let scope = format!("{}/{}", input.text("Action").unwrap_or_default(), scope.join("/"));
        let open = |token: &str| {
            let text = String::from_utf8(BASE64.decode(token).ok()?).ok()?;
            let (check, key) = text.split_once(':')?;
            serde_json::from_str(key).ok().filter(|_| Digest::of(&[&scope, key]).as_str() == check)
        };
        let after = input
            .text("NextToken")
            .map(|token| open(token).ok_or_else(|| ApiError::invalid("Invalid NextToken")));
        Ok(Pager { after: after.transpose()?, scope, size })
    }

    /// Cuts items that start after the last page down to one page, and gives the next token.
    pub fn cut<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> (Vec<T>, Option<String>) {
        let mut page: Vec<T> = items.into_iter().take(self.size + 1).collect();
        let has_more = page.len() > self.size;
        page.truncate(self.size);
        let last = page.last().filter(|_| has_more).and_then(|last| serde_json::to_string(&key(last)).ok());
        (page, last.map(|last| BASE64.encode(format!("{}:{last}", Digest::of(&[&self.scope, &last])))))
    }

    /// As [`Pager::cut`], for all the items in the order of their keys.
    pub fn page<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> (Vec<T>, Option<String>)
    where
        K: Ord,
    {
        self.cut(
            items.into_iter().filter(|item| self.after.as_ref().is_none_or(|after| key(item) > *after)),
            &key,
        )
    }
}
