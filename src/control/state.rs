//! All that the decisions change: the journal, the plans' records, and what is kept in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    agenda::Work,
    effect::Effect,
    estimate::LogGrowth,
    gates::{ClientGates, Levels},
    refusals::Refusals,
    saves::Saves,
    search::{Blockers, EmptySearch, Found},
    situation::{RunMode, Situation},
    slow::Streaks,
    trend::Trend,
};
use crate::{
    executor::{
        context::ExecutorReport,
        links::Links,
        outbox::Outbox,
        progress::Speedometer,
        rates::Rates,
        rollback,
        throttle::{needs::Needs, others::OthersLists},
        watch::Watches,
    },
    model::{
        admin::{LogEnds, ThrottleViews},
        coordinators::CoordinatorAnswers,
        ids::{BrokerId, PlanName},
        journal::{Direction, Journal, Run},
        plan::{Kind, Move, Plan},
        progress::{Phase, PlanRecord},
        settings::{Mode, Throttle},
        signals::Signal,
        snapshot::Snapshot,
        status::{Activity, Notice},
    },
};

#[derive(Default)]
pub struct State {
    pub journal: Journal,
    pub access: Access,
    /// Oldest first.
    pub records: Vec<PlanRecord>,
    /// Kept until a pass succeeds.
    pub notices: Vec<Notice>,
    pub caches: Caches,
    pub pass: PassState,
}

#[derive(Default)]
pub enum Access {
    /// We hold the cluster, and this is the journal that the store has, if it has one.
    Held(Option<Arc<Journal>>),
    /// Nothing is written to Kafka or to the journal.
    #[default]
    Observing,
    /// Someone else acts on the cluster. `is_ours` says whether the journal is still of our making.
    StandingBy { actor: String, is_ours: bool },
}

/// What is kept from pass to pass only to save work, and timers whose loss only makes us wait longer.
#[derive(Default)]
pub struct Caches {
    pub plans: BTreeMap<PlanName, Option<Arc<Plan>>>,
    pub reversed: Option<(PlanName, Arc<[Move]>)>,
    pub empty_searches: BTreeMap<Kind, EmptySearch>,
    pub refusals: Refusals,
    pub watches: Watches,
    pub links: Links,
    pub saves: Saves,
    /// When a running plan's status was last written.
    pub published_at: Option<Timestamp>,
    pub speedometer: Speedometer,
    pub levels: Levels,
    pub growth: LogGrowth,
    pub streaks: Streaks,
    pub trend: Trend,
    pub others_lists: OthersLists,
    /// Since when someone else's copy has run under our throttles.
    pub shared_since: Option<Timestamp>,
    /// The configs of which we have said that they are not restored.
    pub told_of: BTreeSet<String>,
    /// The brokers of which we have said that they are down, or that a disk is past its limit.
    pub told_down: BTreeSet<BrokerId>,
    pub told_full: BTreeSet<BrokerId>,
    /// When the throttles of a cluster at rest were last read, and the warning of those that were found.
    pub unused_throttles: Option<(Timestamp, Option<String>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Load,
    Review,
    Plan,
    Choose,
    Advance,
    ReadThrottles,
    Reconcile,
    ReadBack,
    Submit,
    Conclude,
}

/// What the steps of one pass hand on to each other.
#[derive(Default)]
pub struct PassState {
    pub stage: Stage,
    pub agenda: Vec<Work>,
    pub gates: ClientGates,
    pub signals: Vec<Signal>,
    /// A run that the last pass found held, and that can go on now.
    pub released: Option<PlanName>,
    /// How much of the agenda has been dealt with, and what the search for the next has found.
    pub planned: usize,
    pub found: Option<Found>,
    pub has_made_plan: bool,
    pub blockers: Blockers,
    /// The most urgent waiting plan, and what it waits for.
    pub awaiting: Option<(PlanName, Activity)>,
    pub log_ends: LogEnds,
    pub coordinators: CoordinatorAnswers,
    pub throttle: Option<Throttle>,
    pub rates: Option<Rates>,
    pub needs: Needs,
    /// The answer to the last read of throttles.
    pub views: Option<ThrottleViews>,
    /// How often the configs that were just written have been read.
    pub read_backs: u8,
    pub outbox: Outbox,
    pub report: ExecutorReport,
    pub wrote: bool,
    /// A slow broker is to be demoted, or no longer is, from the next pass on.
    pub changes_demotion: bool,
    /// Every effect was carried out, so the next pass can go on from changes whose save was put off.
    pub is_complete: bool,
}

/// The moves of a run, in its direction.
pub enum RunMoves {
    Forward(Arc<Plan>),
    Back(Arc<[Move]>),
}

impl std::ops::Deref for RunMoves {
    type Target = [Move];

    fn deref(&self) -> &[Move] {
        match self {
            Self::Forward(plan) => &plan.moves,
            Self::Back(moves) => moves,
        }
    }
}

impl State {
    pub fn is_held(&self) -> bool {
        matches!(self.access, Access::Held(_))
    }

    pub fn may_start(&self, situation: &Situation) -> bool {
        let observing = situation.run_mode == RunMode::Operate && situation.settings.mode == Mode::Observe;
        self.is_held() && situation.run_mode != RunMode::WindDown && !observing
    }

    /// Asks for the journal to be saved as it is now, if it has changed.
    pub fn save(&mut self, effects: &mut Vec<Effect>) {
        if let Access::Held(saved) = &mut self.access
            && saved.as_deref() != Some(&self.journal)
        {
            self.caches.saves.note(&self.journal);
            effects.push(Effect::SaveJournal(saved.insert(Arc::new(self.journal.clone())).clone()));
        }
    }

    /// The same where nothing depends on the save, so that it may be put off. A crash then loses no more than one just
    /// after the last write to Kafka.
    pub fn save_in_time(&mut self, effects: &mut Vec<Effect>) {
        if !self.caches.saves.can_wait(&self.journal) {
            self.save(effects);
        }
    }

    pub fn record(&self, name: &PlanName) -> Option<&PlanRecord> {
        self.records.iter().find(|record| record.name == *name)
    }

    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = &PlanRecord> {
        self.records.iter().filter(|it| it.status.phase == Phase::Waiting && self.journal.run_of(&it.name).is_none())
    }

    /// The plans that have started, have moves left, and are not being rolled back.
    pub fn going_forward(&self) -> impl Iterator<Item = &PlanRecord> {
        let forward = self.journal.runs_with_moves_left().filter(|run| run.direction == Direction::Forward);
        forward.filter_map(|run| self.record(&run.plan))
    }

    /// Absent when it has not been loaded, or cannot be read.
    pub fn plan(&self, name: &PlanName) -> Option<Arc<Plan>> {
        self.caches.plans.get(name)?.clone()
    }

    pub fn moves_of(&mut self, name: &PlanName, direction: Direction, snapshot: &Snapshot) -> Option<RunMoves> {
        let plan = self.plan(name)?;
        if direction == Direction::Forward {
            return Some(RunMoves::Forward(plan));
        }
        self.caches.reversed.take_if(|(kept, _)| kept != name);
        let (_, moves) =
            self.caches.reversed.get_or_insert_with(|| (name.clone(), rollback::reverse(&plan.moves, snapshot).into()));
        Some(RunMoves::Back(moves.clone()))
    }

    /// Whether it is held, and has no move that is on its way.
    pub fn is_blocked(&self, run: &Run, situation: &Situation) -> bool {
        run.held_by.is_some()
            && self.pass.released.as_ref() != Some(&run.plan)
            && !self.journal.moves_of(&run.plan).any(|it| it.is_progressing(situation.snapshot))
    }
}
