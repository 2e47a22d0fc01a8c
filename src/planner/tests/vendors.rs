//! Topics that other vendors place by rules of their own.

use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{
    model::{constraints::Constraints, plan::Purpose, snapshot::Storage, vendors::Diskless},
    planner::given::{move_to, reviewed},
};

/// One replica or observer for each letter, which is its rack.
fn constrained(replicas: &str, observers: &str, lists: impl IntoIterator<Item = Vec<i32>>) -> Topic {
    let counts =
        |racks: &str| racks.chars().map(|it| (it.to_string().into(), racks.matches(it).count() as u16)).collect();
    let partition = |list: Vec<i32>| Partition { isr: Some(ids(&list[..replicas.len()])), ..busy(&list, 4, 1.0, 1.0) };
    let constraints = Constraints { replicas: counts(replicas), observers: counts(observers) };
    Topic { constraints: Some(Box::new(constraints)), ..topic("c", lists.into_iter().map(partition)) }
}

#[test]
fn a_topic_that_is_constrained_to_one_rack_is_balanced_within_it() {
    let snapshot = Snapshot::new(brokers("aaabb"), vec![constrained("aa", "", vec![vec![0, 1]; 9])]);
    let (_, after) = balance(&snapshot, &Rules::default());
    assert_eq!(loads(&after, Goal::Replicas), [6.0, 6.0, 6.0, 0.0, 0.0]);
    assert_eq!(judged(&after, &Rules::default()).misplaced, 0);
}

#[test]
fn a_drain_that_would_take_a_replica_out_of_its_rack_is_refused() {
    let snapshot = Snapshot::new(brokers("aabc"), vec![constrained("ab", "", [vec![0, 2]])]);
    let refusal = plan(&snapshot, &draining(&[2]), &request(Kind::Drain)).unwrap_err();
    assert!(refusal.message.contains("confluent.placement.constraints"), "{refusal}");
}

#[test]
fn no_demotion_and_no_file_makes_an_observer_lead_even_while_it_is_in_sync() {
    let mut snapshot = Snapshot::new(brokers("abc"), vec![constrained("ab", "c", [vec![0, 1, 2]])]);
    snapshot.topics[0].partitions[0].isr = Some(ids(&[0, 2]));
    let rules = Rules { demote: ids(&[0]), ..Rules::default() };
    assert_eq!(run(&snapshot, &rules, &request(Kind::Demote)).0.moves, []);
    let (topic, partition) = snapshot.partitions().next().unwrap();
    let step = move_to(topic, partition, &ids::<Vec<_>>(&[2, 1, 0]), Purpose::Reassignment);
    assert!(reviewed(&snapshot, &Rules::default(), &[step]).unwrap_err().to_string().contains("observer"));
}

#[test]
fn every_kind_of_plan_keeps_to_the_vendors_rules() {
    let mut moved = 0;
    for seed in 0..60 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        // Broker `id` is in the rack of its id modulo three.
        let mut lists = |racks: &[i32]| -> Vec<Vec<i32>> {
            let list = |_| {
                let turn = random.random_range(0..3);
                (0..).zip(racks).map(|(at, rack)| rack + 3 * ((turn + at) % 4)).collect()
            };
            (0..6).map(list).collect()
        };
        let plain = |name, lists: Vec<Vec<i32>>| topic(name, lists.iter().map(|list| busy(list, 4, 1.0, 1.0)));
        let diskless = |it| Topic { storage: Storage::Shared, diskless: Some(Diskless::FromCreation), ..it };
        let topics = vec![
            constrained("aab", "c", lists(&[0, 0, 1, 2])),
            diskless(plain("one", lists(&[0]))),
            diskless(plain("two", lists(&[0, 0]))),
            plain("__amazon_msk_canary", lists(&[0, 1])),
            plain("t", lists(&[0, 1])),
        ];
        let mut snapshot = Snapshot::new(brokers("abcabcabcabc"), topics);
        let [drained, demoted, lost] = [(); 3].map(|()| BrokerId(random.random_range(0..12)));
        let kind = *[Kind::Balance, Kind::Drain, Kind::Repair, Kind::Demote, Kind::Leadership].choose(random).unwrap();
        let mut request = request(kind);
        if kind == Kind::Repair {
            request.lost.insert(lost);
            crate::planner::what_if::lose(&mut snapshot, &request.lost);
        }
        let rules = Rules { drain: [drained].into(), demote: [demoted].into(), ..Rules::default() };
        for step in run(&snapshot, &rules, &request).0.moves {
            let racks = |list: &[BrokerId]| list.iter().map(|id| id.0 % 3).collect::<Vec<_>>();
            let mut leaving = step.from.iter().filter(|id| !step.to.contains(id));
            let is_right = match &*step.topic {
                "c" if step.from[0] == demoted
                    || step.gained().any(|id| id == demoted)
                    || !step.to.contains(&step.from[0]) =>
                {
                    step.to[3].0 % 3 == 2
                }
                "c" => racks(&step.from) == racks(&step.to),
                "two" => step.gained().count() > 0 && leaving.all(|id| [drained, lost].contains(id)),
                name => name == "t",
            };
            assert!(is_right, "seed {seed}: {step:?}");
            moved += usize::from(&*step.topic != "t");
        }
    }
    assert!(moved > 50, "{moved}");
}
