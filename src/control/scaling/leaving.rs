//! Which of the brokers on leaving nodes are demoted and drained now. An upgrade may mark every node at once.

use super::{
    pods::{Match, Pod},
    view::{Brokers, PassView},
};
use crate::model::{ids::BrokerId, leaving::LeavingBrokers};

/// A pod that the policy's selector picks.
pub struct Picked {
    pub pod: Pod,
    /// Absent while its node stays.
    pub mark: Option<Mark>,
}

pub struct Mark {
    pub node: String,
    pub taint: &'static str,
    /// The broker's disks go with the node, and the mark is not one that is often withdrawn.
    pub drains: bool,
}

/// Gives the choice, and a note on each marked pod. A broker that was chosen stays so while its node is marked.
pub fn choose(
    picked: &[Picked],
    first_broker_id: Option<BrokerId>,
    before: &LeavingBrokers,
    view: &PassView,
) -> (LeavingBrokers, Vec<String>) {
    let (mut marked, mut notes) = (Vec::new(), Vec::new());
    for (pod, mark) in picked.iter().filter_map(|it| Some((&it.pod, it.mark.as_ref()?))) {
        match broker_of(pod, picked, first_broker_id, before, view) {
            Ok(broker) => marked.push((broker, mark)),
            Err(why) => {
                notes.push(format!("pod {} is on the leaving node {}, and moves nothing: {why}", pod.name, mark.node))
            }
        }
    }
    marked.sort_by_key(|(id, mark)| (!mark.drains, !before.drained.contains(id), !before.demoted.contains(id), *id));
    let all: Brokers = view.snapshot.live_brokers().map(|it| it.id).chain(marked.iter().map(|it| it.0)).collect();
    let most = all.len().div_ceil(3);
    let mut chosen = LeavingBrokers::default();
    for (broker, Mark { node, taint, drains }) in marked {
        let is_empty = |brokers: &[BrokerId]| view.replicas_on(&brokers.iter().copied().collect()) == 0;
        let was_drained = *drains && before.drained.contains(&broker);
        // One that has been emptied leads nothing, and so leaves its place to the next.
        let is_done = was_drained && is_empty(&[broker]);
        let is_next = !is_done && chosen.demoted.len() < most;
        let is_drained = was_drained || is_next && *drains && is_empty(&chosen.drained);
        chosen.demoted.extend(is_next.then_some(broker));
        chosen.drained.extend(is_drained.then_some(broker));
        let action = match () {
            () if is_drained => "is drained",
            () if !is_next => "waits, since a third of the brokers are demoted,",
            () if !drains => "is demoted",
            () => "is demoted, and waits for another's drain,",
        };
        notes.push(format!("broker {broker} {action} while its node {node} has the mark {taint}"));
    }
    (chosen, notes)
}

fn broker_of(
    pod: &Pod,
    picked: &[Picked],
    first_broker_id: Option<BrokerId>,
    before: &LeavingBrokers,
    view: &PassView,
) -> Result<BrokerId, String> {
    if let Some(broker) = pod.broker(view.snapshot) {
        return Ok(broker);
    }
    let ordinal = pod.ordinal().ok_or("no broker has its host, and its name ends in no number")?;
    let id = BrokerId(first_broker_id.map_or(0, |id| id.0).saturating_add_unsigned(ordinal));
    let twin = picked.iter().find(|other| other.pod != *pod && other.pod.ordinal() == Some(ordinal));
    match (pod.runs(id, view.snapshot), twin) {
        (Match::Disproven(why), _) => Err(why),
        // It has stopped, and shows no host any more.
        _ if before.demoted.iter().chain(&before.drained).any(|&it| it == id) && !view.snapshot.is_up(id) => Ok(id),
        (_, Some(twin)) => Err(format!("pod {} could be broker {id} as well; narrow podSelector", twin.pod.name)),
        _ if first_broker_id.is_none() => Err("no broker has its host; if it runs one, set firstBrokerId".into()),
        _ if !view.is_present(id) => Err(format!("it would be broker {id}, which is not in the cluster")),
        _ => Ok(id),
    }
}
