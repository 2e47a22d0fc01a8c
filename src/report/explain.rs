//! Why one broker, topic or partition will or will not move.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use console::style;
use serde::Serialize;

use super::{
    content::{self, Cell, Table, in_band},
    terminal::{figures, problems, remark, table, wrapped},
};
use crate::{
    load::{
        assess,
        brokers::is_offline,
        copy::outruns,
        fill::fills,
        problems::problems_of,
        topics::highest_min_isr,
        usage::{self, Usage},
    },
    model::{
        ids::{BrokerId, PartitionId, counted, named, some_of},
        plan::{Horizon, Move, Plan},
        rules::{BrokerSet, Goal, first_match},
        settings::Settings,
        snapshot::{Partition, Snapshot, Storage, Topic},
        units::Bytes,
    },
};

const MOST_MOVES: usize = 15;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    subject: String,
    problems: Vec<String>,
    #[serde(skip)]
    facts: Vec<(&'static str, String)>,
    usage: Usage,
    /// Of the broker, or of the brokers that the partition is on.
    shares: Vec<Share>,
    /// The fields of the policy that apply to it.
    rules: Vec<String>,
    will_move: bool,
    why: Vec<String>,
    moves: Vec<Move>,
}

#[derive(Serialize)]
struct Share {
    broker: BrokerId,
    goal: Goal,
    load: f64,
    share: f64,
    low: f64,
    high: f64,
    /// The goal is under its `ignoreBelow` on every broker.
    ignored: bool,
}

/// A cluster, and the plan of all that is due on it.
#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    /// Or why there is none.
    pub plan: Result<&'a Plan, &'a str>,
}

