//! Makes a snapshot from what Kafka's own tools print.

mod describe;
mod log_dirs;
mod merge;
pub(super) mod reassignment;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::{describe::Description, merge::Merged};
use super::{
    InputError,
    json::{Json, starts_object},
    snapshot::Outline,
    text::{self, Text},
};
use crate::model::snapshot::{Broker, Snapshot};

/// `--generate` prints this between the layout that is and the one that it suggests.
const PROPOSAL_HEADING: &str = "Proposed partition reassignment";

/// `named` gives brokers their racks, and adds those that hold nothing. One that has no rack is vouched for as up.
pub fn read(paths: &[PathBuf], named: &[Broker]) -> Result<Snapshot, InputError> {
    let mut merged = Merged::default();
    for path in paths {
        add(&text::read(path, text::LARGE)?, &mut merged)?;
    }
    merged.finish(named)
}

/// A file may hold the output of several commands, among banners, prompts and log lines.
fn add(text: &Text, merged: &mut Merged) -> Result<(), InputError> {
    let mut description = Description::default();
    let (mut found, mut proposal_follows) = (false, false);
    let (mut start, mut number) = (0, 1);
    while let Some(line) = text.body[start..].split_inclusive('\n').next() {
        let mut end = start + line.len();
        if starts_object(line) {
            let is_proposal = std::mem::take(&mut proposal_follows);
            end = add_json(Json { text, start }, is_proposal, merged)?;
            found |= !is_proposal;
        } else if describe::is_line(line) {
            description.add(number, line).map_err(|cause| text.error_at(number, cause))?;
            found = true;
        } else if line.contains(PROPOSAL_HEADING) {
            proposal_follows = true;
        } else if line.contains("Partition:") && line.contains("Replicas:") {
            return Err(text.error_at(number, "this line describes a partition, but does not start with `Topic:`"));
        }
        number += text.body[start..end].matches('\n').count();
        start = end;
    }
    if !found {
        let wanted = "no output of kafka-topics --describe, no output of kafka-log-dirs and no current assignment";
        return Err(text.error(format!("it holds {wanted} in the JSON of kafka-reassign-partitions")));
    }
    merged.add_layout(description.finish(text)?, text)
}

/// Gives the offset just after the object.
fn add_json(json: Json, is_proposal: bool, merged: &mut Merged) -> Result<usize, InputError> {
    let (outline, end) = json.parse::<Outline>()?;
    json.check_version(outline.version)?;
    match (outline.partitions.is_some(), outline.brokers.is_some(), outline.topics.is_some()) {
        (true, ..) if is_proposal => merged.note_proposal(&reassignment::parse(json)?),
        (true, ..) => merged.add_layout(reassignment::parse(json)?, json.text)?,
        (_, true, false) => merged.add_disks(log_dirs::parse(json)?, json.text),
        (_, true, true) if outline.version.is_none() => {
            return Err(
                json.error("this JSON is not that of Kafka's own tools: give what `kafka-topics --describe` prints")
            );
        }
        (_, true, true) => return Err(json.error("this is a snapshot already: give it to `evenkeel plan --snapshot`")),
        (_, false, true) => return Err(json.error("this only names topics: give what `--generate` printed for it")),
        (false, false, false) => return Err(json.error("this JSON has neither `partitions` nor `brokers`")),
    }
    Ok(end)
}
