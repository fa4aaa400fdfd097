//! Reads the host's process table: from `/proc` on Linux, and through `ps` elsewhere.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process, test_kill_process_group};

const HAS_PROC: bool = cfg!(target_os = "linux");

#[derive(Debug)]
pub struct ProcessEntry {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    /// The process is a zombie, which holds its pid but does nothing.
    pub exited: bool,
    /// Its start time, good only for comparing.
    pub started: String,
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn boot() -> io::Result<String> {
    let id = if HAS_PROC {
        fs::read_to_string("/proc/sys/kernel/random/boot_id")?
    } else {
        output_of("/usr/sbin/sysctl", &["-n", "kern.bootsessionuuid"])?
    };
    Ok(id.trim().to_owned())
}

/// Empty where the system has no pid namespaces.
pub fn namespace() -> io::Result<String> {
    match fs::read_link("/proc/self/ns/pid") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        link => Ok(link?.to_string_lossy().into_owned()),
    }
}

/// `None` for a number that names no single process, and for init, whose negative means "all".
pub fn signal_target(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok()?).filter(|pid| !pid.is_init())
}

pub fn entry(pid: u32) -> io::Result<Option<ProcessEntry>> {
    let found = if HAS_PROC { from_proc(pid)? } else { from_ps(&["-p", &pid.to_string()])?.pop() };
    // `hidepid` hides other users' processes from the table, and a hidden process must not count as dead.
    if found.is_none() && signal_target(pid).is_some_and(|pid| test_kill_process(pid) == Err(Errno::PERM)) {
        return Err(Errno::PERM.into());
    }
    Ok(found)
}

/// The processes in `group` that have not exited.
pub fn members(group: u32) -> io::Result<Vec<u32>> {
    Ok(entries_of(group)?.iter().map(|entry| entry.pid).collect())
}

pub fn entries_of(group: u32) -> io::Result<Vec<ProcessEntry>> {
    if signal_target(group).is_none_or(|group| test_kill_process_group(group) == Err(Errno::SRCH)) {
        return Ok(Vec::new());
    }
    let entries: Vec<_> = if HAS_PROC {
        let pids = fs::read_dir("/proc")?.filter_map(|item| item.ok()?.file_name().to_str()?.parse().ok());
        pids.filter_map(|pid| from_proc(pid).ok()?).collect()
    } else {
        from_ps(&["-A"])?
    };
    Ok(entries.into_iter().filter(|entry| entry.group == group && !entry.exited).collect())
}

/// Whether the process can be seen to have been started with `setting`, a `NAME=value`.
pub fn was_started_with(pid: u32, setting: &str) -> bool {
    if HAS_PROC {
        let environment = fs::read(format!("/proc/{pid}/environ"));
        environment.is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == setting.as_bytes()))
    } else {
        let line = output_of("/bin/ps", &["-Eww", "-o", "command=", "-p", &pid.to_string()]);
        line.is_ok_and(|line| line.replace('\n', " ").contains(&format!(" {setting} ")))
    }
}

/// The folder that a process runs in, and the environment that it was started with. Only `/proc` tells them.
pub fn surroundings(pid: i32) -> Option<(PathBuf, Vec<(OsString, OsString)>)> {
    let pair = |setting: &[u8]| {
        let (name, value) = setting.split_at(setting.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = environment.split(|&byte| byte == 0).filter_map(pair).collect();
    Some((fs::read_link(format!("/proc/{pid}/cwd")).ok()?, environment))
}

fn from_proc(pid: u32) -> io::Result<Option<ProcessEntry>> {
    let stat = match fs::read(format!("/proc/{pid}/stat")) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH)) => {
            return Ok(None);
        }
        stat => stat?,
    };
    let entry = parse_stat(pid, &String::from_utf8_lossy(&stat));
    entry.map(Some).ok_or_else(|| io::Error::other(format!("cannot understand /proc/{pid}/stat")))
}

fn parse_stat(pid: u32, stat: &str) -> Option<ProcessEntry> {
    // The program's name comes first, and may itself hold spaces and brackets.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    Some(ProcessEntry {
        pid,
        parent: fields.get(1)?.parse().ok()?,
        // A process that is being reaped shows group -1.
        group: fields.get(2)?.parse().unwrap_or(0),
        exited: matches!(*fields.first()?, "Z" | "X"),
        started: (*fields.get(19)?).to_owned(),
    })
}

fn from_ps(selection: &[&str]) -> io::Result<Vec<ProcessEntry>> {
    let columns = ["-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=", "-o", "lstart="];
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        Some(ProcessEntry {
            pid: fields.next()?.parse().ok()?,
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            exited: fields.next()?.starts_with('Z'),
            started: fields.collect::<Vec<_>>().join(" "),
        })
    };
    Ok(output_of("/bin/ps", &[selection, &columns].concat())?.lines().filter_map(parse).collect())
}

fn output_of(program: &str, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new(program).args(arguments).env("LC_ALL", "C").env("TZ", "UTC").output()?;
    // `ps` also exits 1 when nothing matches, but then it says nothing.
    if !output.status.success() && (output.status.code().is_none() || !output.stderr.is_empty()) {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{program} failed: {}", complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_name_cannot_shift_the_fields() {
        let stat = "7 (a) Z 1 (b) S 1 42 42 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 12345 0";
        let entry = parse_stat(7, stat).unwrap();
        assert_eq!((entry.group, entry.exited, entry.started.as_str()), (42, false, "12345"));
    }

    #[test]
    fn ps_tells_the_same_as_the_kernel() {
        let me = from_ps(&["-p", &std::process::id().to_string()]).unwrap().pop().unwrap();
        let group = rustix::process::getpgrp().as_raw_nonzero().get().unsigned_abs();
        assert_eq!((me.pid, me.group, me.exited), (std::process::id(), group, false));
        assert!(me.started.contains(':'), "{me:?}");
    }
}
