//! Shows how a run is going: a bar on a terminal, and plain lines in a log.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    cli::terminal,
    model::status::{Reason, Status},
    report::{self, printable},
};

/// In a log, how often a run that goes on in the same way gets a line.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Meter {
    /// Hidden when standard error is no terminal.
    bar: ProgressBar,
    last_line: Option<(Reason, Instant)>,
    warned: Vec<String>,
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} [{bar:20}] {prefix}\n  {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::new(100).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { bar, last_line: None, warned: Vec::new() }
    }

    pub fn show(&mut self, status: &Status) {
        for notice in &status.notices {
            self.bar.suspend(|| match notice.warning {
                true => terminal::warn(&notice.message),
                false => terminal::say(&notice.message),
            });
        }
        let (figures, activity) = match &status.plan {
            Some(plan) => (report::progress(&plan.progress), &status.activity),
            None if status.settled => return,
            None => ("Settling".to_owned(), &status.activity),
        };
        let is_news =
            self.last_line.is_none_or(|(reason, at)| reason != activity.reason || at.elapsed() > LINE_INTERVAL);
        if self.bar.is_hidden() && is_news {
            terminal::say(format!("{figures}: {}", activity.message));
            self.last_line = Some((activity.reason, Instant::now()));
        }
        self.bar.set_position(status.plan.as_ref().map_or(100, |plan| plan.progress.percent().into()));
        self.bar.set_prefix(figures);
        self.bar.set_message(printable(&activity.message));
    }

    pub fn warn_once(&mut self, message: String) {
        if !self.warned.contains(&message) {
            self.bar.suspend(|| terminal::warn(&message));
            self.warned.push(message);
        }
    }
}
