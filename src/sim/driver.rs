//! Runs engines against the world. There is no runtime: a pass is a future that is polled when its time has come, and
//! a crash drops that future with the engine inside it.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
    time::Duration,
};

use super::{
    clock::SimClock,
    judge::Shown,
    kafka::MAX_LAG,
    ports::Port,
    world::{Policy, Process, World},
};
use crate::{
    engine::{Engine, EngineError, Pass, RunMode},
    model::{
        settings::Settings,
        status::{Notice, Status},
    },
};

/// How soon a pass that has failed is tried again, and a process that has died is started again.
const RETRY: Duration = Duration::from_secs(2);

type Simulated = Box<Engine<Port, Port, Port, SimClock>>;
type Passing = Pin<Box<dyn Future<Output = (Simulated, Result<Pass, EngineError>)>>>;

#[derive(Default)]
enum Activity {
    #[default]
    NotStarted,
    /// Until its next pass is due.
    Resting(Simulated, Duration),
    Passing(Passing),
}

pub struct Sim {
    world: Arc<Mutex<World>>,
    activities: Vec<Activity>,
    clocks: Vec<Option<SimClock>>,
    /// Each process's last pass, if it ended well.
    pub last_passes: Vec<Option<Pass>>,
    pub notices: Vec<Notice>,
    pub passes: u64,
}

impl Sim {
    /// With one policy, and one process that works for it.
    pub fn new(mut world: World, settings: Settings) -> Self {
        world.advance_to(world.now() + MAX_LAG);
        let world = Arc::new(Mutex::new(world));
        let mut sim = Self {
            world,
            activities: Vec::new(),
            clocks: Vec::new(),
            last_passes: Vec::new(),
            notices: Vec::new(),
            passes: 0,
        };
        sim.add_policy(settings);
        sim
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn port(&self, process: usize) -> Port {
        Port::new(&self.world, process)
    }

    pub fn now(&self) -> Duration {
        self.world().now()
    }

    pub fn add_policy(&mut self, settings: Settings) {
        self.world().policies.push(Policy { settings: Arc::new(settings), run_mode: RunMode::Operate });
        let policy = self.world().policies.len() - 1;
        self.add_replica(policy);
    }

    pub fn add_replica(&mut self, policy: usize) {
        self.activities.push(Activity::NotStarted);
        self.clocks.push(None);
        self.last_passes.push(None);
        let mut world = self.world();
        let process = Process {
            policy,
            life: 0,
            orders: world.policies[policy].clone(),
            wake_at: world.now(),
            dead: false,
            writes_to_live: None,
            cut_off_until: Duration::ZERO,
            journal_revision: None,
            source: None,
            shown: Shown::default(),
        };
        world.processes.push(process);
    }

    /// Edits every policy.
    pub fn change(&mut self, edit: impl Fn(&mut Settings)) {
        self.world().policies.iter_mut().for_each(|policy| edit(Arc::make_mut(&mut policy.settings)));
        self.wake();
    }

    /// A change to a policy or a plan is acted on at once.
    pub fn wake(&mut self) {
        let world = &mut *self.world.lock().unwrap();
        for (process, activity) in world.processes.iter_mut().zip(&mut self.activities) {
            if let Activity::Resting(_, due_at) = activity {
                (process.wake_at, *due_at) = (world.kafka.now, world.kafka.now);
            }
        }
    }

    pub fn crash(&mut self, number: usize, downtime: Duration) {
        self.activities[number] = Activity::NotStarted;
        self.clocks[number].take().iter().for_each(SimClock::end_tasks);
        self.last_passes[number] = None;
        let world = &mut *self.world();
        world.trace(format_args!("process {number} crashes"));
        world.hinder();
        let process = &mut world.processes[number];
        (process.life, process.dead, process.wake_at) = (process.life + 1, false, world.kafka.now + downtime);
        (process.journal_revision, process.source, process.shown) = Default::default();
    }

    /// Of the process that holds the lease, or else of the first.
    pub fn last_pass(&self) -> Option<&Pass> {
        let acting = self.world().api.lease.map_or(0, |lease| lease.holder.process);
        self.last_passes[acting].as_ref()
    }

    pub fn last_status(&self) -> Option<&Status> {
        self.last_pass().map(|pass| &pass.status)
    }

    /// Jumps to the next moment at which a process has something to do, but not past `limit`, and lets it do that.
    pub fn step(&mut self, limit: Duration) {
        let due = {
            let mut world = self.world();
            let wakes = world.processes.iter().enumerate().map(|(number, process)| (process.wake_at, number));
            let due = wakes.min().filter(|(at, _)| *at <= limit);
            let moment = due.map_or(limit, |(at, _)| at).max(world.now());
            world.advance_to(moment);
            due
        };
        if let Some((_, number)) = due {
            self.poll(number);
        }
    }

    /// Runs until `done`, or for `span` at most, or until a rule is broken. Tells whether it got there.
    pub fn run(&mut self, span: Duration, mut done: impl FnMut(&Self) -> bool) -> bool {
        let limit = self.now() + span;
        while self.now() < limit && self.world().judge.violations.is_empty() {
            self.step(limit);
            if done(self) {
                return true;
            }
        }
        false
    }

    fn poll(&mut self, number: usize) {
        self.world().processes[number].wake_at = Duration::MAX;
        self.clocks[number].iter().for_each(SimClock::poll_tasks);
        let mut passing = match std::mem::take(&mut self.activities[number]) {
            Activity::Passing(passing) => passing,
            Activity::Resting(engine, due_at) if self.now() < due_at => return self.rest(number, engine, due_at),
            Activity::Resting(engine, _) => self.begin_pass(number, engine),
            Activity::NotStarted => {
                let (port, clock) = (self.port(number), SimClock::new(&self.world, number));
                self.clocks[number] = Some(clock.clone());
                self.begin_pass(number, Box::new(Engine::new(port.clone(), Some(port.clone()), port, clock)))
            }
        };
        match passing.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready((engine, result)) => {
                let pause = self.end_pass(number, result);
                self.clocks[number].iter().for_each(SimClock::poll_tasks);
                self.rest(number, engine, self.now() + pause);
            }
            Poll::Pending if self.world().processes[number].dead => self.crash(number, RETRY),
            Poll::Pending => self.activities[number] = Activity::Passing(passing),
        }
    }

