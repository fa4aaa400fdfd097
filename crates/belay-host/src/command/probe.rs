//! Runs `Check` outside any call, for drift detection.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{fs, io};

use belay_core::provider::{Context, Fault, Note, Subject};

use super::checkpoint::outputs_of;
use super::runner::Runner;
use super::spec::{CommandSpec, Script};
use crate::process::table;
use crate::properties::sha256;
use crate::supervisor::{JobResult, absent_as_default, remove_folder};

const PREFIX: &str = "check-";

/// How `Check` fails, if it does. An `Err` means that the script could not be run to its end.
pub async fn check_failure(
    run_dir: &Path,
    subject: &Subject,
    cx: &dyn Context,
) -> Result<Option<Fault>, Fault> {
    let spec = CommandSpec::new(&subject.inputs)?;
    if let Err(error) = absent_as_default(remove_abandoned(run_dir)) {
        cx.note(Note::Message(format!("cannot tidy `{}`: {error}", run_dir.display())));
    }
    let mut runner = Runner::new(spec, &subject.marks, cx, run_dir, &unique_name(subject))?;
    let transcript = async {
        let held = runner.hold(1, Script::Check, &outputs_of(subject.observed.as_ref())).await?;
        runner.reach(1, Script::Check).await?;
        runner.run(1, held).await
    }
    .await;
    runner.forget().await;
    let transcript = transcript?;
    match (transcript.ending, transcript.fault(Script::Check, &runner.spec)) {
        (JobResult::Exited(_), fault) | (_, fault @ None) => Ok(fault),
        (_, Some(fault)) => Err(fault),
    }
}

fn unique_name(subject: &Subject) -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let seed = (&subject.marks.object, SystemTime::now(), COUNT.fetch_add(1, Ordering::Relaxed));
    format!("{PREFIX}{}-{:.16}", std::process::id(), sha256(format!("{seed:?}")))
}

/// No journal records a probe, so the folder that a killed belay left is found by the pid in its name.
fn remove_abandoned(run_dir: &Path) -> io::Result<()> {
    for item in fs::read_dir(run_dir)? {
        let item = item?;
        let owner = || item.file_name().to_str()?.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok();
        if let Some(pid) = owner()
            && table::entry(pid)?.is_none()
        {
            remove_folder(&item.path())?;
        }
    }
    Ok(())
}
