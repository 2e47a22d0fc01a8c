//! Reads the history in a task of its own, keeps it, and spaces out the tries after a failure.

use std::{sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::timeout};

use super::{
    answer::Labels,
    history::{History, Question},
};
use crate::{
    engine::ports::MetricsError,
    model::{settings::MetricsSettings, signals::NoHistory, units::span},
};

/// Figures are read again after this fraction of the time that they cover.
const KEPT_FOR: u64 = 24;
/// While no newer ones can be had, they serve for this fraction of the whole range.
const SERVES_FOR: u64 = 8;
/// Series times selectors that the history may cost a second, on average.
const COST_PER_SECOND: usize = 200;
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
const WHOLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the window's figures wait for the history.
const PATIENCE: Duration = Duration::from_secs(1);

/// What was asked, and when.
#[derive(Clone)]
struct Request {
    ranges: (String, MetricsSettings),
    targets: (Vec<String>, Vec<Labels>),
    at: i64,
}

struct Failure {
    why: String,
    at: i64,
    /// In seconds.
    pause: u64,
}

#[derive(Default)]
pub struct HistoryCache {
    kept: Option<(Request, Arc<History>)>,
    reading: Option<(Request, JoinHandle<Result<History, MetricsError>>)>,
    failure: Option<Failure>,
    /// The first read is waited for, since the caller asks only once.
    pub is_patient: bool,
}

impl HistoryCache {
    pub async fn get(&mut self, question: Question) -> Result<Arc<History>, NoHistory> {
        let Question { settings, at, .. } = question;
        let request = Request {
            ranges: (question.source.names.title.clone(), settings),
            targets: (question.source.mapping.matchers.clone(), question.others.clone()),
            at,
        };
        let (window, range) = (settings.window.as_secs(), settings.history.as_secs());
        if let Some((_, outdated)) = self.reading.take_if(|(asked, _)| asked.ranges != request.ranges) {
            outdated.abort();
        }
        let is_current = self.kept.as_ref().is_some_and(|(asked, history)| {
            let kept_for = (history.seconds / KEPT_FOR).max(window / 4).max((history.cost / COST_PER_SECOND) as u64);
            (&asked.ranges, &asked.targets) == (&request.ranges, &request.targets) && at.abs_diff(asked.at) <= kept_for
        });
        let is_pausing = self.failure.as_ref().is_some_and(|failure| at.abs_diff(failure.at) < failure.pause);
        if !is_current && !is_pausing && self.reading.is_none() {
            self.reading = Some((request.clone(), tokio::spawn(read(question))));
        }
        let patience = if std::mem::take(&mut self.is_patient) { WHOLE_TIMEOUT } else { PATIENCE };
        if let Some((asked, task)) = &mut self.reading
            && let Ok(read) = timeout(patience, task).await
        {
            match read.map_err(|panic| panic.to_string()).and_then(|read| read.map_err(|error| error.to_string())) {
                Ok(history) => (self.kept, self.failure) = (Some((asked.clone(), Arc::new(history))), None),
                Err(why) => {
                    let pause = self.failure.as_ref().map_or(window / 4, |last| 2 * last.pause);
                    self.failure = Some(Failure { why, at, pause: pause.min(range / KEPT_FOR).max(1) });
                }
            }
            self.reading = None;
        }
        let serves = |(asked, history): &&(Request, Arc<History>)| {
            let longest = (range / SERVES_FOR).max(window).max(2 * (history.cost / COST_PER_SECOND) as u64);
            asked.ranges == request.ranges && at.abs_diff(asked.at) <= longest
        };
        let failure = || self.failure.as_ref().map_or(NoHistory::BeingRead, |it| NoHistory::Failed(it.why.clone()));
        self.kept.as_ref().filter(serves).map(|(_, history)| history.clone()).ok_or_else(failure)
    }
}

async fn read(mut question: Question) -> Result<History, MetricsError> {
    question.source.client = question.source.client.with_timeout(QUERY_TIMEOUT);
    let late = |_| Err(MetricsError::Unusable(format!("its queries took more than {}", span(WHOLE_TIMEOUT))));
    timeout(WHOLE_TIMEOUT, History::read(question)).await.unwrap_or_else(late)
}

impl Drop for HistoryCache {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.reading {
            task.abort();
        }
    }
}