    fn rest(&mut self, number: usize, engine: Simulated, due_at: Duration) {
        self.activities[number] = Activity::Resting(engine, due_at);
        let wake_at = &mut self.world().processes[number].wake_at;
        *wake_at = due_at.min(*wake_at);
    }

    fn begin_pass(&mut self, number: usize, mut engine: Simulated) -> Passing {
        self.passes += 1;
        let mut world = self.world();
        let orders = world.policies[world.processes[number].policy].clone();
        world.processes[number].orders = orders.clone();
        let settings = world.sabotage.bend_settings(&orders.settings);
        Box::pin(async move {
            let result = engine.pass(&settings, orders.run_mode).await;
            (engine, result)
        })
    }

    /// Returns the time until the next.
    fn end_pass(&mut self, number: usize, result: Result<Pass, EngineError>) -> Duration {
        let world = &mut *self.world.lock().unwrap();
        let mut pass = match result {
            Ok(pass) => pass,
            Err(error) => {
                world.trace(format_args!("process {number} fails a pass: {error}"));
                self.last_passes[number] = None;
                return RETRY;
            }
        };
        world.sabotage.bend_status(&mut pass.status);
        let Status { activity, notices, next_pass, .. } = &pass.status;
        for notice in notices {
            world.trace(format_args!("process {number} notes {}: {}", notice.reason, notice.message));
        }
        if self.last_passes[number].as_ref().is_none_or(|last| last.status.activity != *activity) {
            world.trace(format_args!("process {number} is {:?}: {}", activity.reason, activity.message));
        }
        world.judge_status(number, &pass.status);
        // A pass takes time too, or an engine that never rests would stop the clock.
        let process = &world.processes[number];
        let outdated = !Arc::ptr_eq(&process.orders.settings, &world.policies[process.policy].settings);
        let rest = if outdated { Duration::ZERO } else { *next_pass };
        self.notices.extend(notices.iter().cloned());
        self.last_passes[number] = Some(pass);
        rest.max(Duration::from_millis(20))
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.clocks.iter().flatten().for_each(SimClock::end_tasks);
    }
}
