//! Names a process so that it can be recognised later, when its pid may be another's.

pub(crate) mod table;

use std::io;

use serde::{Deserialize, Serialize};

/// One process, among all that ever ran on any host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    host: String,
    boot: String,
    namespace: String,
    pid: u32,
    started: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    /// The process has exited, even if it is still a zombie, its pid is in use again or the host has
    /// rebooted.
    Dead,
    /// The process cannot be seen from here: it is on another host or in another pid namespace, or the
    /// process table cannot be read.
    Elsewhere,
}

impl ProcessId {
    pub fn current() -> io::Result<ProcessId> {
        ProcessId::of(std::process::id())
    }

    /// The process that has `pid` now.
    pub fn of(pid: u32) -> io::Result<ProcessId> {
        let entry = table::entry(pid)?
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("there is no process {pid}")))?;
        let (boot, namespace) = (table::boot()?, table::namespace()?);
        Ok(ProcessId { host: table::host(), boot, namespace, pid, started: entry.started })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn liveness(&self) -> Liveness {
        self.look().unwrap_or(Liveness::Elsewhere)
    }

    /// Whether the process was started since this host last booted.
    pub(crate) fn is_of_this_boot(&self) -> io::Result<bool> {
        Ok(self.boot == table::boot()?)
    }

    fn look(&self) -> io::Result<Liveness> {
        if self.host != table::host() {
            return Ok(Liveness::Elsewhere);
        }
        if !self.is_of_this_boot()? {
            return Ok(Liveness::Dead);
        }
        if self.namespace != table::namespace()? {
            return Ok(Liveness::Elsewhere);
        }
        Ok(match table::entry(self.pid)? {
            Some(entry) if entry.started == self.started && !entry.exited => Liveness::Alive,
            _ => Liveness::Dead,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_the_same_process_on_this_host_is_alive() {
        let me = ProcessId::current().unwrap();
        let other = || "other".to_owned();
        for (id, expected) in [
            (serde_json::from_str(&serde_json::to_string(&me).unwrap()).unwrap(), Liveness::Alive),
            (ProcessId { started: other(), ..me.clone() }, Liveness::Dead),
            (ProcessId { boot: other(), namespace: other(), ..me.clone() }, Liveness::Dead),
            (ProcessId { pid: u32::MAX, ..me.clone() }, Liveness::Dead),
            (ProcessId { host: other(), boot: other(), ..me.clone() }, Liveness::Elsewhere),
            (ProcessId { namespace: other(), ..me.clone() }, Liveness::Elsewhere),
        ] {
            assert_eq!(id.liveness(), expected, "{id:?}");
        }
    }

    #[test]
    fn a_zombie_is_dead() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let id = ProcessId::of(child.id()).unwrap();
        assert_eq!(id.liveness(), Liveness::Alive);
        drop(child.stdin.take());
        while !table::entry(id.pid()).unwrap().unwrap().exited {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(id.liveness(), Liveness::Dead);
        child.wait().unwrap();
        assert_eq!(id.liveness(), Liveness::Dead);
    }
}
