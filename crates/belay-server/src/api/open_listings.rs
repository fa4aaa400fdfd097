//! Keeps what a listing's first page has read for its further pages, each of which would otherwise read it all again.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

const MOST_KEPT: usize = 8;

/// Only a cache: a listing that is not here is read again.
pub(super) struct OpenListings<T>(Mutex<VecDeque<(String, T)>>);

impl<T> OpenListings<T> {
    pub const fn new() -> OpenListings<T> {
        OpenListings(Mutex::new(VecDeque::new()))
    }

    pub fn take(&self, name: &str) -> Option<T> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let at = kept.iter().rposition(|(each, _)| each == name)?;
        kept.remove(at).map(|(_, items)| items)
    }

    pub fn keep(&self, name: String, items: T) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back((name, items));
    }
}
