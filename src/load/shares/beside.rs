//! What a broker must carry beside an oversized partition.
//!
//! It still has its share of the other loads, and the partitions that bring those take room too. A share that left
//! them out would hold the broker at the edge of its band, where any noise calls for a copy.

use super::Survey;
use crate::{
    load::demand::{DISK, Demand, LEADERS, Load, NETWORK_IN, NETWORK_OUT, REPLICAS, add},
    model::snapshot::{Partition, Snapshot, Topic},
};

/// What the broker that leads a partition carries for it.
pub(super) fn whole_load(survey: &Survey, topic: &Topic, partition: &Partition) -> Load {
    let demand = Demand::of(topic, partition, survey.cluster.horizon);
    let mut load = demand.holding(demand.fresh, 0.0);
    add(&mut load, &demand.leading(partition.target().count(), 0.0), 1.0);
    load
}

/// For each member with a partition that is oversized in `measure`, the least more of that which its `shares` of the
/// other loads come with. It is no more than the tolerance, so that goals in real conflict are still named as unmet.
pub(super) fn least_loads(survey: &Survey, snapshot: &Snapshot, shares: &[Vec<f64>], measure: usize) -> Vec<f64> {
    let cluster = survey.cluster;
    let balanced = snapshot.topics.iter().zip(cluster.topics.iter()).filter(|(_, rules)| rules.balanced);
    let mut loads = Vec::new();
    for (topic, rules) in balanced {
        loads.extend(topic.partitions.iter().map(|partition| (whole_load(survey, topic, partition), rules)));
    }
    let others: &[usize] =
        if measure == NETWORK_OUT { &[LEADERS] } else { &[DISK, NETWORK_IN, NETWORK_OUT, REPLICAS, LEADERS] };
    let mut least = vec![0.0_f64; cluster.members.len()];
    for &other in others.iter().filter(|&&other| other != measure) {
        loads.sort_by(|a, b| (a.0[measure] / a.0[other]).total_cmp(&(b.0[measure] / b.0[other])));
        for (&(_, at), beside) in survey.oversized_on.range((measure, 0)..(measure + 1, 0)) {
            let (mut missing, mut sum) = (shares[other][at] - survey.fixed[at][other] - beside[other], 0.0);
            for (load, _) in loads.iter().filter(|(load, rules)| load[other] > 0.0 && rules.allows(at)) {
                if missing <= 0.0 || !cluster.members[at].has_goal[other] {
                    break;
                }
                sum += load[measure] * (missing / load[other]).min(1.0);
                missing -= load[other];
            }
            let most = survey.fixed[at][measure] * f64::from(cluster.bands[measure].tolerance_percent) / 100.0;
            least[at] = least[at].max(sum.min(most));
        }
    }
    least
}
