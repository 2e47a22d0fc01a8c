//! Users' files in: snapshots, the stock tools' output, YAML resources and `client.properties`.

mod json;
pub mod plan;
pub mod properties;
pub mod snapshot;
mod soundness;
pub mod stock;
pub mod text;
pub mod yaml;

use std::fmt;

/// A file that cannot be used, with the place in it.
#[derive(Clone, Debug, PartialEq, serde::Serialize, thiserror::Error)]
pub struct InputError {
    pub file: String,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub message: String,
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        if let Some(column) = self.column {
            write!(f, ", column {column}")?;
        }
        write!(f, ": {}", self.message)
    }
}
