//! `evenkeel apply`: the operator's engine, on a state file instead of Kubernetes.

mod drive;
mod progress;
mod resume;
mod state;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use jiff::Timestamp;

pub use self::state::{default_path, is_in_use, latest_plan, peek_at_journal};
use self::{
    drive::Driver,
    resume::CopyLimits,
    state::{OpenError, StateFile},
};
use super::{
    Failure, Output, broker_id, duration,
    job::{Job, JobFlags, Task},
    plan::{Format, refuse_risks, show},
    source::{Live, Sampling, Source},
    terminal::{self, agree},
    wanted,
};
use crate::{
    control::{facts::overlay_freeing, release},
    engine::{
        self, Observation, RunMode,
        ports::{Cluster, Store},
    },
    import,
    model::{
        ids::{BrokerId, counted, named},
        journal::{Journal, Memory},
        plan::{NewDirs, Plan},
        progress::{Origin, Phase, PlanAction, PlanRecord},
        settings::{Mode, Settings},
        snapshot::Snapshot,
        throttles,
        undo::rollback_of,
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
    /// End the plan in the state file once its running copies have ended, and remove its throttles
    #[arg(long, conflicts_with = "rollback")]
    stop: bool,
    /// The same within seconds: running copies are cancelled. It also reaches an apply that is running
    #[arg(long, conflicts_with_all = ["rollback", "stop"])]
    cancel: bool,
    /// Run the JSON that `evenkeel plan` printed, unless one of its partitions has changed
    #[arg(long, value_name = "FILE", conflicts_with_all = JobFlags::NAMES)]
    plan: Option<PathBuf>,
    /// Give these brokers back the leadership that they had before `apply --demote`
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = broker_id)]
    #[arg(conflicts_with_all = JobFlags::NAMES, conflicts_with = "plan")]
    release: Vec<BrokerId>,
    /// How to show the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Exit when Kafka has not answered for this long; the next run resumes
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    give_up_after: Duration,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    job: JobFlags,
}

pub async fn run(options: &Options) -> Result<(), Failure> {
    let mut live = options.source.live().await?;
    // Whoever runs the command has decided. The mode is for the operator.
    live.settings.mode = Mode::Manual;
    let mut job = options.job.job(&mut live.settings)?;
    if let Some(plan) = options.plan.as_deref().map(import::plan::reviewed).transpose()? {
        job = Job::reviewed(plan, &mut live.settings.rules);
    }
    if options.rollback {
        // The policy is the one that asked for the drain, and would keep the logs from going back.
        live.settings.rules.drain_log_dirs.clear();
    }
    let mut observed = live.observe().await?;
    let store = open_state(options, &observed.snapshot).await?;
    if options.stop || options.cancel {
        return end_plan(options, Driver::new(live, store, options.give_up_after)).await;
    }
    if live.settings.suspend {
        let refusal = "the policy is suspended; `--stop` finishes the moves in flight and removes their throttles";
        return Err(Failure::because(refusal));
    }
    let journal = store.journal().map_err(Failure::because)?;
    overlay_freeing(&journal.memory.freeing, &mut observed.snapshot, Timestamp::now());
    if !options.release.is_empty() {
        job = release_of(options, &store, &journal.memory, &live.settings, &observed.snapshot)?;
    } else if !options.rollback && !matches!(job.task, Task::Everything) {
        // One job does not undo an earlier one: a broker stays demoted until it is released.
        let owed = release::owed(&journal.memory, &live.settings.rules);
        live.settings.rules.demote.extend(owed.into_keys());
    }

    let latest = store.latest();
    let unfinished = latest.clone().filter(is_unfinished);
    let is_new = !options.rollback && unfinished.is_none();
    let plan = if is_new { Some(plan(options, &job, &live, &journal, &mut observed.snapshot).await?) } else { None };
    let mut driver = Driver::new(live, store, options.give_up_after);
    let origin = engine::origin(job.digest(&driver.settings().rules), "evenkeel apply was run".to_owned(), &observed);
    if let Some(record) = unfinished.filter(|record| record.asked.rollback || !options.rollback) {
        resume(options, &driver, &record, &origin)?;
    } else if options.rollback {
        ask_for_rollback(options, &driver, &journal, latest, &observed.snapshot).await?;
    } else if let Some(plan) = plan
        && !propose(options, &driver, &plan, &observed, &origin).await?
    {
        // An earlier run may have left a move in flight, or a throttle on a broker that was down.
        let snapshot =
            if driver.store().has_journal() { driver.run(RunMode::WindDown).await? } else { observed.snapshot.into() };
        if options.output == Output::Json {
            show(Report::of(&plan), &NewDirs::new(), Format::Json)?;
        }
        return wanted::fail_on(&job.not_done(&snapshot, &driver.settings().rules));
    }
    drop(observed);
    let snapshot = driver.run(RunMode::RunApproved).await?;
    conclude(options, &driver).await?;
    if options.rollback { Ok(()) } else { wanted::fail_on(&job.not_done(&snapshot, &driver.settings().rules)) }
}

