//! Reads the moves that a user brings: the JSON of `evenkeel plan`, or a file for `kafka-reassign-partitions`.

use std::path::Path;

use super::{InputError, json::Json, snapshot::Outline, stock, text};
use crate::model::plan::{Assignment, Plan};

pub fn reviewed(path: &Path) -> Result<Plan, InputError> {
    let text = text::read(path, text::LARGE)?;
    let json = Json::only(&text, "it holds no JSON; save the plan with `evenkeel plan --output json`")?;
    if json.parse::<Outline>()?.0.partitions.is_some() {
        return Err(json.error("this is a file for kafka-reassign-partitions: give it to --reassignment"));
    }
    let plan: Plan = json.parse_last("plan; save it whole, without --summary")?;
    match &plan.what_if {
        Some(supposed) => Err(text.error(format!("this plan can never be applied, since it supposes that {supposed}"))),
        None => Ok(plan),
    }
}

pub fn reassignment(path: &Path) -> Result<Vec<Assignment>, InputError> {
    let text = text::read(path, text::LARGE)?;
    let json = Json::only(&text, "it holds no JSON in the format of kafka-reassign-partitions")?;
    let outline: Outline = json.parse_last("reassignment; of what --generate prints, keep only the proposal")?;
    json.check_version(outline.version)?;
    match outline.partitions {
        Some(_) => stock::reassignment::assignments(json),
        None => Err(json.error("it has no `partitions`; the JSON of `evenkeel plan` goes to `apply --plan`")),
    }
}
