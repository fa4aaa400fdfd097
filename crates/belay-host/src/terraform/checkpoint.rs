//! What a call on a module saves as it goes. It is a stored format.

use belay_core::Value;
use belay_core::provider::{Fault, Part};
use serde::{Deserialize, Serialize};

use super::calls::TiedCall;
use super::journal::ApplyRecord;
use super::plan::{PlannedStep, TfAction};
use super::record::{ModuleRecord, UncommittedApply};
use super::replay::{UnsavedInstance, overwritten};
use super::stored::unseal;
use super::view::StateView;
use crate::process::ProcessId;

#[derive(Serialize, Deserialize)]
pub struct ModuleCheckpoint {
    pub ledger: ModuleRecord,
    pub running: Option<RunningApply>,
    /// The instances that an apply created, or began to create, and that no state holds.
    pub lost: Vec<UnsavedInstance>,
    /// Whether anything may have changed.
    pub touched: bool,
    /// How the call ended, once that is certain.
    pub verdict: Option<Result<(), Fault>>,
    /// Of the running apply. It is appended to the saved checkpoint piece by piece.
    #[serde(skip)]
    pub journal: Vec<ApplyRecord>,
}

impl ModuleCheckpoint {
    pub fn new(ledger: ModuleRecord) -> ModuleCheckpoint {
        ModuleCheckpoint {
            ledger,
            running: None,
            lost: Vec::new(),
            touched: false,
            verdict: None,
            journal: Vec::new(),
        }
    }

    /// `None` if nothing was saved.
    pub fn read(saved: &Value) -> Result<Option<ModuleCheckpoint>, Fault> {
        let pieces = if let Value::List(pieces) = saved { pieces.split_first() } else { None };
        let (whole, appended) = pieces.unwrap_or((saved, &[]));
        let Some(mut checkpoint) = unseal::<ModuleCheckpoint>(whole)? else { return Ok(None) };
        for piece in appended {
            checkpoint.journal.extend(unseal::<Vec<ApplyRecord>>(piece)?.unwrap_or_default());
        }
        Ok(Some(checkpoint))
    }
}

/// An apply whose state has not been picked up yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunningApply {
    pub process: ProcessId,
    pub workspace: String,
    /// The serial of the state that Terraform was given. Terraform raises it whenever it saves a change.
    pub serial: Option<u64>,
    pub apply: Apply,
    /// It uses a provider, so it fails if belay dies.
    #[serde(default)]
    pub needs_relay: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Apply {
    pub view: StateView,
    /// The instances that the apply is to create or recreate.
    pub making: Vec<Part>,
    /// The apply takes the module forward, and its result is the call's result.
    pub is_last: bool,
    /// Format 0.1 had no relay, and recorded none.
    #[serde(default)]
    pub steps: Vec<PlannedStep>,
}

impl Apply {
    /// Notes in `layer` what the apply's calls did to the resources that were there before.
    pub fn note_calls(&self, calls: &[TiedCall<'_>], layer: &mut UncommittedApply) {
        let Some(all) = layer.overwritten.as_mut().filter(|_| !self.view.destroying) else { return };
        for (call, step) in calls.iter().filter_map(|call| Some((call, call.step?))) {
            let Some(mut latest) = overwritten(call, step).filter(|_| step.deposed.is_none()) else {
                continue;
            };
            let shown_at = step.slot.address();
            let moved = self.view.unmoved.iter().find(|(_, was)| was.slot.address() == shown_at);
            let address = moved.map_or(shown_at.clone(), |(now, _)| now.clone());
            if call.verb == TfAction::Create && self.is_last {
                layer.made_types.insert(step.slot.type_name.clone());
            }
            let counts =
                call.verb == TfAction::Update || (self.is_last && layer.destroyed.contains(&address));
            match all.get_mut(&address) {
                _ if !counts => {}
                // A rollback's own update only adds to what must be read back.
                Some(known) if !self.is_last => known.changed.extend(latest.changed),
                Some(known) => {
                    // Under `create_before_destroy` the original is deleted last.
                    if call.verb == TfAction::Delete && step.creates_first {
                        (known.before, latest.after) = (latest.before.take(), known.after.take());
                    }
                    known.absorb(latest);
                }
                None => drop(all.insert(address, latest)),
            }
        }
    }
}
