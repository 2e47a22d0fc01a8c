//! Child processes that cannot outlive the lab.

use std::fs::{self, OpenOptions};
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::paths;
use crate::wait::{give_up, seconds, wait_until, wait_up_to};

/// A shell that runs a script once we let go of its input. The kernel closes that pipe however we end, even by
/// `kill -9`, and in a process group of its own the shell is out of the reach of Ctrl-C.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn arm(script: &str, argument: &Path) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg("evenkeel-lab-watchdog").arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self(shell.spawn().context("cannot start sh")?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// Starts the command in the process group of a watchdog, which ends it along with whatever it has started.
fn supervise(command: &mut Command) -> Result<(Child, Watchdog)> {
    let watchdog = Watchdog::arm("kill -KILL 0", Path::new(command.get_program()))?;
    let child = command.process_group(watchdog.0.id().try_into()?).spawn();
    Ok((child.with_context(|| format!("cannot start {:?}", command.get_program()))?, watchdog))
}

/// A program running in the background, with both of its outputs in a log. Dropping it kills it.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _watchdog: Watchdog,
}

impl Process {
    /// A process that is started again under the same name adds to the same log.
    pub fn start(name: &str, command: &mut Command) -> Result<Self> {
        let log = paths::logs()?.join(format!("{name}.log"));
        let file = OpenOptions::new().create(true).append(true).open(&log)?;
        let (child, watchdog) = supervise(command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file))?;
        Ok(Self { name: name.to_owned(), child, log, _watchdog: watchdog })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        read_lossy(&self.log)
    }

    /// Fails once the process has ended, and makes a surrounding [`wait_until`] stop waiting.
    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => Err(give_up(anyhow!("{} ended with {status}:\n{}", self.name, tail(&self.log, 20)))),
        }
    }

    /// Sends a signal by its name: `TERM`, `INT`, `STOP`, `CONT`.
    pub fn signal(&mut self, signal: &str) -> Result<()> {
        self.check_alive()?;
        run(Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", self.id())))?.success().map(drop)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_until(&format!("{} ends", self.name), || self.child.try_wait()?.context("it still runs"))
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal("TERM")?;
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a command left behind.
#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    /// Absent when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The standard output of a command that exited with 0.
    pub fn success(self) -> Result<String> {
        Ok(self.exits_with(0)?.stdout)
    }

    pub fn exits_with(self, expected: i32) -> Result<Self> {
        let Self { command, code, stdout, stderr } = &self;
        ensure!(*code == Some(expected), "`{command}` exited with {code:?}, not {expected}:\n{stdout}{stderr}");
        Ok(self)
    }

    pub fn json(self) -> Result<serde_json::Value> {
        let stdout = self.success()?;
        serde_json::from_str(&stdout).with_context(|| format!("not JSON:\n{stdout}"))
    }
}

/// Runs a command to its end, with no input.
pub fn run(command: &mut Command) -> Result<Outcome> {
    run_with_input(command, "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> Result<Outcome> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    // Files, unlike pipes, never fill up and block the child.
    let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let (mut child, _watchdog) =
        supervise(command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?))?;
    let status = wait_up_to(seconds(600), &format!("`{line}` ends"), || child.try_wait()?.context("it still runs"))?;
    Ok(Outcome { command: line, code: status.code(), stdout: reread(stdout)?, stderr: reread(stderr)? })
}

fn reread(mut file: fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The last lines of a log.
pub fn tail(path: &Path, count: usize) -> String {
    let text = read_lossy(path);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
