//! Text, JSON, Markdown and HTML views. They write to what they are given, and read nothing.

mod chart;
mod content;
pub mod html;
pub mod json;
pub mod markdown;
pub mod status;
#[cfg(test)]
mod tests;
pub mod text;

use crate::model::{plan::Plan, progress::PlanRecord};

/// A plan with all that is known about it.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub plan: &'a Plan,
    /// Present when the plan has been stored, and so may have run.
    pub record: Option<&'a PlanRecord>,
}

pub use content::{headline, progress};
