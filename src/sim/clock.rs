//! The engine's clock on the virtual one, and the tasks that run beside its loop.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Waker},
    time::Duration,
};

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{ports::Port, world::World};
use crate::engine::ports::Clock;

/// Of one life of one process.
#[derive(Clone)]
pub struct SimClock {
    world: Arc<Mutex<World>>,
    port: Port,
    tasks: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
}

impl SimClock {
    pub fn new(world: &Arc<Mutex<World>>, process: usize) -> Self {
        Self { world: world.clone(), port: Port::new(world, process), tasks: Arc::default() }
    }

    pub fn poll_tasks(&self) {
        let context = &mut Context::from_waker(Waker::noop());
        self.tasks.lock().unwrap().retain_mut(|task| task.as_mut().poll(context).is_pending());
    }

    /// Each task holds a clone of the clock, so they do not go by themselves.
    pub fn end_tasks(&self) {
        self.tasks.lock().unwrap().clear();
    }
}

impl Clock for SimClock {
    fn now(&self) -> Timestamp {
        self.world.lock().unwrap().timestamp()
    }

    async fn sleep(&self, duration: Duration) {
        self.port.wait(duration).await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap().push(Box::pin(task));
    }
}
