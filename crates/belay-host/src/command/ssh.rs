//! Speaks to `remote.sh` through the system's `ssh`.
//!
//! The remote command line is a constant, which reads `remote.sh` from stdin. The request follows
//! it there, as fields that are only ever read into variables.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use belay_core::provider::{BackoffKind, Context, Fault, Note, Wait};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::spec::SshTarget;
use super::transcript::{LOG_BYTES, OUTPUTS_BYTES, Transcript, last_line, tail};
use crate::supervisor::{JobResult, isolated};

const DRIVER: &str = include_str!("remote.sh");

/// Means the same to every login shell, `csh` and `fish` included.
const BOOTSTRAP: &str =
    r#"exec /bin/sh -c 'IFS= read -r belay_driver && eval "$(printf %b "$belay_driver")"'"#;

/// These come before the user's configuration, and so overrule it.
const OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "NoHostAuthenticationForLocalhost=no",
    // A master started here would be ended with the job's process group, while other jobs use it.
    "ControlMaster=no",
];

/// What `ssh` says, in lower case, about a host that may yet come up.
const STILL_BOOTING: [&str; 10] = [
    "connection refused",
    "timed out",
    "connection reset",
    "connection closed",
    "closed by remote host",
    "broken pipe",
    "could not resolve",
    "no route to host",
    "network is unreachable",
    "host is down",
];

/// How long a request that runs no script may take.
const REQUEST_LIMIT: Duration = Duration::from_secs(120);

/// A reply has about three bytes for each that it carries, after whatever the login shell prints.
pub const ANSWER_BYTES: u64 = 1 << 20;

/// One job of one call, on a remote host.
pub struct Remote<'a> {
    pub target: &'a SshTarget,
    pub call: &'a str,
    pub job: u32,
    pub grace: Duration,
}

pub struct SshReply {
    state: String,
    outputs: Vec<u8>,
    log: Vec<u8>,
}

impl SshReply {
    /// `None` unless `stdout` holds a complete reply. So no exit status is ever taken from `ssh` itself.
    pub fn parse(stdout: &[u8]) -> Option<SshReply> {
        let stdout = String::from_utf8_lossy(stdout);
        let (state, rest) = stdout.rsplit_once("\nbelay-state ")?.1.split_once("\nbelay-outputs\n")?;
        let (outputs, log) = rest.split_once("belay-end\n")?.0.split_once("belay-log\n")?;
        let decode = |dump: &str| hex::decode(dump.split_whitespace().collect::<String>()).ok();
        Some(SshReply { state: state.to_owned(), outputs: decode(outputs)?, log: decode(log)? })
    }

    pub fn into_transcript(self) -> Transcript {
        let ending = match self.state.strip_prefix("exited ").and_then(|status| status.parse().ok()) {
            Some(status) => JobResult::Exited(status),
            None if self.state == "not-started" => JobResult::NotStarted,
            None => JobResult::CutOff,
        };
        Transcript { ending, outputs: self.outputs, log: self.log }
    }
}

