//! What is wrong with a resource, and where.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidPolicy {
    /// As in `spec.topics.exclude[2]`.
    pub path: String,
    pub problem: String,
}

impl InvalidPolicy {
    pub fn at(path: impl Into<String>, problem: impl Display) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

pub(super) type Checked<T> = Result<T, InvalidPolicy>;

pub(super) fn require(holds: bool, path: impl Into<String>, problem: impl Display) -> Checked<()> {
    if holds { Ok(()) } else { Err(InvalidPolicy::at(path, problem)) }
}

/// Converts every item of the list at `path`, giving each its own path.
pub(super) fn each<T, U>(items: &[T], path: &str, convert: impl Fn(&T, &str) -> Checked<U>) -> Checked<Vec<U>> {
    items.iter().enumerate().map(|(index, item)| convert(item, &format!("{path}[{index}]"))).collect()
}
