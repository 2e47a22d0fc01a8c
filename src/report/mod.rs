//! Text, JSON, Markdown and HTML views. They write to what they are given, and read nothing.

mod chart;
mod content;
pub mod explain;
pub mod html;
pub mod json;
pub mod markdown;
pub mod status;
mod terminal;
#[cfg(test)]
mod tests;
pub mod text;
pub mod top;

use crate::model::{plan::Plan, progress::PlanRecord};

/// A plan with all that is known about it.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub plan: &'a Plan,
    /// Present when the plan has been stored, and so may have run.
    pub record: Option<&'a PlanRecord>,
    /// Leaves the moves out.
    pub is_summary: bool,
}

impl<'a> Report<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        Self { plan, record: None, is_summary: false }
    }
}

pub use self::{
    content::{headline, progress},
    terminal::printable,
};
