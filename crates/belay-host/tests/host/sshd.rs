//! A real `sshd` on loopback, with its own keys and configuration.
//!
//! The test holds the port and hands each connection to `sshd -i`, so no port is raced for and no
//! daemon is left behind.

use std::fs::{self, File};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

pub struct Sshd {
    folder: TempDir,
    port: u16,
    socket: Option<TcpSocket>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Sshd {
    pub fn start() -> Sshd {
        let mut sshd = Sshd::booting();
        sshd.listen();
        sshd
    }

    /// Refuses connections until it is told to listen.
    pub fn booting() -> Sshd {
        if rustix::process::geteuid().is_root() {
            // Run as root, `sshd` insists on this empty folder, which its service unit would make.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let sshd = Sshd { folder, port, socket: Some(socket), connections: Arc::default() };
        for key in ["host", "user key", "stranger"] {
            let mut keygen = Command::new("ssh-keygen");
            let status = keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(sshd.path(key)).status();
            assert!(status.expect("these tests need OpenSSH's `ssh-keygen`").success());
        }
        sshd.trust("host");
        fs::create_dir(sshd.temporary_folder()).unwrap();
        let config = format!(
            "HostKey {0}/host\nAuthorizedKeysFile \"{0}/user key.pub\"\nSetEnv TMPDIR={0}/tmp HOME={0}\n\
             StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
             KexAlgorithms curve25519-sha256\n",
            sshd.folder.path().display()
        );
        fs::write(sshd.path("config"), config).unwrap();
        sshd
    }

    pub fn listen(&mut self) {
        let listener = self.socket.take().unwrap().listen(64).unwrap();
        let (program, config, log) =
            (program(), self.path("config"), File::create(self.path("log")).unwrap());
        let connections = self.connections.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = stream.into_std().unwrap();
                stream.set_nodelay(true).unwrap();
                let end = || OwnedFd::from(stream.try_clone().unwrap());
                let mut sshd = tokio::process::Command::new(&program);
                sshd.args(["-i", "-e", "-f"]).arg(&config).stdin(end()).stdout(end());
                let mut child = sshd.stderr(log.try_clone().unwrap()).spawn().unwrap();
                connections.lock().unwrap().push(stream.try_clone().unwrap());
                tokio::spawn(async move { (child.wait().await, stream.shutdown(Shutdown::Both)) });
            }
        });
    }

    /// Makes the client expect `key` of this server.
    pub fn trust(&self, key: &str) {
        let public = fs::read_to_string(self.path(&format!("{key}.pub"))).unwrap();
        fs::write(self.path("known 100%"), format!("[127.0.0.1]:{} {public}", self.port)).unwrap();
    }

    pub fn connections_so_far(&self) -> usize {
        self.connections.lock().unwrap().len()
    }

    pub fn cut_last_connection(&self) {
        self.connections.lock().unwrap().last().unwrap().shutdown(Shutdown::Both).unwrap();
    }

    pub fn properties(&self) -> Json {
        let (key, known) = (self.path("user key"), self.path("known 100%"));
        json!({"Host": "127.0.0.1", "Port": self.port, "IdentityFile": key, "KnownHostsFile": known})
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The sessions' `TMPDIR`.
    pub fn temporary_folder(&self) -> PathBuf {
        self.path("tmp")
    }
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([Path::new("/usr/sbin").to_owned()]);
    let found = folders.map(|folder| folder.join("sshd")).find(|sshd| sshd.is_absolute() && sshd.is_file());
    found.expect("these tests need OpenSSH's `sshd`, on PATH or in /usr/sbin")
}
