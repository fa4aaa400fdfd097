//! The stack on whose behalf nested stacks and stack sets are planned and deployed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use belay_core::change::Change;
use belay_core::ids::Lineage;
use belay_core::model::{DesiredState, OperationPolicy, Options, Stack, Upload};

use super::control::RunControl;

#[derive(Clone)]
pub(crate) struct ParentContext {
    pub stack: Stack,
    pub policy: OperationPolicy,
    /// Where its template's relative paths start.
    pub folder: PathBuf,
    pub uploads: Vec<Upload>,
    pub options: Options,
    pub control: RunControl,
    previewed: Arc<Mutex<BTreeMap<String, PreviewedStack>>>,
}

/// A nested stack's own plan, as far as a change set shows it.
#[derive(Clone, Debug)]
pub(crate) struct PreviewedStack {
    pub name: String,
    pub lineage: Lineage,
    /// `None` if its template is not known yet.
    pub desired: Option<Arc<DesiredState>>,
    pub changes: Vec<Change>,
    pub is_idle: bool,
    pub children: BTreeMap<String, PreviewedStack>,
}

impl ParentContext {
    pub fn new(
        stack: &Stack,
        policy: &OperationPolicy,
        desired: &DesiredState,
        control: &RunControl,
    ) -> ParentContext {
        let parent = policy.membership.parent.clone().or_else(|| stack.parent.clone());
        ParentContext {
            stack: Stack { parent, ..stack.clone() },
            // A member has only its own template's checks.
            policy: OperationPolicy { verification: Default::default(), ..policy.clone() },
            folder: desired.folder.clone(),
            uploads: desired.uploads.clone(),
            options: desired.options.clone(),
            control: control.clone(),
            previewed: Arc::default(),
        }
    }

    pub fn note_preview(&self, logical_id: &str, child: PreviewedStack) {
        self.previewed.lock().unwrap_or_else(PoisonError::into_inner).insert(logical_id.to_owned(), child);
    }

    /// The last preview of each nested stack, by logical id.
    pub fn take_previews(&self) -> BTreeMap<String, PreviewedStack> {
        std::mem::take(&mut self.previewed.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
