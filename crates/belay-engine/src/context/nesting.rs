//! Bounds the tree of stacks that one plan previews.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use belay_core::ids::Digest;
use belay_core::model::{DesiredState, MOST_NESTING, Stack};

use super::error::{Error, Result};

/// Ten levels of a few children each would otherwise be millions.
const MOST_NESTED_STACKS: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct Nesting {
    /// A digest of the template and parameters of each ancestor.
    ancestors: Vec<Digest>,
    /// The names of the nested stacks under the same outermost stack.
    family: Arc<Mutex<HashSet<String>>>,
    /// Once it is set, no other branch is explored.
    refusal: Arc<OnceLock<String>>,
}

impl Nesting {
    /// The bounds for the stacks inside `stack`.
    pub fn enter(&self, stack: &Stack, desired: &DesiredState) -> Result<Nesting> {
        let [text, parameters] = [&desired.text, &desired.parameters].map(|value| value.expose().to_string());
        let place = stack.place.as_ref().map(ToString::to_string).unwrap_or_default();
        let own = Digest::of(&[&text, &parameters, &desired.folder.to_string_lossy(), &place]);
        let depth = stack.parent.as_ref().map_or(0, |parent| parent.depth as usize).max(self.ancestors.len());
        let family = if stack.parent.is_some() { self.family.clone() } else { Arc::default() };
        let mut names = family.lock().unwrap_or_else(PoisonError::into_inner);
        names.extend(stack.parent.as_ref().map(|_| stack.name.clone()));
        if self.ancestors.contains(&own) {
            self.refusal.get_or_init(|| {
                format!("the template of `{}` nests itself with the same parameters, so stacks would be nested more than {MOST_NESTING} deep", stack.name)
            });
        } else if depth > MOST_NESTING as usize {
            self.refusal.get_or_init(|| format!("stacks are nested more than {MOST_NESTING} deep"));
        } else if names.len() > MOST_NESTED_STACKS {
            self.refusal.get_or_init(|| format!("more than {MOST_NESTED_STACKS} stacks are nested in one"));
        }
        drop(names);
        self.check()?;
        Ok(Nesting {
            ancestors: [self.ancestors.clone(), vec![own]].concat(),
            family,
            refusal: self.refusal.clone(),
        })
    }

    /// Fails if any stack of the tree has passed a bound.
    pub fn check(&self) -> Result<()> {
        let hint = "check that no template nests itself, or split the stack";
        self.refusal.get().map_or(Ok(()), |message| Err(Error::refused(message, hint)))
    }
}
