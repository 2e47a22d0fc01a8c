//! A Kerberos login, as the GSSAPI library takes it: by the names of a keytab and of a ticket cache.

use std::{ffi::CString, fs::File, io::Write, os::fd::AsRawFd};

use sha2::{Digest, Sha256};

use crate::model::connection::Keytab;

/// What every keytab starts with.
const MAGIC: u8 = 5;

pub struct OpenKeytab {
    pub path: CString,
    /// Its tickets stay in memory, and never replace the user's own. Only the same keys and principal lead to them, so no
    /// policy gets another's.
    pub cache: CString,
    _file: Option<File>,
}

impl OpenKeytab {
    pub fn new(keytab: &Keytab, principal: Option<&str>) -> Result<Self, String> {
        let (path, identity, file) = match keytab {
            Keytab::File(path) => (path.clone(), path.as_bytes(), None),
            Keytab::Secret(keys) if keys.expose().first() != Some(&MAGIC) => {
                return Err(
                    "keytabSecret holds no keytab; make it with kubectl create secret generic --from-file".into()
                );
            }
            Keytab::Secret(keys) => {
                // A pod's other folders are read-only. The file has no name, and is never on a disk.
                let file =
                    tempfile::tempfile_in("/dev/shm").and_then(|mut it| it.write_all(keys.expose()).map(|()| it));
                let file = file.map_err(|error| format!("cannot keep the keytab in /dev/shm: {error}"))?;
                (format!("/proc/self/fd/{}", file.as_raw_fd()), &keys.expose()[..], Some(file))
            }
        };
        let cache = format!("MEMORY:{:x}{}", Sha256::digest(identity), principal.unwrap_or_default());
        let text = |text| CString::new(text).map_err(|_| "the principal or the keytab's path holds a NUL character");
        Ok(Self { path: text(path)?, cache: text(cache)?, _file: file })
    }
}
