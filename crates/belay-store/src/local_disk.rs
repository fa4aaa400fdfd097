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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_network_file_system_is_refused() {
        let folder = std::env::temp_dir();
        assert!(require_local(&folder.join("not/there/state.db")).is_ok());
        let mut file_system = rustix::fs::statfs(&folder).unwrap();
        for (number, kind) in [(0x6969, Some("NFS")), (0xff53_4d42_u32, Some("SMB")), (0xef53, None)] {
            file_system.f_type = number as _;
            assert_eq!(network_kind(&file_system), kind);
        }
    }
}