fn is_unfinished(record: &PlanRecord) -> bool {
    !record.status.phase.has_ended() || record.asked.rollback && record.status.phase != Phase::RolledBack
}

/// A cancel asks the run that has the file to end, and waits for that.
async fn open_state(options: &Options, snapshot: &Snapshot) -> Result<StateFile, Failure> {
    const PAUSE: Duration = Duration::from_millis(250);
    let cluster = snapshot.cluster_id.as_ref().ok_or_else(|| Failure::because("Kafka gave no cluster id"))?;
    let path = options.state.clone().or_else(|| state::default_path(snapshot));
    let path = path.ok_or_else(|| Failure::Input("there is no home folder: name a file with --state".to_owned()))?;
    let mut asked_at = None;
    loop {
        match StateFile::open(&path, cluster) {
            Ok(store) => {
                return store
                    .key_of(cluster, snapshot)
                    .await
                    .map(|_| store)
                    .map_err(|it| Failure::Input(it.to_string()));
            }
            Err(OpenError::Unusable(error)) => return Err(error.into()),
            Err(OpenError::InUse(path)) if options.cancel && asked_at.is_none() => {
                std::fs::write(state::cancel_request(&path), "").map_err(Failure::because)?;
                terminal::say("Another `evenkeel apply` runs the plan, and has been asked to cancel it.");
                asked_at = Some(std::time::Instant::now());
            }
            Err(_) if asked_at.is_some_and(|at| at.elapsed() < options.give_up_after) => {
                tokio::time::sleep(PAUSE).await
            }
            Err(in_use) => return Err(Failure::because(in_use)),
        }
    }
}

async fn end_plan(options: &Options, mut driver: Driver) -> Result<(), Failure> {
    let store = driver.store();
    match store.latest() {
        Some(record) if options.cancel => store.ask_for(PlanAction::Cancel, &record.name).map_err(Failure::because)?,
        None if !store.has_journal() => {
            let cure = "`evenkeel throttles --remove` clears throttles that another run has left";
            return Err(Failure::Input(format!("{} holds no plan to stop; {cure}", store.path().display())));
        }
        _ => {}
    }
    terminal::say("Waiting for the moves to end, and for every broker to show that.");
    driver.run(RunMode::WindDown).await?;
    driver.store().withdraw_all().map_err(Failure::because)?;
    let record = driver.store().latest();
    terminal::show(options.output, &serde_json::json!({"record": record}), |out| {
        writeln!(out, "No move is in flight, and no live broker has a throttle that Evenkeel set.")
    })
}

fn release_of(
    options: &Options,
    store: &StateFile,
    memory: &Memory,
    settings: &Settings,
    snapshot: &Snapshot,
) -> Result<Job, Failure> {
    let brokers = BTreeSet::from_iter(options.release.clone());
    wanted::check_known("--release", &brokers, snapshot)?;
    let kept = &brokers & &(&settings.rules.demote | &settings.rules.drain);
    if !kept.is_empty() {
        return Err(Failure::Input(format!("the policy still demotes or drains {}", named(&kept))));
    }
    let owed = release::owed(memory, &settings.rules);
    let unknown: Vec<_> = brokers.iter().filter(|id| !owed.contains_key(id)).collect();
    if !unknown.is_empty() {
        terminal::warn(format!("{} has no leadership of {} to give back", store.path().display(), named(unknown)));
    }
    // A broker that is still catching up is waited for.
    let moves = release::moves(memory, snapshot, |id| brokers.contains(&id));
    Ok(Job::of(Task::Release(brokers, moves)))
}

