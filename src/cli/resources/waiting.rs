//! `--wait`, `--timeout` and `--output`, for the commands that ask something of the operator.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::POLL_INTERVAL;
use crate::{
    cli::{Failure, Output, duration, terminal},
    model::{ids::PlanName, units::span},
};

#[derive(clap::Args)]
pub struct Waiting {
    /// Exit by the result: with 0 only once it is done
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long; the request stands [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "wait")]
    timeout: Option<Duration>,
    /// How to show it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Outcome {
    Pending,
    Complete,
    Failed,
}

/// How a request stands.
#[derive(Serialize)]
pub struct Seen {
    pub result: Outcome,
    /// A condition's reason, or a plan's phase.
    pub reason: String,
    pub message: String,
    pub plan: Option<PlanName>,
}

impl Seen {
    pub fn new(result: Outcome, reason: &str, message: impl Into<String>) -> Self {
        Self { result, reason: reason.to_owned(), message: message.into(), plan: None }
    }

    pub fn unseen() -> Self {
        Self::new(Outcome::Pending, "Requested", "Waiting for the operator to take up the request.")
    }
}

impl Waiting {
    /// Prints `asked`, and with `--wait` follows the request to its end. An error of `look` is only tried again.
    pub async fn follow(
        &self,
        name: &str,
        asked: &str,
        look: impl AsyncFn() -> Result<Seen, Failure>,
    ) -> Result<(), Failure> {
        if self.output == Output::Table {
            terminal::print(|out| writeln!(out, "{asked}"))?;
            if !self.wait {
                return Ok(());
            }
        }
        let (began, mut said) = (Instant::now(), String::new());
        let seen = loop {
            let seen = look()
                .await
                .unwrap_or_else(|failure| Seen::new(Outcome::Pending, "Unknown", format!("{failure}; trying again")));
            if seen.result != Outcome::Pending
                || !self.wait
                || self.timeout.is_some_and(|limit| began.elapsed() >= limit)
            {
                break seen;
            }
            if seen.message != said {
                terminal::say(&seen.message);
                said = seen.message;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };

        #[derive(Serialize)]
        struct Named<'a> {
            name: &'a str,
            #[serde(flatten)]
            seen: &'a Seen,
        }
        terminal::show(self.output, &Named { name, seen: &seen }, |_| Ok(()))?;
        match seen.result {
            _ if !self.wait => Ok(()),
            Outcome::Complete => {
                terminal::say(format!("Complete: {}", seen.message));
                Ok(())
            }
            Outcome::Failed => Err(Failure::Failed(seen.message)),
            Outcome::Pending => {
                let limit = span(self.timeout.unwrap_or_default());
                Err(Failure::Failed(format!("{name} is not complete after {limit}; the request stands")))
            }
        }
    }
}
