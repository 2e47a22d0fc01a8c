//! One broker's link is slowed, and then given its speed back.

use std::collections::BTreeSet;
use std::time::Instant;

use evenkeel_e2e::figures::{Figure, Figures};
use evenkeel_e2e::links::{Links, check_own_network};
use evenkeel_e2e::prelude::*;

use super::cluster::spec;

const SLOWED: BrokerId = 1;
const FAST: u64 = 1_000_000_000;
/// Each broker has 400 KiB/s to send to its followers.
const SLOW: u64 = 150_000;
const AFTER: u64 = 15;

pub fn demote(lab: &Lab) -> Result<()> {
    check_own_network()?;
    let stage = lab.stage_on(spec(3))?;
    let traffic = stage.traffic_on("orders", &[KIB; 6])?;
    traffic.set_rates("orders", [100 * KIB; 6]);
    let (admin, links, operator) = (stage.admin(), Links::limit(&stage.kafka, FAST)?, stage.operator()?);
    let replicas = || -> Result<Vec<_>> { Ok(admin.layout()?.into_values().map(BTreeSet::from_iter).collect()) };
    let replicas_before = replicas()?;
    stage.apply_policy(json!({"prometheus": null, "selfHealing": {"slowBrokers": {"after": format!("{AFTER}s")}}}))?;
    stage.wait_for_policy("Balanced", "True")?;
    let named = || -> Result<Vec<Value>> {
        Ok(stage.policy()?["status"]["slowBrokers"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["broker"].clone())
            .collect())
    };
    let check = |slow: &[BrokerId], leads: bool| {
        let (named, led) = (named()?, admin.metadata()?.leaders_on(SLOWED));
        ensure!(named == slow && (led > 0) == leads, "{named:?} are named, and broker {SLOWED} leads {led} partitions");
        Ok(())
    };
    let mut figures = Figures::default();
    figures.heading(&format!("A slow broker, with after: {AFTER}s"));
    let mut time = |name, slow: &[BrokerId], leads| {
        let start = Instant::now();
        wait_until(&format!("{slow:?} are named"), || check(slow, leads))?;
        figures.row(Figure { name, unit: "s", evenkeel: start.elapsed().as_secs_f64(), plain: None, at_most: None });
        anyhow::Ok(())
    };

    links.set_rate(SLOW)?;
    holds_for(seconds(3 * AFTER), "a slowness that all share demotes nobody", || check(&[], true))?;
    links.set_rate(FAST)?;
    holds_for(seconds(AFTER), "the producer catches up", || check(&[], true))?;

    links.set_rate_of(SLOWED, SLOW)?;
    time("until it is named and leads nothing", &[SLOWED], false)?;
    println!("    {}", stage.wait_for_warning("SlowBroker")?);
    let page = operator.get("/metrics")?;
    let is_its =
        |line: &str| line.starts_with("evenkeel_broker_slow{") && line.contains(&format!("broker=\"{SLOWED}\""));
    ensure!(page.lines().any(is_its), "no metric names it: {page}");
    holds_for(seconds(3 * AFTER), "it stays demoted while its link is slow", || check(&[SLOWED], false))?;

    links.set_rate(FAST)?;
    time("until it leads again", &[], true)?;
    stage.wait_for_event("SlowBrokerRecovered")?;
    ensure!(replicas()? == replicas_before, "replicas have moved");
    traffic.verify()?;
    figures.finish()
}
