//! Keeps what a script writes from filling the disk. Only the end of its log is ever shown.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use belay_core::provider::{Context, Note};

use crate::supervisor::{HeldJob, JobResult, SupervisedJob, isolated};

const KEPT_BYTES: u64 = 1 << 20;
const TRIM_EVERY: Duration = Duration::from_millis(20);

/// Empties its output for as long as the process group `$1` lives.
const EMPTY_LOG: &str = "while kill -0 -\"$1\"; do sleep 1; : >/dev/fd/1; done";

/// Runs the job for at most `limit`, and trims its files meanwhile.
pub async fn while_running(
    job: &SupervisedJob,
    held: HeldJob,
    limit: Duration,
    cx: &dyn Context,
) -> io::Result<JobResult> {
    let group = held.id().pid();
    let complain =
        |error: io::Error| cx.note(Note::Message(format!("cannot trim the command's output: {error}")));
    let trimming = async {
        loop {
            tokio::time::sleep(TRIM_EVERY).await;
            if let Err(error) =
                trim(&job.log_path(), KeptPart::End).and_then(|()| trim(&job.report_path(), KeptPart::Start))
            {
                complain(error);
                return std::future::pending().await;
            }
        }
    };
    let ending = tokio::select! { ending = held.run(limit) => ending, never = trimming => never };
    if matches!(ending, Ok(JobResult::Exited(0))) && job.is_running() {
        trim_after_step(job, group).unwrap_or_else(complain);
    }
    ending
}

/// The part of a file that is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum KeptPart {
    Start,
    End,
}

/// Frees the space of all but the `kept` part. The file keeps its size, so no reader or writer notices.
fn trim(path: &Path, kept: KeptPart) -> io::Result<()> {
    let metadata = path.metadata()?;
    if metadata.blocks() * 512 <= 2 * KEPT_BYTES {
        return Ok(());
    }
    let file = File::options().write(true).open(path)?;
    let start = if kept == KeptPart::Start { KEPT_BYTES } else { 0 };
    // Where no hole can be made, the file is cut short instead.
    punch_hole(&file, start, metadata.len().saturating_sub(KEPT_BYTES)).or_else(|_| file.set_len(start))
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, start: u64, length: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length)?)
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// What a script has left in the background goes on writing to the log, even once that is removed.
fn trim_after_step(job: &SupervisedJob, group: u32) -> io::Result<()> {
    let log = File::options().append(true).open(job.log_path())?;
    let mut trimmer = isolated("/bin/sh");
    trimmer.args(["-c", EMPTY_LOG, "belay", &group.to_string()]).current_dir("/");
    trimmer.stdin(Stdio::null()).stdout(log).stderr(Stdio::null()).spawn().map(drop)
}
