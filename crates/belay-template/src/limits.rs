//! Every bound on what a template may cost. `docs/templates.md` lists them for users.

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_RESOURCES: usize = 100_000;

/// Lists and maps inside each other. The stored form takes one JSON level for each, so this stays
/// well inside the 128 that `serde_json` reads back. It also bounds every recursion in this crate.
pub const MAX_DEPTH: usize = 64;

/// Keys, scalars, lists and maps, as written.
pub(crate) const MAX_NODES: usize = 10_000_000;
/// What aliases may add to those, and likewise transforms. Their text is held to [`MAX_BYTES`].
pub(crate) const MAX_ALIASED_NODES: usize = 2_000_000;
/// Errors, and likewise warnings, in one run: enough for two on every resource.
pub(crate) const MAX_DIAGNOSTICS: usize = 2 * MAX_RESOURCES;
/// The bytes that functions may produce in one binding, or in one evaluation.
pub(crate) const MAX_GROWTH: usize = 256 << 20;
/// What a value counts for besides its text.
pub(crate) const NODE_BYTES: usize = 32;

/// What is left of [`MAX_GROWTH`].
pub(crate) struct Budget(Option<usize>);

pub(crate) struct Overspent;

impl Default for Budget {
    fn default() -> Budget {
        Budget(Some(MAX_GROWTH))
    }
}

impl Budget {
    /// Call this before allocating. After one failure, every later call fails.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Overspent> {
        self.0 = self.0.and_then(|left| left.checked_sub(bytes));
        if self.is_overspent() { Err(Overspent) } else { Ok(()) }
    }

    pub fn is_overspent(&self) -> bool {
        self.0.is_none()
    }
}
