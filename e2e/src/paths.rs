//! Where things are: the repository, fetched programs, logs and scratch space.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};

use crate::locked;
use crate::process::Watchdog;

const RUNS_WITH_LOGS_KEPT: usize = 20;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is a folder of the repository")
}

/// Has `e2e/setup` fetch something, unless it is in the cache, and returns its folder.
pub fn fetch(arguments: &[&str]) -> Result<PathBuf> {
    let output = Command::new(repository().join("e2e/setup")).args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`e2e/setup {}` failed", arguments.join(" "));
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// A fetched program: `java`, `kubectl`, `helm`, `kustomize`, `lua`, `openssl` or one of the servers.
pub fn program(name: &str) -> Result<PathBuf> {
    static FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);
    Ok(remember(&FOLDER, || fetch(&["servers"]))?.join(name))
}

/// The folder for this run's logs, which stay after it.
pub fn logs() -> Result<PathBuf> {
    static FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);
    remember(&FOLDER, || {
        let all = repository().join("target/lab-logs");
        let folder = all.join(format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), std::process::id()));
        fs::create_dir_all(&folder)?;
        let mut runs: Vec<_> = fs::read_dir(&all)?.flatten().map(|entry| entry.path()).collect();
        runs.sort();
        for old in runs.iter().rev().skip(RUNS_WITH_LOGS_KEPT) {
            let _ = fs::remove_dir_all(old);
        }
        Ok(folder)
    })
}

fn remember(slot: &Mutex<Option<PathBuf>>, find: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf> {
    let mut slot = locked(slot);
    match &*slot {
        Some(path) => Ok(path.clone()),
        None => Ok(slot.insert(find()?).clone()),
    }
}

/// `prefix` with a number that no other name of this run has.
pub fn unique_name(prefix: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A temporary folder that goes when it is dropped, or when this process ends in any way.
pub struct Scratch {
    path: PathBuf,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    /// For Kafka's logs. Brokers report how full their volume is, and a developer's disk may be past any limit.
    pub fn in_memory() -> Result<Self> {
        Self::new_in(Path::new("/dev/shm"))
    }

    fn new_in(parent: &Path) -> Result<Self> {
        let path = tempfile::Builder::new().prefix("evenkeel-lab-").tempdir_in(parent)?.keep();
        // The second try is for a server that was still dying, and writing, during the first.
        let watchdog = Watchdog::arm(r#"rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#, &path)?;
        Ok(Self { path, _watchdog: watchdog })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Writes a file in one step, so that a server that watches it never reads half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let (draft, path) = (self.path(&format!("{name}.draft")), self.path(name));
        fs::write(&draft, content)
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("writing {path:?}"))?;
        Ok(path)
    }
}