impl Remote<'_> {
    /// `ssh` and its arguments.
    pub fn program(&self) -> Vec<String> {
        let SshTarget { host, port, user, identity_file, known_hosts_file } = self.target;
        let quoted = |path: &String| format!("\"{}\"", path.replace('%', "%%"));
        let mut options: Vec<String> = OPTIONS.map(String::from).into();
        options.extend(port.iter().map(|port| format!("Port={port}")));
        options.extend(known_hosts_file.iter().map(|path| format!("UserKnownHostsFile={}", quoted(path))));
        if let Some(path) = identity_file {
            options.extend([format!("IdentityFile={}", quoted(path)), "IdentitiesOnly=yes".to_owned()]);
        }
        let mut program = vec!["ssh".to_owned(), "-T".to_owned()];
        program.extend(options.into_iter().map(|option| format!("-o{option}")));
        program.extend(user.iter().map(|user| format!("-l{user}")));
        program.extend(["--", host, BOOTSTRAP].map(String::from));
        program
    }

    /// What to give [`Remote::program`] on stdin.
    pub fn request(&self, verb: &str, arguments: &[String]) -> Vec<u8> {
        let numbers =
            [self.job.into(), OUTPUTS_BYTES, LOG_BYTES, self.grace.as_secs(), arguments.len() as u64];
        let numbers = numbers.map(|number| number.to_string());
        let rest = numbers.iter().chain(arguments).map(String::as_str);
        let mut request = Vec::new();
        for field in [DRIVER, verb, self.call].into_iter().chain(rest) {
            for byte in field.bytes() {
                match byte {
                    b' '..=b'~' if byte != b'\\' => request.push(byte),
                    _ => request.extend(format!("\\0{byte:03o}").bytes()),
                }
            }
            request.push(b'\n');
        }
        request
    }

    /// Waits for the host, and makes the job's folder there. False if `directory` does not exist.
    pub async fn prepare(&self, directory: &str, limit: Duration, cx: &dyn Context) -> Result<bool, Fault> {
        // Nothing has started, so this wait may be given up when the operation starts to roll back.
        let answer =
            self.retry_request("prepare", &[directory.to_owned()], BackoffKind::Retry, limit, cx).await?;
        Ok(answer.state != "no-directory")
    }

    /// Ends the job unless it has succeeded, and tells how far it got.
    pub async fn collect(&self, limit: Duration, cx: &dyn Context) -> Result<Transcript, Fault> {
        self.retry_request("collect", &[], BackoffKind::Poll, limit, cx).await.map(SshReply::into_transcript)
    }

    pub async fn forget(&self, limit: Duration, cx: &dyn Context) -> Result<(), Fault> {
        self.retry_request("forget", &[], BackoffKind::Poll, limit, cx).await.map(drop)
    }

    async fn retry_request(
        &self,
        verb: &str,
        arguments: &[String],
        backoff: BackoffKind,
        limit: Duration,
        cx: &dyn Context,
    ) -> Result<SshReply, Fault> {
        let host = &self.target.host;
        let mut wait = Wait::new(backoff, limit, format!("`{host}` to accept ssh connections"));
        let began = Instant::now();
        let mut note = Some(Note::Message(format!("waiting for `{host}` to accept ssh connections")));
        loop {
            let fault = match self.ask(verb, arguments).await {
                Err(fault) if fault.may_pass() => fault,
                answer => return answer,
            };
            note.take().into_iter().for_each(|note| cx.note(note));
            let paused = if began.elapsed() < limit {
                cx.pause(&mut wait).await
            } else {
                Err(Fault::permanent(format!("gave up waiting for `{host}` after {} s", limit.as_secs())))
            };
            if let Err(stop) = paused {
                let message = format!("{}: {}", stop.message, fault.message);
                return Err(Fault { kind: stop.kind, message, detail: fault.detail });
            }
        }
    }

    async fn ask(&self, verb: &str, arguments: &[String]) -> Result<SshReply, Fault> {
        let output = match timeout(REQUEST_LIMIT, self.exchange(self.request(verb, arguments))).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => {
                return Err(Fault::permanent(format!(
                    "cannot run `ssh`: {error}; is OpenSSH's client installed?"
                )));
            }
            Err(_) => return Err(Fault::transient("the host stopped answering")),
        };
        SshReply::parse(&output.stdout)
            .ok_or_else(|| diagnose(&self.target.host, output.status.code(), tail(&output.stderr)))
    }

    async fn exchange(&self, request: Vec<u8>) -> io::Result<Output> {
        let mut child = isolated("ssh")
            .args(self.program().into_iter().skip(1))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        // A write fails only if `ssh` has ended, and then its own error says more.
        let send = async move { stdin.write_all(&request).await };
        tokio::join!(send, child.wait_with_output()).1
    }
}

/// Why `ssh` brought no reply. The fault is transient if the host may yet come up.
fn diagnose(host: &str, status: Option<i32>, stderr: String) -> Fault {
    let lower = stderr.to_lowercase();
    let said = last_line(&stderr).unwrap_or("ssh gave no reason");
    let fault = if status != Some(255) {
        Fault::permanent(format!("cannot run commands on `{host}`: {said}"))
    } else if lower.contains("host identification has changed") {
        Fault::permanent(format!(
            "the host key of `{host}` differs from the known one; if the host was rebuilt, check its new \
             key and replace the old one in `KnownHostsFile` or your known_hosts"
        ))
    } else if lower.contains("host key verification failed") {
        Fault::permanent(format!(
            "the host key of `{host}` is not known; check it and add it to `KnownHostsFile` or your known_hosts"
        ))
    } else if lower.contains("permission denied (") || lower.contains("too many authentication failures") {
        Fault::permanent(format!(
            "`{host}` refused the login; check `User`, and name an authorized key in `IdentityFile` or add \
             it to your ssh agent, since belay never asks for a password"
        ))
    } else if lower.is_empty() || STILL_BOOTING.iter().any(|sign| lower.contains(sign)) {
        Fault::transient(said)
    } else {
        Fault::permanent(format!("cannot connect to `{host}`: {said}"))
    };
    fault.with_detail(stderr)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_may_come_up_is_waited_for() {
        for (stderr, waits) in [
            ("ssh: Could not resolve hostname node: Name or service not known", true),
            ("ssh: connect to host node port 22: Connection timed out", true),
            ("kex_exchange_identification: read: Connection reset by peer", true),
            ("Host key verification failed.\nConnection closed by UNKNOWN port 65535", false),
            ("config: line 3: Bad configuration option: prot", false),
        ] {
            assert_eq!(diagnose("node", Some(255), stderr.to_owned()).may_pass(), waits, "{stderr}");
        }
    }

    #[test]
    fn an_answer_is_found_after_a_greeting_and_only_when_whole() {
        let stdout = b"Welcome\nbelay-state exited 3\nbelay-outputs\n 41 3d\n 31\nbelay-log\nbelay-end\n";
        let transcript = SshReply::parse(stdout).unwrap().into_transcript();
        assert_eq!((transcript.ending, transcript.outputs.as_slice()), (JobResult::Exited(3), &b"A=1"[..]));
        assert!((0..stdout.len()).all(|length| SshReply::parse(&stdout[..length]).is_none()));
    }
}
