//! Standard output, error and input. Unlike `println!`, nothing here panics when its reader has gone.

use std::{
    fmt::Display,
    io::{self, BufRead, BufWriter, Read, Write},
};

use console::style;

use super::Failure;
use crate::report::text::printable;

/// A reader that has seen enough, such as `head`, is no failure. A full disk is one.
pub fn print(view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    print_if_heard(view).map(drop)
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
pub fn confirm(question: &str) -> Option<bool> {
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
