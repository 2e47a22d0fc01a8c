//! A small file system for one log dir, which a scenario can fill. It is a tmpfs in a user namespace, so it needs no
//! root, only its broker has it mounted, and it ends with that broker's process.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Carries over the files that make the dir a formatted one.
const MOUNT_AND_RUN: &str = r#"
set -e
cp -a "$2" "$2.formatted"
mount -t tmpfs -o "size=$1" tmpfs "$2"
mv "$2.formatted"/* "$2"
rmdir "$2.formatted"
shift 2
exec "$@"
"#;

/// The same command, with a new volume of this size mounted on `dir`.
pub(super) fn with_volume(command: &Command, dir: &Path, bytes: u64) -> Command {
    let mut wrapped = Command::new("unshare");
    wrapped.args(["--map-root-user", "--mount", "sh", "-c", MOUNT_AND_RUN, "sh", &bytes.to_string()]).arg(dir);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        wrapped.current_dir(folder);
    }
    wrapped
}

/// Where the lab finds what that process sees at `dir`.
pub(super) fn from_outside(process: u32, dir: &Path) -> PathBuf {
    format!("/proc/{process}/root{}", dir.display()).into()
}
