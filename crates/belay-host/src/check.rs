//! Runs one of a deployment's checks. It changes nothing, so unlike a resource's command it needs no record.

use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use belay_core::Value;
use belay_core::provider::Fault;
use belay_core::verification::CheckCommand;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::supervisor::isolated;

const LIMIT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_KEPT: u64 = 4096;

/// Ends all that a check has started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // The group is usually gone already.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub(crate) async fn run(
    CheckCommand { script, folder, .. }: &CheckCommand,
    environment: &[(String, Value)],
) -> Result<(), Fault> {
    let unrun =
        |error: io::Error| Fault::permanent(format!("it could not be run in {}: {error}", folder.display()));
    let mut command = isolated("/bin/sh");
    // Every user of the host can see a process's arguments, and the script may hold a token.
    command.args(["-c", "eval \"unset BELAY_CHECK; $BELAY_CHECK\""]).current_dir(folder);
    command.env("BELAY_CHECK", script.expose_text().unwrap_or_default().as_ref());
    for (name, value) in environment {
        match value {
            Value::Null => command.env_remove(name),
            value => command
                .env(name, value.expose_text().map_or_else(|| value.expose().to_string(), String::from)),
        };
    }
    // A file, since a pipe would be held open by whatever the command leaves running.
    let output = tempfile::tempfile().map_err(unrun)?;
    command
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(unrun)?)
        .stderr(output.try_clone().map_err(unrun)?);
    let mut child = command.spawn().map_err(unrun)?;
    let _group = ProcessGroup(child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)));
    let message = match tokio::time::timeout(LIMIT, child.wait()).await {
        Ok(status) => match status.map_err(unrun)? {
            status if status.success() => return Ok(()),
            status => format!("it ended with {status}"),
        },
        Err(_) => format!("it was ended after {} minutes", LIMIT.as_secs() / 60),
    };
    let start = output.metadata().map_err(unrun)?.len().saturating_sub(OUTPUT_KEPT);
    let mut end = [0; OUTPUT_KEPT as usize];
    let length = output.read_at(&mut end, start).map_err(unrun)?;
    // A line that is cut may hold part of a secret, which could not be recognized.
    let text = String::from_utf8_lossy(&end[..length]);
    let lines = Vec::from_iter(text.lines().skip(usize::from(start > 0)));
    Err(Fault::permanent(message).with_detail(lines.join("\n")))
}
