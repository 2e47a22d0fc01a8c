//! `evenkeel apply`: the operator's engine, on a state file instead of Kubernetes.

mod drive;
mod progress;
mod resume;
mod state;

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;

pub use self::state::latest_plan;
use self::{
    drive::Driver,
    resume::CopyLimits,
    state::{OpenError, StateFile},
};
use super::{
    Failure, duration,
    plan::{all_that_is_due, only_evens_leaders, refuse_risks},
    source::{Live, Sampling, Source},
    terminal, wanted,
};
use crate::{
    control::facts::overlay_freeing,
    engine::{self, Observation, RunMode, ports::Store},
    model::{
        ids::counted,
        plan::Plan,
        progress::{Origin, Phase, PlanRecord},
        settings::Mode,
        snapshot::Snapshot,
    },
    report::{self, Report, text},
};

/// Before the question. `evenkeel plan` lists every move.
const MOVES_SHOWN: usize = 30;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// With --yes, also run a plan that leaves data less safe
    #[arg(long)]
    accept_risks: bool,
    /// Where progress is kept [default: one file for each cluster in ~/.local/state/evenkeel]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Undo the plan in the state file, finished or not
    #[arg(long)]
    rollback: bool,
    /// End the plan in the state file where it is, and remove its throttles
    #[arg(long, conflicts_with = "rollback")]
    stop: bool,
    /// Exit when Kafka has not answered for this long; the next run resumes
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    give_up_after: Duration,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    source: Source,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let mut live = options.source.live().await?;
    // Whoever runs the command has decided. The mode is for the operator.
    live.settings.mode = Mode::Manual;
    if options.rollback {
        // The policy is the one that asked for the drain, and would keep the logs from going back.
        live.settings.rules.drain_log_dirs.clear();
    }
    let mut observed = live.observe().await?;
    let store = open_state(options, &observed.snapshot)?;
    overlay_freeing(&store.freeing().map_err(Failure::because)?, &mut observed.snapshot, Timestamp::now());
    let latest = store.latest();
    let unfinished = latest.clone().filter(is_unfinished);
    if live.settings.suspend && !options.stop {
        return Err(Failure::Failed(
            "the policy has `suspend: true`; `--stop` finishes the moves in flight and removes their throttles"
                .to_owned(),
        ));
    }
    let is_new = !options.stop && !options.rollback && unfinished.is_none();
    let plan = if is_new { Some(plan(options, &live, &store, &mut observed.snapshot).await?) } else { None };
    let mut driver = Driver::new(live, store, options.give_up_after);
    if options.stop {
        if latest.is_none() && !driver.store().has_journal() {
            return Err(Failure::Input(format!("{} holds no plan to stop", driver.store().path().display())));
        }
        driver.run(RunMode::WindDown).await?;
        driver.store().withdraw().map_err(Failure::because)?;
        return terminal::print(|out| {
            writeln!(out, "No move is in flight, and no live broker has a throttle that Evenkeel set.")
        });
    }
    let origin = engine::origin(driver.settings(), "evenkeel apply was run".to_owned(), &observed);
    if let Some(record) = unfinished.filter(|record| record.asked.rollback || !options.rollback) {
        resume(options, &driver, &record, &origin)?;
    } else if options.rollback {
        ask_for_rollback(options, &driver, latest)?;
    } else if let Some(plan) = plan
        && !propose(options, &driver, &plan, &observed, &origin).await?
    {
        // An earlier run may have left a move in flight, or a throttle on a broker that was down.
        let snapshot =
            if driver.store().has_journal() { driver.run(RunMode::WindDown).await? } else { observed.snapshot.into() };
        return check_done(&driver, &snapshot);
    }
    drop(observed);
    let snapshot = driver.run(RunMode::RunApproved).await?;
    conclude(options, &driver, &snapshot)
}

fn is_unfinished(record: &PlanRecord) -> bool {
    !record.status.phase.has_ended() || record.asked.rollback && record.status.phase != Phase::RolledBack
}

fn open_state(options: &Options, snapshot: &Snapshot) -> Result<StateFile, Failure> {
    let cluster = snapshot.cluster_id.as_ref().ok_or_else(|| Failure::because("Kafka gave no cluster id"))?;
    let path = options.state.clone().or_else(|| state::default_path(cluster));
    let path = path.ok_or_else(|| Failure::Input("there is no home folder: name a file with --state".to_owned()))?;
    StateFile::open(&path, cluster).map_err(|error| match error {
        OpenError::InUse(_) => Failure::because(error),
        OpenError::Unusable(error) => error.into(),
    })
}

fn agree(options: &Options, question: &str) -> Result<(), Failure> {
    match if options.yes { Some(true) } else { terminal::confirm(question) } {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::because("not agreed, so nothing was changed")),
        None => Err(Failure::Input("nobody answered, so nothing was changed; --yes skips the question".to_owned())),
    }
}

