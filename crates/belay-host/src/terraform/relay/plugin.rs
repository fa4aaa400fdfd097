//! One process of a provider.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_core::provider::Fault;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, TE};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdin};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::grpc::{self, GrpcBody, broken};
use super::wire::{Protocol, Rpc};
use crate::supervisor::isolated;

/// A provider outlives its host unless it is killed. This kills it when belay's end of the pipe closes.
const TETHER: &str =
    r#"exec 3<&0; { read -r _ <&3 || kill -KILL $$; } >/dev/null 2>&1 & exec "$0" </dev/null 3<&-"#;
/// A provider runs only if it is given this.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const STARTING: Duration = Duration::from_secs(120);
const STOPPING: Duration = Duration::from_secs(2);

/// Where a Terraform runs, and so where its providers must.
#[derive(Clone)]
pub struct Surroundings {
    pub directory: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

pub struct Plugin {
    pub protocol: Protocol,
    channel: SendRequest<GrpcBody>,
    process: Mutex<(Child, ChildStdin)>,
    /// The first line of a crash report.
    crash: Arc<OnceLock<String>>,
}

impl Plugin {
    /// The provider makes its socket in `sockets`.
    pub async fn start(program: &Path, within: &Surroundings, sockets: &Path) -> Result<Plugin, Fault> {
        let failed = |why: String| Fault::permanent(format!("cannot start `{}`: {why}", program.display()));
        let mut child = isolated("/bin/sh")
            .args(["-c", TETHER])
            .arg(program)
            .env_clear()
            // Nobody reads a provider's log, and writing it can take longer than the work.
            .envs([("TF_LOG_SDK", "off"), ("TF_LOG_PROVIDER", "off")])
            .envs(within.environment.iter().cloned())
            .env_remove("TF_REATTACH_PROVIDERS")
            .envs([("TF_PLUGIN_MAGIC_COOKIE", COOKIE), ("PLUGIN_PROTOCOL_VERSIONS", "5,6")])
            .env("PLUGIN_UNIX_SOCKET_DIR", sockets)
            .current_dir(&within.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| failed(error.to_string()))?;
        let (Some(tether), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(failed("it has no pipes".to_owned()));
        };
        let crash = Arc::new(OnceLock::new());
        tokio::spawn(drain(stderr, crash.clone()));
        let (mut stdout, mut greeting) = (BufReader::new(stdout), String::new());
        let greeted = timeout(STARTING, stdout.read_line(&mut greeting)).await;
        greeted
            .map_err(|_| failed("it did not answer".to_owned()))?
            .map_err(|error| failed(error.to_string()))?;
        tokio::spawn(drain(stdout, crash.clone()));
        let (protocol, socket) = match greeting.trim().split('|').collect::<Vec<_>>()[..] {
            [_, "5", "unix", socket, "grpc", ..] => (Protocol::Five, socket),
            [_, "6", "unix", socket, "grpc", ..] => (Protocol::Six, socket),
            _ => return Err(failed("it does not speak Terraform's plugin protocol 5 or 6".to_owned())),
        };
        let stream = UnixStream::connect(socket).await.map_err(|error| failed(error.to_string()))?;
        let (channel, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(|error| failed(error.to_string()))?;
        tokio::spawn(connection);
        let plugin = Plugin { protocol, channel, process: Mutex::new((child, tether)), crash };
        // What the provider prints goes to this stream, and blocks it unless someone reads.
        let printed = plugin.send("/plugin.GRPCStdio/StreamStdio", grpc::body(&[]));
        tokio::spawn(async move {
            let Ok(mut printed) = printed.await else { return };
            while printed.frame().await.is_some_and(|frame| frame.is_ok()) {}
        });
        Ok(plugin)
    }

    /// Passes a call on as it is.
    pub fn send(
        &self,
        path: &str,
        body: GrpcBody,
    ) -> impl Future<Output = Result<Response<Incoming>, Fault>> + use<> {
        let request = Request::post(format!("http://provider{path}"));
        let request = request.header(CONTENT_TYPE, grpc::MEDIA_TYPE).header(TE, "trailers").body(body);
        let mut channel = self.channel.clone();
        async move { channel.send_request(request.map_err(broken)?).await.map_err(broken) }
    }

    /// `None` if the provider does not have the method.
    pub async fn try_call(&self, rpc: Rpc, message: &[u8]) -> Result<Option<Bytes>, Fault> {
        let response = self.send(&rpc.path(self.protocol), grpc::body(message));
        async { grpc::reply_message(response.await?).await }.await.map_err(|fault| match self.crash.get() {
            Some(crash) => Fault::permanent(format!("the provider crashed: {crash}")),
            None => fault,
        })
    }

    pub async fn call(&self, rpc: Rpc, message: &[u8]) -> Result<Bytes, Fault> {
        let absent = || broken(format!("it has no method {}", rpc.path(self.protocol)));
        self.try_call(rpc, message).await?.ok_or_else(absent)
    }

    /// Every step may fail, since the process may have died. The tether kills one that is still there.
    pub async fn end(&self) {
        let (child, tether) = &mut *self.process.lock().await;
        let asked = async {
            drop(self.send("/plugin.GRPCController/Shutdown", grpc::body(&[])).await);
            child.wait().await
        };
        if timeout(STOPPING, asked).await.is_ok() || child.kill().await.is_ok() {
            drop(tether.write_all(b"ended\n").await);
        }
    }
}

/// A provider blocks on a pipe that nobody reads.
async fn drain(pipe: impl AsyncRead + Unpin, crash: Arc<OnceLock<String>>) {
    let mut lines = BufReader::new(pipe).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        if line.starts_with(b"panic: ") {
            crash.get_or_init(|| String::from_utf8_lossy(&line).into_owned());
        }
    }
}
