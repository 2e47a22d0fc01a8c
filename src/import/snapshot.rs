//! Reads a snapshot file.

use std::path::Path;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    InputError,
    json::Json,
    soundness,
    text::{self, Text},
};
use crate::model::{ids::named, snapshot::Snapshot};

const NOT_A_SNAPSHOT: &str =
    "this is not a snapshot; `evenkeel snapshot --from FILE` makes one from Kafka's own output";

/// The text is gone when this returns, so planning has its memory.
pub fn read(path: &Path) -> Result<Snapshot, InputError> {
    parse(&text::read(path, text::LARGE)?)
}

fn parse(text: &Text) -> Result<Snapshot, InputError> {
    let json = Json::only(text, NOT_A_SNAPSHOT)?;
    let (snapshot, end) = parse_json(json)?;
    json.check_ends_at(end, "snapshot").map(|()| snapshot)
}

/// Which keys a JSON object has, which tells the formats apart.
#[derive(Deserialize)]
pub(super) struct Outline {
    pub version: Option<u32>,
    pub brokers: Option<IgnoredAny>,
    pub topics: Option<IgnoredAny>,
    pub partitions: Option<IgnoredAny>,
}

pub(super) fn parse_json(json: Json) -> Result<(Snapshot, usize), InputError> {
    let (mut snapshot, end) = json.parse::<Snapshot>().map_err(|error| deeper_cause(json).unwrap_or(error))?;
    json.check_version(Some(snapshot.version))?;
    for broker in &mut snapshot.brokers {
        broker.rack.take_if(|rack| rack.is_empty());
    }
    soundness::check(&snapshot).map_err(|message| json.text.error(message))?;
    forget_zero_capacities(&mut snapshot);
    snapshot.topics.shrink_to_fit();
    snapshot.sort();
    Ok((snapshot, end))
}

/// Another version or another format has other fields, and naming one of them would mislead.
fn deeper_cause(json: Json) -> Option<InputError> {
    let (outline, _) = json.parse::<Outline>().ok()?;
    let is_stock = outline.partitions.is_some() || json.text.body.contains("\"logDir\"");
    let other_format = (outline.topics.is_none() && is_stock).then(|| json.error(NOT_A_SNAPSHOT));
    json.check_version(outline.version).err().or(other_format)
}

/// No broker has a capacity of zero, but that is what scripts write for one that they do not know.
fn forget_zero_capacities(snapshot: &mut Snapshot) {
    let mut changed = Vec::new();
    for broker in &mut snapshot.brokers {
        let (before, capacity) = (broker.capacity, &mut broker.capacity);
        capacity.disk_bytes.take_if(|size| size.0 == 0);
        capacity.network_in_bytes_per_sec.take_if(|rate| rate.0 == 0.0);
        capacity.network_out_bytes_per_sec.take_if(|rate| rate.0 == 0.0);
        capacity.cpu_cores.take_if(|cores| *cores == 0.0);
        changed.extend((*capacity != before).then_some(broker.id));
    }
    if !changed.is_empty() {
        snapshot.warnings.push(format!("A capacity of 0 is taken as unknown, on {}.", named(&changed)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::BrokerId;

    const GOOD: &str = r#"{"version": 1,
 "brokers": [{"id": 2, "rack": "b"}, {"id": 1, "rack": "a", "capacity": {"diskBytes": 100}}],
 "topics": [{"name": "orders", "partitions": [
   {"partition": 1, "replicas": [2, 1], "sizeBytes": 7, "bytesInPerSec": 2.5},
   {"partition": 0, "replicas": [1, 9], "leader": 1, "isr": [1]}]}]}
"#;

    #[test]
    fn a_snapshot_under_a_banner_is_sorted_and_has_no_spare_room() {
        let snapshot = parse(&Text::sample(&format!("Defaulted container \"evenkeel\"\n\n{GOOD}pod deleted"))).unwrap();
        assert_eq!(snapshot.brokers[0].id, BrokerId(1));
        assert_eq!(snapshot.topics[0].partitions[0].isr(), [BrokerId(1)]);
        assert_eq!(snapshot.topics[0].partitions.capacity(), 2);
    }

    #[test]
    fn each_mistake_is_refused_with_its_place() {
        let edits = [
            ("\"version\": 1", "\"version\": 2, \"novel\": 1"),
            ("\"version\": 1,", ""),
            ("\"sizeBytes\": 7", "\"sizeBytes\": \"7\""),
            ("\"sizeBytes\": 7", "\"sizeBytes\": -7"),
            ("\"sizeBytes\": 7", "\"sizeBytes\": 18446744073709551615"),
            ("\"sizeBytes\": 7", "\"sizebytes\": 7"),
            ("2.5", "-2.5"),
            ("2.5", "1e300"),
            ("\"partition\": 0", "\"partition\": 1"),
            ("\"id\": 2", "\"id\": 1"),
            ("[2, 1]", "[2, 2]"),
            ("[2, 1]", "[]"),
            ("[2, 1]", "[2, -1]"),
            ("\"leader\": 1", "\"leader\": 2"),
            ("\"isr\": [1]", "\"isr\": [2]"),
            ("orders", "\\u001b[2J"),
            ("]}]}\n", "]}, {\"name\": \"orders\", \"partitions\": []}]}"),
            ("]}]}\n", ""),
            ("]}]}\n", "]}]}\n{}"),
            (GOOD, "{\"version\":1,\"partitions\":[]}"),
            (GOOD, "Topic: orders"),
        ];
        let refusal = |(old, new)| parse(&Text::sample(&GOOD.replace(old, new))).unwrap_err().to_string();
        insta::assert_snapshot!(edits.map(refusal).join("\n"));
    }
}
