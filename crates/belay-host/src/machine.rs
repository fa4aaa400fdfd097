//! This machine, as the engine sees it: its processes, its clock, and its notifications.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use belay_core::Value;
use belay_core::ids::Timestamp;
use belay_core::model::Recipient;
use belay_core::outside::{Host, Owner};
use belay_core::provider::Fault;
use belay_core::verification::CheckCommand;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;

use crate::process::{Liveness, ProcessId};
use crate::supervisor::isolated;

const POST_LIMIT: Duration = Duration::from_secs(10);
const COMMAND_LIMIT: Duration = Duration::from_secs(30);

pub struct ThisMachine {
    owner: Owner,
}

impl ThisMachine {
    pub fn new() -> io::Result<ThisMachine> {
        let id = ProcessId::current()?;
        // A container's own name changes with each start, although its files may not.
        let host = std::env::var("BELAY_HOST")
            .ok()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| id.host().to_owned());
        Ok(ThisMachine { owner: Owner { host, pid: id.pid(), proof: serde_json::to_string(&id)? } })
    }
}

#[async_trait]
impl Host for ThisMachine {
    fn owner(&self) -> Owner {
        self.owner.clone()
    }

    fn is_dead(&self, owner: &Owner) -> bool {
        serde_json::from_str::<ProcessId>(&owner.proof)
            .is_ok_and(|id| matches!(id.liveness(), Liveness::Dead))
    }

    fn now(&self) -> Timestamp {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp(i64::try_from(elapsed.as_millis()).unwrap_or(i64::MAX))
    }

    fn random(&self) -> u128 {
        uuid::Uuid::new_v4().as_u128()
    }

    async fn notify(&self, recipient: &Recipient, body: &str) -> Result<(), Fault> {
        match recipient {
            Recipient::Url(url) => post(url, body).await,
            Recipient::Command { script, folder } => run(script, folder, body).await,
        }
    }

    async fn check(&self, command: &CheckCommand, environment: &[(String, Value)]) -> Result<(), Fault> {
        crate::check::run(command, environment).await
    }
}

/// Why `url` cannot be notified, if it cannot. The answer does not quote it: it may hold a token.
pub fn check_url(url: &str) -> Result<(), String> {
    match reqwest::Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        Ok(_) => Err("it must start with http:// or https://".into()),
        Err(error) => Err(error.to_string()),
    }
}

async fn post(url: &Value, body: &str) -> Result<(), Fault> {
    let url = url.expose_text().unwrap_or_default();
    let host =
        reqwest::Url::parse(&url).ok().and_then(|url| url.host_str().map(String::from)).unwrap_or_default();
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        Fault::transient(format!(
            "the POST to {host} failed: {}",
            causes.last().map(ToString::to_string).unwrap_or_default()
        ))
    };
    // A redirect would turn the POST into a GET, and its success would tell nobody anything.
    let client = reqwest::Client::builder().timeout(POST_LIMIT).redirect(reqwest::redirect::Policy::none());
    let request =
        client.build().map_err(failed)?.post(url.as_ref()).header("content-type", "application/json");
    let status = request.body(body.to_owned()).send().await.map_err(failed)?.status();
    if status.is_success() {
        Ok(())
    } else {
        Err(Fault::transient(format!("{host} answered the POST with {status}")))
    }
}

async fn run(script: &Value, folder: &Path, body: &str) -> Result<(), Fault> {
    let failed = |error: io::Error| Fault::transient(format!("the command could not be run: {error}"));
    let mut command = isolated("/bin/sh");
    command.arg("-c").arg(script.expose_text().unwrap_or_default().as_ref());
    // The command may be run by a recovery, long after its folder was deleted.
    command.current_dir(if folder.is_dir() { folder } else { Path::new("/") });
    // A file, since a pipe would be held open by whatever the command leaves running.
    let stderr_file = tempfile::tempfile().map_err(failed)?;
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(stderr_file.try_clone().map_err(failed)?);
    let mut child = command.spawn().map_err(failed)?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    let finish = async {
        if let Some(mut input) = child.stdin.take() {
            match input.write_all(format!("{body}\n").as_bytes()).await {
                // The command need not read its stdin.
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        child.wait().await
    };
    match tokio::time::timeout(COMMAND_LIMIT, finish).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => {
            let mut said = [0; 400];
            let length = stderr_file.read_at(&mut said, 0).map_err(failed)?;
            let said = String::from_utf8_lossy(&said[..length]);
            let said = if said.trim().is_empty() { String::new() } else { format!(": {}", said.trim()) };
            Err(Fault::transient(format!("the command ended with {status}{said}")))
        }
        Ok(Err(error)) => Err(failed(error)),
        Err(_) => {
            group
                .map_or(Ok(()), |group| kill_process_group(group, Signal::KILL))
                .map_err(|error| failed(error.into()))?;
            Err(Fault::permanent(format!("the command was ended after {} s", COMMAND_LIMIT.as_secs())))
        }
    }
}