impl Explainer<'_> {
    pub fn broker(self, id: BrokerId) -> Option<Explanation> {
        let (snapshot, rules) = (self.snapshot, &self.settings.rules);
        let row = usage::brokers(snapshot, rules).into_iter().find(|row| row.broker == id)?;
        let touches = |step: &Move| match &step.dirs {
            Some(dirs) => dirs.broker == id,
            None => {
                let is_leader = |list: &[BrokerId]| list.first() == Some(&id);
                step.from.contains(&id) != step.to.contains(&id)
                    || step.changes_leader() && (is_leader(&step.from) || is_leader(&step.to))
            }
        };
        let mut it = self.begin(format!("Broker {id}"), row.usage.clone(), &[id], touches);
        let Usage { replicas, leaders, preferred_leaders, out_of_sync, moving, .. } = row.usage;
        it.facts.push(("State", if row.down { "down" } else { "up" }.to_owned()));
        it.facts.extend(row.rack.map(|rack| ("Rack", rack.to_string())));
        it.facts.push(("Replicas", format!("{replicas}, of which {out_of_sync} out of sync and {moving} moving")));
        it.facts.push(("Leads", format!("{leaders}, and is the preferred leader of {preferred_leaders}")));
        it.facts.extend(
            fills(snapshot, rules).iter().filter(|disk| disk.broker == id).map(|disk| ("Disk", disk.to_string())),
        );

        let lists = [
            (&rules.drain, "brokers.drain empties it"),
            (&rules.demote, "brokers.demote keeps leadership off it"),
            (&rules.exclude, "brokers.exclude leaves it as it is"),
        ];
        it.rules.extend(lists.into_iter().filter(|(ids, _)| ids.contains(&id)).map(|(_, rule)| rule.to_owned()));
        let dirs = rules.drain_log_dirs.iter().filter(|dir| dir.broker == id);
        it.rules.extend(dirs.map(|dir| format!("brokers.drainLogDirs empties {}", dir.path)));
        let barring =
            rules.placement.iter().zip(0..).filter(|(rule, _)| snapshot.broker(id).is_some_and(|it| !rule.allows(it)));
        it.rules.extend(
            barring.map(|(rule, at)| {
                format!("topics.placement[{at}] keeps {} off it", some_of(rule.topics.expressions()))
            }),
        );

        let gained: Vec<_> = it.moves.iter().filter(|step| step.gained().any(|other| other == id)).collect();
        let lost = it.moves.iter().filter(|step| !step.to.contains(&id)).count();
        let outside = it.shares.iter().filter(|it| !it.ignored && !in_band(it.load, it.low, it.high)).map(|it| it.goal);
        let why = match some_of(outside) {
            _ if it.will_move => {
                let bytes: Bytes = gained.iter().map(|step| Bytes(step.bytes.0 / step.gained().count() as u64)).sum();
                format!("It gains {} ({bytes}), and gives up {lost}.", counted(gained.len(), "replica"))
            }
            _ if row.down => {
                "It is down, so it keeps its replicas and gains none. Drain it to rebuild them elsewhere.".into()
            }
            _ if rules.exclude.contains(&id) => "It is excluded, so it has no share.".into(),
            goals if goals.is_empty() => "It is inside its band for every goal that is balanced.".into(),
            goals => format!("It is outside its band for {goals}, and no move was found that helps."),
        };
        it.why.push(why);
        it.why.extend(self.advice(!it.will_move, &format!("broker {id}")));
        Some(it)
    }

    pub fn topic(self, topic: &Topic) -> Explanation {
        let row = usage::of_topic(self.snapshot, topic, None);
        let mut it = self.begin(format!("Topic {}", topic.name), row.usage, &[], |step| step.topic == topic.name);
        let mut held = BTreeMap::<BrokerId, usize>::new();
        topic.partitions.iter().flat_map(|it| &it.replicas).for_each(|&id| *held.entry(id).or_default() += 1);
        let (fewest, most) = (held.values().min().unwrap_or(&0), held.values().max().unwrap_or(&0));
        it.facts.push(("Partitions", format!("{}, with {}", row.partitions, counted(it.usage.replicas, "replica"))));
        it.facts.push(("Brokers", format!("{}, with {fewest} to {most} replicas each", held.len())));
        self.finish(it, topic, None)
    }

    pub fn partition(self, topic: &Topic, partition: &Partition) -> Explanation {
        let (id, row) =
            (PartitionId::new(&topic.name, partition.partition), usage::of_partition(self.snapshot, topic, partition));
        let mut it = self.begin(format!("Partition {id}"), row.usage, &partition.replicas, |step| step.id() == id);
        let place = |&id: &BrokerId| match self.snapshot.broker(id).and_then(|broker| broker.rack.as_ref()) {
            Some(rack) => format!("{id} in {rack}"),
            None => id.to_string(),
        };
        it.facts.push(("Replicas", partition.replicas.iter().map(place).collect::<Vec<_>>().join(", ")));
        it.facts.push(("Leader", row.leader.map_or("none".to_owned(), |leader| leader.to_string())));
        it.facts.push(("In sync", content::replicas(&row.isr)));
        self.finish(it, topic, Some(partition))
    }

    fn begin(self, subject: String, usage: Usage, brokers: &[BrokerId], is_its: impl Fn(&Move) -> bool) -> Explanation {
        let rules = &self.settings.rules;
        let horizon = if self.snapshot.has_only_recent_traffic() { Horizon::Recent } else { Horizon::Lasting };
        let loads = assess(self.snapshot, rules, horizon);
        let goals = loads.goals.iter().map(|load| (load, false)).chain(loads.ignored.iter().map(|load| (load, true)));
        let shares = goals.flat_map(|(load, ignored)| {
            let own = load.brokers.iter().filter(|it| brokers.contains(&it.broker));
            own.map(move |it| Share {
                broker: it.broker,
                goal: load.goal,
                load: it.load,
                share: it.share,
                low: it.low,
                high: it.high,
                ignored,
            })
        });
        let moves: Vec<_> =
            self.plan.iter().flat_map(|plan| &plan.moves).filter(|step| is_its(step)).cloned().collect();
        let mut purposes = BTreeMap::<_, usize>::new();
        moves.iter().for_each(|step| *purposes.entry(step.serves).or_default() += 1);
        let purposes = some_of(purposes.iter().map(|(purpose, count)| format!("{count} for {purpose}")));
        let why = match self.plan {
            Err(why) => Some(format!("No plan can be made: {why}")),
            Ok(_) => (!moves.is_empty()).then(|| format!("It is in {}: {purposes}.", counted(moves.len(), "move"))),
        };
        Explanation {
            subject,
            problems: problems_of(self.snapshot, rules),
            usage,
            shares: shares.collect(),
            will_move: !moves.is_empty(),
            why: why.into_iter().chain(self.snapshot.advise_only.clone()).collect(),
            moves,
            ..Explanation::default()
        }
    }

    /// What a topic and one of its partitions have in common.
    fn finish(self, mut it: Explanation, topic: &Topic, only: Option<&Partition>) -> Explanation {
        let (rules, name) = (&self.settings.rules, &topic.name);
        let known = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".to_owned());
        let traffic = it.usage.bytes_in_per_sec.zip(it.usage.bytes_out_per_sec);
        it.facts.push(("Size", known(it.usage.disk_bytes.map(|size| size.to_string()))));
        it.facts.push(("Traffic", known(traffic.map(|(writes, reads)| format!("{writes} written, {reads} read")))));
        it.facts.push(("Min ISR", known(topic.min_isr.map(|value| value.to_string()))));
        it.facts.push(("Storage", format!("{:?}", topic.storage)));

        let kept = rules.kept_from_balance_by(name).or(topic.kept_from_balance_by(self.snapshot));
        it.rules.extend(topic.fixed().map(|why| format!("it is never moved, since {why}")));
        it.rules.extend(kept.map(|field| match field {
            "topics.pinned" => format!("{field} keeps it from every move"),
            _ => format!("{field} keeps it from being moved for balance"),
        }));
        let factor = first_match(&rules.replication_factor, name);
        it.rules
            .extend(factor.map(|factor| format!("topics.replicationFactor asks for {}", counted(factor, "replica"))));
        for rule in rules.placements(name, only.map(|partition| partition.partition)) {
            it.rules.extend(rule.only.as_ref().map(|only| format!("topics.placement keeps it on {}", describe(only))));
            it.rules.extend(
                (rule.avoid != BrokerSet::default())
                    .then(|| format!("topics.placement keeps it off {}", describe(&rule.avoid))),
            );
        }

        let mut held = BTreeMap::<_, Vec<_>>::new();
        for partition in only.map_or(&topic.partitions[..], std::slice::from_ref) {
            let id = PartitionId::new(name, partition.partition);
            self.obstacle(topic, partition).into_iter().for_each(|why| held.entry(why).or_default().push(id.clone()));
        }
        let is_free = held.is_empty() && kept.is_none();
        it.why.extend(held.into_iter().map(|(why, ids)| format!("{}: {why}.", some_of(ids))));
        it.why.extend(kept.filter(|_| !it.will_move).map(|field| format!("It stays because of {field}.")));
        if is_free
            && !it.will_move
            && let Ok(plan) = self.plan
        {
            it.why.push(match (plan.moves.len(), plan.goals.iter().all(|goal| goal.met)) {
                (0, true) => "It may move, but every broker is inside its bands, so nothing needs to.".into(),
                (0, false) => "It may move, but no move was found that helps.".into(),
                (moves, _) => format!(
                    "It may move, but the plan does its work with {} of other partitions.",
                    counted(moves, "move")
                ),
            });
        }
        let subject = only.map_or(name.to_string(), |partition| format!("{name}-{}", partition.partition));
        it.why.extend(self.advice(false, &subject));
        it
    }

    fn obstacle(self, topic: &Topic, partition: &Partition) -> Option<String> {
        let throttle = self.settings.execution.fastest_throttle();
        let copies = topic.storage != Storage::Shared;
        Some(match () {
            () if is_offline(self.snapshot, partition) => "offline, and left alone until it has a leader".into(),
            () if partition.moving.is_some() => "being reassigned already".into(),
            () if copies && outruns(partition, throttle).is_some() => {
                format!(
                    "not copied for balance, since it is written faster than a throttle of {throttle} could copy it"
                )
            }
            () if partition.replicas.len() < highest_min_isr(topic) => {
                "not copied for balance, since that would lower min.insync.replicas for partitions with more replicas"
                    .into()
            }
            () => return None,
        })
    }

    /// The plan's advice that names the subject, or with `all` also that on goals which stay unmet.
    fn advice(self, all: bool, name: &str) -> Vec<String> {
        let name = &name.to_lowercase();
        let names = |text: &str| {
            text.match_indices(name).any(|(at, _)| !text[at + name.len()..].starts_with(char::is_alphanumeric))
        };
        let advice = self.plan.into_iter().flat_map(|plan| &plan.advice);
        advice
            .filter(|text| names(&text.to_lowercase()) || all && text.starts_with("Cannot improve"))
            .cloned()
            .collect()
    }
}

