//! Keeps a SQLite store off network file systems.
//!
//! SQLite's write-ahead log needs memory that all processes share, so two hosts would corrupt the file.

use std::path::Path;

use crate::error::{Error, Result};

/// `path` need not exist yet.
pub(crate) fn require_local(path: &Path) -> Result<()> {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    // Whatever keeps the file system from being read is reported when the file is opened.
    let found = absolute.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    match found.as_ref().and_then(network_kind) {
        Some(kind) => Err(Error::OnNetwork { path: path.display().to_string(), kind }),
        None => Ok(()),
    }
}

/// The numbers are those of statfs(2).
#[cfg(target_os = "linux")]
fn network_kind(file_system: &rustix::fs::StatFs) -> Option<&'static str> {
    match file_system.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => Some("SMB"),
        0x00c3_6400 => Some("Ceph"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn network_kind(file_system: &rustix::fs::StatFs) -> Option<&'static str> {
    let name = file_system.f_fstypename.iter().map(|&letter| letter as u8).take_while(|&letter| letter != 0);
    match name.collect::<Vec<_>>().as_slice() {
        b"nfs" => Some("NFS"),
        b"smbfs" => Some("SMB"),
        b"afpfs" => Some("AFP"),
        b"webdav" => Some("WebDAV"),
        _ => None,
    }
}
