//! A plan that runs: its progress is published, and it is stopped or closed.
//!
//! A run is in the journal before its plan says so, and its plan says that it has ended before the journal lets it go.
//! So after a crash between the two, the journal always knows what to do.

use super::{
    RunMode,
    ports::{Clock, Cluster, Store, StoreError},
    records::ending,
    round::{Round, Stride},
};
use crate::{
    control::{Situation, agenda::Work, review, signals, verdict},
    executor::progress,
    load::Assessment,
    model::{
        ids::{PlanName, counted},
        journal::{Direction, MoveIntent, Run},
        plan::{Kind, Plan},
        progress::{Phase, PlanRecord, PlanStatus, Progress, Stage},
        status::{Activity, Notice, Reason},
        units::{elapsed, span},
    },
};

impl<C: Cluster, S: Store, K: Clock> Round<'_, C, S, K> {
    /// Stops the run if it is no longer wanted, and closes plans that have lost theirs.
    pub async fn review_run(&mut self, agenda: &[Work]) -> Result<(), StoreError> {
        let abandoned = self.records.iter().filter(|record| record.status.phase.is_active() && !self.is_run(record));
        for name in abandoned.map(|record| record.name.clone()).collect::<Vec<_>>() {
            self.shelve(&name, Phase::Stopped, "another actor took over the cluster while it ran".into()).await?;
        }
        let Some(run) = self.custody.journal.run.clone() else { return Ok(()) };
        let plan = self.running_plan().await?;
        let is_closed = |record: &&PlanRecord| match run.direction {
            Direction::Forward => record.status.phase.has_ended(),
            Direction::Back => record.status.ended_at.is_some_and(|at| at > run.started_at),
        };
        let Some(record) = self.record(&run.plan).filter(|record| !is_closed(record)) else {
            self.let_go_of_run();
            return Ok(());
        };
        let is_under_way =
            self.run_mode == RunMode::Operate && run.direction == Direction::Forward && run.landed_at.is_none();
        let why = match self.run_mode {
            _ if record.asked.delete => Some("it is being deleted".to_owned()),
            _ if plan.is_none() => Some("its moves can no longer be read".to_owned()),
            RunMode::WindDown => Some("its policy is being deleted, or `apply --stop` was run".to_owned()),
            _ if !self.may_start() => Some("its policy now only observes".to_owned()),
            _ => is_under_way.then(|| review::request_changed(record, &self.situation, agenda)).flatten(),
        };
        match why {
            Some(why) => self.end_run(Some(&why), self.lasting).await,
            None => Ok(()),
        }
    }

    fn let_go_of_run(&mut self) {
        let journal = &mut self.custody.journal;
        journal.end_run(MoveIntent::Finish);
        journal.memory.last_plan_ended_at = Some(self.situation.now);
        self.bench.plan = None;
    }

    pub fn new_run(&mut self, name: &PlanName, kind: Kind, direction: Direction) -> Run {
        self.bench.speedometer = Default::default();
        let timeline = self.record(name).map(|record| record.status.timeline.clone()).unwrap_or_default();
        Run { timeline, ..Run::new(name.clone(), kind, direction, self.situation.now) }
    }

    /// Publishes the run's progress, and closes it when it is over. Returns what it is doing.
    pub async fn follow_run(&mut self, stride: &Stride, recent: &Assessment) -> Result<Option<Activity>, StoreError> {
        let Situation { now, snapshot, .. } = self.situation;
        let Some(plan) = self.running_plan().await? else { return Ok(None) };
        let progress = self.measure_progress(&plan, recent);
        let journal = &mut self.custody.journal;
        let owes_throttles = journal.flights.is_empty() && journal.has_loose_ends(snapshot);
        let Some(run) = &mut journal.run else { return Ok(None) };
        if run.moves_ended() >= plan.moves.len() && !journal.flights.iter().any(|flight| flight.plan == run.plan) {
            if run.landed_at.is_none() {
                run.landed_at = Some(now);
                let took = span(elapsed(run.started_at, now));
                run.note(now, Stage::Impact, format!("every move has ended: {} copied in {took}", progress.bytes_done));
            }
            if run.done.count() == 0 && run.direction == Direction::Forward {
                self.bench.fruitless_at.insert(run.kind, run.landed_at.unwrap_or(now));
            }
        }
        let hold = stride.waiting.as_ref().filter(|_| run.landed_at.is_none());
        if run.held_by != hold.map(|hold| hold.reason) {
            run.held_by = hold.map(|hold| hold.reason);
            run.note(now, Stage::Impact, hold.map_or("no longer held".to_owned(), |hold| hold.message.clone()));
        }
        let (name, direction) = (run.plan.clone(), run.direction);
        let verifies = self.run_mode == RunMode::Operate && direction == Direction::Forward;
        let (phase, activity) = match (run.landed_at, direction) {
            (Some(_), _) if owes_throttles => (Phase::Running, settling(&name)),
            (Some(at), _) => match verdict::unsettled(&self.situation, &plan, at, &self.signals).filter(|_| verifies) {
                Some(why) => {
                    (Phase::Verifying, Activity::new(Reason::Verifying, format!("plan {name} has no move left; {why}")))
                }
                None => return self.end_run(None, recent).await.map(|()| None),
            },
            (None, _) => {
                (Phase::Running, hold.cloned().unwrap_or_else(|| executing(&name, &plan, direction, &progress)))
            }
        };
        let phase = if direction == Direction::Back { Phase::RollingBack } else { phase };
        self.ports.save(self.custody).await?;
        self.publish(phase, activity.message.clone(), progress, |_| {}).await?;
        Ok(Some(activity))
    }

    /// Also adds the two signals that only a running plan has.
    fn measure_progress(&mut self, plan: &Plan, recent: &Assessment) -> Progress {
        let journal = &self.custody.journal;
        let mut progress = progress::progress(journal, &plan.moves, self.situation.snapshot);
        let left = (progress.bytes_total - progress.bytes_done).0 as f64 / plan.cost.bytes_to_copy.0.max(1) as f64;
        let expected = (plan.cost.expected_seconds as f64 * left).ceil() as u64;
        let measured = self.bench.speedometer.seconds_left(&progress, self.situation.now);
        progress.seconds_left = (progress.moves_in_flight > 0).then(|| measured.unwrap_or(expected));
        if journal.run.as_ref().is_some_and(|run| run.direction == Direction::Forward) {
            let measured = if plan.kind == Kind::Leadership { recent } else { self.lasting };
            self.signals.push(signals::skew(plan, &progress, measured));
        }
        self.signals.push(signals::movement(&progress));
        self.signals.sort_by_key(|signal| signal.kind as u8);
        progress
    }

    async fn publish(
        &mut self,
        phase: Phase,
        message: String,
        progress: Progress,
        finish: impl FnOnce(&mut PlanStatus) + Send,
    ) -> Result<(), StoreError> {
        let Some(run) = self.custody.journal.run.clone() else { return Ok(()) };
        let (signals, now) = (self.signals.clone(), self.situation.now);
        self.update(&run.plan, |status| {
            status.started_at = status.started_at.or(Some(run.started_at));
            status.ended_at = phase.has_ended().then_some(now);
            (status.phase, status.message, status.progress, status.signals) = (phase, message, progress, signals);
            (status.dropped, status.timeline) = (run.named_drops, run.timeline);
            finish(status);
        })
        .await
    }

    /// Closes the run, if there is one: for `interruption` if moves are left, and else as it has turned out.
    pub async fn end_run(&mut self, interruption: Option<&str>, recent: &Assessment) -> Result<(), StoreError> {
        let plan = self.running_plan().await?;
        let (journal, now) = (&mut self.custody.journal, self.situation.now);
        let moves = plan.as_ref().map_or(&[][..], |plan| &plan.moves);
        let progress = Progress { moves_in_flight: 0, ..progress::progress(journal, moves, self.situation.snapshot) };
        let Some(run) = &mut journal.run else { return Ok(()) };
        let measured = if run.kind == Kind::Leadership { recent } else { self.lasting };
        let results =
            plan.as_ref().filter(|_| run.direction == Direction::Forward).map(|plan| verdict::results(plan, measured));
        let Progress { moves_done, moves_total, moves_dropped, bytes_done, .. } = progress;
        let moves = counted(moves_total, "move");
        let mut message = format!("{moves_done} of {moves} done, {moves_dropped} dropped, {bytes_done} copied");
        let phase = match (interruption.filter(|_| run.landed_at.is_none()), run.direction) {
            (Some(why), _) => {
                message = format!("stopped with {message}: {why}");
                Phase::Stopped
            }
            (None, Direction::Back) => Phase::RolledBack,
            (None, Direction::Forward) if run.failed => Phase::Failed,
            (None, Direction::Forward) => Phase::Completed,
        };
        if let Some(results) = results.as_ref().filter(|results| phase != Phase::Stopped && !results.is_empty()) {
            message = format!("{message}; skew: {}", verdict::describe(results));
            if run.kind.is_routine()
                && interruption.is_none()
                && moves_dropped == 0
                && self.run_mode == RunMode::Operate
            {
                verdict::count(&mut journal.memory, results);
            }
        }
        if run.kind == Kind::Fill && phase == Phase::Completed {
            let filled = self.records.iter().filter(|record| record.name == run.plan);
            filled.flat_map(|record| &record.origin.brokers).for_each(|id| _ = journal.memory.newcomers.remove(id));
        }
        run.note(now, Stage::Close, message.clone());
        let notice = if phase == Phase::Failed { Notice::warning } else { Notice::normal };
        self.notices.push(notice(ending(phase), format!("plan {}: {message}", run.plan)));
        self.publish(phase, message, progress, |status| status.results = results.unwrap_or(status.results.clone()))
            .await?;
        self.let_go_of_run();
        Ok(())
    }
}

fn settling(name: &PlanName) -> Activity {
    Activity::new(Reason::Settling, format!("plan {name} has no move left; its throttles are being removed"))
}

fn executing(name: &PlanName, plan: &Plan, direction: Direction, progress: &Progress) -> Activity {
    let Progress { moves_done, moves_total, bytes_done, bytes_total, .. } = progress;
    let left = progress.seconds_left.filter(|&seconds| seconds > 0).map(std::time::Duration::from_secs);
    let left = left.map_or(String::new(), |left| format!(", about {} left", span(left)));
    let copied = if bytes_total.0 > 0 { format!(", {bytes_done} of {bytes_total}") } else { String::new() };
    let done = format!("{moves_done} of {}{copied}{left}", counted(moves_total, "move"));
    match direction {
        Direction::Forward => Activity::new(Reason::Executing, format!("running {} plan {name}: {done}", plan.kind)),
        Direction::Back => Activity::new(Reason::RollingBack, format!("rolling back plan {name}: {done}")),
    }
}