fn resume(options: &Options, driver: &Driver, saved: &PlanRecord, asked_for: &Origin) -> Result<(), Failure> {
    let (store, name, limits) = (driver.store(), &saved.name, CopyLimits::of(&driver.settings().execution));
    let (path, done) = (store.path().display(), report::progress(&saved.status.progress));
    if let Some(why) = resume::refusal(saved, &asked_for.rules_digest).filter(|_| !options.rollback) {
        return Err(Failure::Input(format!("nothing was changed: the plan {name} ({done}) in {path} {why}")));
    }
    if let Some(question) = resume::question(saved, store.agreed_limits().as_ref(), &limits) {
        agree(options, &question)?;
    }
    terminal::say(format!("Resuming {name} from {path}, with {limits}."));
    store.agree_to(limits).map_err(Failure::because)
}

/// Traffic is sampled only where that could change the plan, so that a drain starts at once.
async fn plan(options: &Options, live: &Live, store: &StateFile, snapshot: &mut Snapshot) -> Result<Plan, Failure> {
    wanted::check_ids(snapshot, &live.settings.rules, &store.brokers_once_seen().map_err(Failure::because)?)?;
    let plan = all_that_is_due(snapshot, &live.settings)?;
    if !options.sampling.is_due(snapshot) || !only_evens_leaders(&plan) {
        return Ok(plan);
    }
    options.sampling.measure(&live.cluster, snapshot).await;
    all_that_is_due(snapshot, &live.settings)
}

/// Shows a new plan, and stores it if the user agrees. False when there is nothing to move.
async fn propose(
    options: &Options,
    driver: &Driver,
    plan: &Plan,
    observed: &Observation,
    origin: &Origin,
) -> Result<bool, Failure> {
    let (store, settings) = (driver.store(), driver.settings());
    terminal::print(|out| text::plan(out, Report { plan, record: None }, MOVES_SHOWN))?;
    if plan.moves.is_empty() {
        return Ok(false);
    }
    if let Some(reason) = &observed.snapshot.advise_only {
        return Err(Failure::Failed(format!("nothing may be moved on this cluster: {reason}")));
    }
    if options.yes && !options.accept_risks {
        refuse_risks(&plan.risks)?;
    }
    let risks = if plan.risks.is_empty() { "" } else { ", with the risks above" };
    agree(options, &format!("Run {}{risks}?", counted(plan.moves.len(), "move")))?;
    // First, so that a crash leaves no plan without its limits.
    store.agree_to(CopyLimits::of(&settings.execution)).map_err(Failure::because)?;
    store.create_plan(plan, origin).await.map_err(Failure::because)?;
    terminal::say(format!("Progress is kept in {}.", store.path().display()));
    Ok(true)
}

fn ask_for_rollback(options: &Options, driver: &Driver, latest: Option<PlanRecord>) -> Result<(), Failure> {
    let (store, limits) = (driver.store(), CopyLimits::of(&driver.settings().execution));
    let record =
        latest.ok_or_else(|| Failure::Input(format!("{} holds no plan to roll back", store.path().display())))?;
    if record.status.phase == Phase::RolledBack {
        return Ok(());
    }
    let (name, done) = (&record.name, report::progress(&record.status.progress));
    agree(options, &format!("Roll back {name} ({done}), with {limits}?"))?;
    store.agree_to(limits).and_then(|()| store.ask_for_rollback(name)).map_err(Failure::because)
}

/// Succeeds only when all that was asked for has happened, since the next step of a script may rely on it.
fn conclude(options: &Options, driver: &Driver, snapshot: &Snapshot) -> Result<(), Failure> {
    let record = driver.store().latest().ok_or_else(|| Failure::because("the plan is gone from the state file"))?;
    terminal::print(|out| text::outcome(out, &record))?;
    let PlanRecord { name, status, .. } = record;
    let wanted = if options.rollback { Phase::RolledBack } else { Phase::Completed };
    match status.progress.moves_dropped {
        _ if status.phase != wanted => {
            Err(Failure::Failed(format!("{name} is {:?}: {}", status.phase, status.message)))
        }
        0 if options.rollback => Ok(()),
        0 => check_done(driver, snapshot),
        dropped if options.rollback => {
            Err(Failure::Failed(format!("{} could not be undone", counted(dropped, "move"))))
        }
        dropped => Err(Failure::Failed(format!("{} did not run; run again to plan anew", counted(dropped, "move")))),
    }
}

fn check_done(driver: &Driver, snapshot: &Snapshot) -> Result<(), Failure> {
    wanted::fail_on(&wanted::not_done(snapshot, &driver.settings().rules))
}
