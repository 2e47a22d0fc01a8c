//! A plan that waits or is held blocks nothing, and work that cannot be done does not stay due.

use super::*;

fn manual(auto_approve: &[Kind], settings: Settings) -> Settings {
    Settings { mode: Mode::Manual, auto_approve: auto_approve.iter().copied().collect(), ..settings }
}

/// A fifth broker, whose disk `junk` fills to 78%.
fn with_a_small_disk() -> Kafka {
    let mut kafka = lopsided();
    kafka.add_broker_with_dirs(BrokerId(4), None, &[GIB]);
    kafka.create_topic(dealt("junk", 8, 1, 100 * MIB, &[4]));
    kafka
}

fn resize_junk(sim: &Sim, size: f64) {
    let kafka = &mut sim.world().kafka;
    (0..8).for_each(|number| kafka.data_mut(&PartitionId::new(&"junk".into(), number)).size = size);
    kafka.disturb();
}

fn until_a_repair_waits(sim: &mut Sim) {
    resize_junk(sim, mib(120));
    sim.within(MINUTE, "a repair waits", |sim| sim.phases().contains(&(Kind::Repair, Phase::Waiting)));
}

#[test]
fn a_balance_that_waits_for_approval_does_not_block_a_fill() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("small", 1, 1, MIB, &[3]));
    let mut sim = start(kafka, manual(&[Kind::Fill], balancing(&[Goal::Replicas])));
    sim.until("a balance waits", |sim| sim.phases() == [(Kind::Balance, Phase::Waiting)]);
    sim.world().kafka.add_broker(BrokerId(4), None);
    sim.within(10 * MINUTE, "the new broker is filled", |sim| sim.replicas_on(4) >= 3);
}

#[test]
fn a_repair_that_waits_for_approval_does_not_block_a_demotion() {
    let mut sim = start(with_a_small_disk(), manual(&[Kind::Demote], healing_after_a_minute(1)));
    until_a_repair_waits(&mut sim);
    sim.change(|settings| settings.rules.demote = [BrokerId(0)].into());
    sim.within(MINUTE, "it leads nothing", |sim| sim.leads(0) == 0);
    assert_eq!(sim.copied(), 0.0);
}

#[test]
fn a_repair_takes_over_from_an_approved_drain_only_once_it_is_approved() {
    let mut sim = start(with_a_small_disk(), manual(&[Kind::Drain], healing_after_a_minute(1)));
    sim.change(|settings| settings.rules.drain = [BrokerId(2)].into());
    sim.until("a copy runs", |sim| sim.copied() > 0.0);
    until_a_repair_waits(&mut sim);
    sim.within(5 * MINUTE, "the drain goes on", |sim| sim.replicas_on(2) <= 2);
    assert_eq!(sim.phases()[0], (Kind::Drain, Phase::Running));
    sim.ask(sim.plans().len() - 1, APPROVE);
    sim.within(5 * MINUTE, "the disk is relieved", |sim| sim.replicas_on(4) < 8);
    sim.drains(2);
}

#[test]
fn a_repair_that_waits_is_withdrawn_when_retention_frees_the_disk() {
    let mut sim = start(with_a_small_disk(), manual(&[], healing_after_a_minute(1)));
    until_a_repair_waits(&mut sim);
    resize_junk(&sim, mib(90));
    sim.pass(MINUTE);
    assert_eq!(sim.phases(), [(Kind::Repair, Phase::Replaced)]);
    sim.ask(0, APPROVE);
    sim.holds_for(5 * MINUTE);
}

#[test]
fn a_demotion_ends_though_its_broker_leads_a_pinned_topic() {
    let mut kafka = lopsided();
    kafka.create_topic(dealt("pinned", 1, 3, MIB, &[0, 1, 2]));
    let mut settings = balancing(&[]);
    (settings.rules.demote, settings.rules.pinned_topics) = ([BrokerId(0)].into(), patterns("^pinned"));
    let mut sim = start(kafka, settings);
    sim.settles();
    sim.pass(5 * MINUTE);
    let status = sim.status();
    assert!(status.work.is_none() && !status.activity.reason.needs_person(), "{status:?}");
    assert!(status.warnings.iter().any(|warning| warning.contains("pinned-0")), "{status:?}");
    assert_eq!(sim.leads(0), 1);
}

#[test]
fn a_demotion_and_the_drain_of_a_dead_broker_do_not_block_each_other() {
    let mut sim = start(lopsided(), balancing(&[]));
    sim.until_it_says(Reason::Balanced);
    sim.world().kafka.kill(BrokerId(1));
    sim.pass(MINUTE);
    sim.change(|settings| settings.rules.demote = [BrokerId(2)].into());
    sim.within(MINUTE, "it leads nothing", |sim| sim.leads(2) == 0);
    sim.change(|settings| settings.rules.drain = [BrokerId(1)].into());
    sim.within(10 * MINUTE, "the dead broker is empty", |sim| sim.replicas_on(1) == 0);
}