fn resume(options: &Options, driver: &Driver, saved: &PlanRecord, asked_for: &Origin) -> Result<(), Failure> {
    let (store, name, limits) = (driver.store(), &saved.name, CopyLimits::of(&driver.settings().execution));
    let (path, done) = (store.path().display(), report::progress(&saved.status.progress));
    if let Some(why) = resume::refusal(saved, &asked_for.rules_digest).filter(|_| !options.rollback) {
        return Err(Failure::Input(format!("nothing was changed: the plan {name} ({done}) in {path} {why}")));
    }
    if let Some(question) = resume::question(saved, store.agreed_limits().as_ref(), &limits) {
        agree(options.yes, &question)?;
    }
    terminal::say(format!("Resuming {name} from {path}, with {limits}."));
    store.agree_to(limits).map_err(Failure::because)
}

/// Traffic is sampled only where that could change the plan, so that a drain starts at once.
async fn plan(
    options: &Options,
    job: &Job,
    live: &Live,
    journal: &Journal,
    snapshot: &mut Snapshot,
) -> Result<Plan, Failure> {
    job.check(snapshot, &live.settings.rules, &journal.memory.known.keys().copied().collect())?;
    if journal.is_empty() {
        let views = live.cluster.throttles(&throttles::query_all(snapshot)).await.unwrap_or_default();
        let unused = throttles::describe_unused(&throttles::found(&views, snapshot));
        snapshot.warnings.extend(unused);
    }
    let plan = job.plan(snapshot, &live.settings)?;
    if !options.sampling.is_due(snapshot) || !job.follows_traffic(&plan) {
        return Ok(plan);
    }
    options.sampling.measure(&live.cluster, snapshot).await;
    job.plan(snapshot, &live.settings)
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
    terminal::preview(options.output, |out| text::plan(out, Report::of(plan), MOVES_SHOWN))?;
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
    agree(options.yes, &format!("Run {}{risks}?", counted(plan.moves.len(), "move")))?;
    // First, so that a crash leaves no plan without its limits.
    store.agree_to(CopyLimits::of(&settings.execution)).map_err(Failure::because)?;
    store.create_plan(plan, origin).await.map_err(Failure::because)?;
    terminal::say(format!("Progress is kept in {}.", store.path().display()));
    Ok(true)
}

async fn load(store: &StateFile, record: &PlanRecord) -> Result<Plan, Failure> {
    let plan = store.load_plan(&record.name).await.map_err(Failure::because)?;
    plan.ok_or_else(|| Failure::because("the plan is gone from the state file"))
}

async fn ask_for_rollback(
    options: &Options,
    driver: &Driver,
    journal: &Journal,
    latest: Option<PlanRecord>,
    snapshot: &Snapshot,
) -> Result<(), Failure> {
    let (store, limits) = (driver.store(), CopyLimits::of(&driver.settings().execution));
    let mut record =
        latest.ok_or_else(|| Failure::Input(format!("{} holds no plan to roll back", store.path().display())))?;
    if record.status.phase == Phase::RolledBack {
        return Ok(());
    }
    // The journal is ahead of the plan's status.
    record.status.changes = journal.run_of(&record.name).map(|run| run.changes.clone()).or(record.status.changes);
    let rollback = rollback_of(&load(store, &record).await?, &record.status, Some(snapshot));
    if !rollback.moves.is_empty() {
        terminal::preview(options.output, |out| text::plan(out, Report::of(&rollback), MOVES_SHOWN))?;
        let (name, done) = (&record.name, report::progress(&record.status.progress));
        agree(options.yes, &format!("Roll back {name} ({done}), with {limits}?"))?;
    }
    store.agree_to(limits).and_then(|()| store.ask_for(PlanAction::Rollback, &record.name)).map_err(Failure::because)
}

/// Succeeds only when every move ran, since the next step of a script may rely on it.
async fn conclude(options: &Options, driver: &Driver) -> Result<(), Failure> {
    let record = driver.store().latest().ok_or_else(|| Failure::because("the plan is gone from the state file"))?;
    match options.output {
        Output::Table => terminal::print(|out| text::outcome(out, &record))?,
        Output::Json => {
            let plan = load(driver.store(), &record).await?;
            show(Report { record: Some(&record), ..Report::of(&plan) }, &NewDirs::new(), Format::Json)?;
        }
    }
    let wanted = if options.rollback { Phase::RolledBack } else { Phase::Completed };
    wanted::fail_on(wanted::shortfall(&record, wanted).as_slice())
}