fn describe(set: &BrokerSet) -> String {
    let ids = (!set.ids.is_empty()).then(|| named(&set.ids));
    let racks = (!set.racks.is_empty()).then(|| format!("rack {}", some_of(&set.racks)));
    ids.into_iter().chain(racks).collect::<Vec<_>>().join(" and ")
}

pub fn explanation(out: &mut dyn Write, it: &Explanation) -> io::Result<()> {
    problems(out, &it.problems)?;
    writeln!(out, "{}", style(super::printable(&it.subject)).bold())?;
    figures(out, &it.facts)?;
    let row = |it: &Share| {
        let verdict = match in_band(it.load, it.low, it.high) {
            _ if it.ignored => Cell::plain("ignored"),
            true => Cell::verdict(true, "inside"),
            false => Cell::verdict(false, if it.load > it.high { "above" } else { "below" }),
        };
        let [load, share, low, high] = [it.load, it.share, it.low, it.high].map(|figure| it.goal.format(figure));
        let [broker, goal, load, share, band] =
            [it.broker.to_string(), it.goal.to_string(), load, share, format!("{low} to {high}")].map(Cell::plain);
        [broker, goal, load, share, band, verdict]
    };
    table(out, &Table::new("Shares", ["ID", "Goal", "Load", "Share", "Band", "It is"], it.shares.iter().map(row)))?;
    table(out, &content::list_of_moves(&it.moves, MOST_MOVES))?;
    it.rules.iter().try_for_each(|rule| remark(out, style("Rule:").cyan(), rule))?;
    it.why.iter().try_for_each(|why| writeln!(out, "{}", wrapped(why, 0)))?;
    let verdict = if it.will_move { "changes it" } else { "leaves it as it is" };
    writeln!(out, "{}", style(format!("A plan made now {verdict}.")).bold())
}
