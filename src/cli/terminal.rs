//! Standard output, error and input. Unlike `println!`, nothing here panics when its reader has gone.

use std::{
    fmt::Display,
    io::{self, BufRead, BufWriter, Read, Write},
};

use console::style;

use super::{Failure, Output};
use crate::report::{json, printable};

/// A reader that has seen enough, such as `head`, is no failure. A full disk is one.
pub fn print(view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    print_if_heard(view).map(drop)
}

pub fn show(
    output: Output,
    value: &impl serde::Serialize,
    view: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Failure> {
    print(|out| if output == Output::Json { json::pretty(out, value) } else { view(out) })
}

/// What a person should see before a question. It leaves standard output to the JSON, where that is asked for.
pub fn preview(output: Output, view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    match output {
        Output::Table => print(view),
        Output::Json => view(&mut io::stderr().lock()).or(Ok(())),
    }
}

/// Fails unless `--yes` was given, or a person says yes.
pub fn agree(yes: bool, question: &str) -> Result<(), Failure> {
    match if yes { Some(true) } else { confirm(question) } {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::because("not agreed, so nothing was changed")),
        None => Err(Failure::Input("nobody answered, so nothing was changed; --yes skips the question".to_owned())),
    }
}

/// Tells whether anyone still reads the output.
pub fn print_if_heard(view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<bool, Failure> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match view(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::Failed(format!("cannot write to standard output: {error}"))),
    }
}

pub fn say(message: impl Display) {
    labelled("", message);
}

pub fn warn(message: impl Display) {
    labelled(style("warning: ").yellow().for_stderr(), message);
}

pub fn error(message: impl Display) {
    labelled(style("error: ").red().bold().for_stderr(), message);
}

fn labelled(label: impl Display, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{label}{}", lines.join("\n"));
}

/// Absent when there is nobody to answer.
fn confirm(question: &str) -> Option<bool> {
    const LONGEST_ANSWER: u64 = 100;
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    match io::stdin().lock().take(LONGEST_ANSWER).read_line(&mut answer) {
        Ok(1..) => Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")),
        _ => {
            say("");
            None
        }
    }
}
