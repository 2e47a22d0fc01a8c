//! A benchmark's table. Each row is printed as soon as it is known, and a miss fails the benchmark only at its end.

use std::fmt;

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Figures {
    heading: String,
    missed: Vec<String>,
}

/// One figure, of which less is better. What was not measured is absent.
pub struct Figure<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub evenkeel: f64,
    pub plain: Option<f64>,
    pub at_most: Option<f64>,
}

/// The error of a benchmark that ran to its end, so that there is nothing to diagnose.
#[derive(Debug)]
pub struct Missed(Vec<String>);

impl Figures {
    pub fn heading(&mut self, heading: &str) {
        println!("\n  {heading:<44}{:>14}{:>14}{:>14}", "Evenkeel", "plain", "at most");
        heading.clone_into(&mut self.heading);
    }

    pub fn row(&mut self, Figure { name, unit, evenkeel, plain, at_most }: Figure) {
        let decimals = match unit {
            "writes" => 0,
            "times" => 2,
            _ => 1,
        };
        let [ours, theirs, limit] = [Some(evenkeel), plain, at_most]
            .map(|value| value.map_or("-".to_owned(), |value| format!("{value:.decimals$} {unit}")));
        let verdict = match at_most {
            None => "",
            Some(at_most) if evenkeel <= at_most => "  ok",
            Some(_) => {
                self.missed.push(format!("{}: {name} is {ours}, over {limit}", self.heading));
                "  MISS"
            }
        };
        println!("    {name:<42}{ours:>14}{theirs:>14}{limit:>14}{verdict}");
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.missed.is_empty(), Missed(self.missed));
        Ok(())
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("\n"))
    }
}
