//! One partition's traffic, from readings of its log and of its consumers' commits.
//!
//! Offsets show how many records came and went. The log's growth shows their size as it is stored and sent, so after
//! compression, but only while nothing is deleted.

use jiff::Timestamp;

use crate::model::{
    offsets::{Commit, LogReading},
    settings::MetricsSettings,
    snapshot::{Storage, Topic, Traffic},
    units::{Rate, elapsed},
};

/// Where a log may have shrunk, growth under this part of the expected is taken to show that it has.
const SHRUNK: f64 = 0.8;
/// After this many such readings in a row, the records have become smaller.
const SHRINKS_IN_A_ROW: u8 = 3;
/// A group that is fewer seconds of writes behind reads as fast as they come. Some commit only once a minute.
const KEEPS_UP_WITHIN: f64 = 70.0;
/// Fewer offsets a second are no load where their size has not shown: a single record can fall between two answers.
const NEXT_TO_NONE: f64 = 0.5;

/// The plain mean until it covers its range. From then on, older values fade.
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    value: f64,
    seconds: f64,
}

impl Mean {
    fn add(&mut self, value: f64, seconds: f64, range: f64) {
        self.seconds = (self.seconds + seconds).min(range.max(seconds));
        self.value += (value - self.value) * seconds / self.seconds;
    }

    fn get(self) -> Option<f64> {
        (self.seconds > 0.0).then_some(self.value)
    }
}

#[derive(Clone, Debug, Default)]
struct Flow {
    /// Offsets a second.
    recent: Mean,
    /// Bytes a second.
    lasting: Mean,
}

impl Flow {
    fn add(&mut self, offsets: i64, seconds: f64, record: Option<f64>, ranges: &MetricsSettings) {
        let rate = offsets as f64 / seconds;
        self.recent.add(rate, seconds, recent_range(ranges));
        if let Some(bytes) = in_bytes(rate, record) {
            self.lasting.add(bytes.0, seconds, ranges.history.as_secs_f64());
        }
    }
}

/// A mean that fades over half the window is as steady as a plain one over all of it.
fn recent_range(ranges: &MetricsSettings) -> f64 {
    ranges.window.as_secs_f64() / 2.0
}

fn in_bytes(offsets: f64, record: Option<f64>) -> Option<Rate> {
    record.or((offsets < NEXT_TO_NONE).then_some(0.0)).map(|record| Rate(offsets * record))
}

#[derive(Clone, Debug, Default)]
pub struct LogRates {
    last: Option<(Timestamp, LogReading)>,
    /// The log as it was then, and the commits by group.
    committed: Option<(Timestamp, LogReading, Box<[Commit]>)>,
    writes: Flow,
    reads: Flow,
    /// Bytes and offsets a second, between the readings that showed the size of records.
    grown: [Mean; 2],
    /// The log may have shrunk during the last of those.
    is_guess: bool,
    shrinks: u8,
}

impl LogRates {
    pub fn read_at(&self) -> Option<Timestamp> {
        self.last.map(|(at, _)| at)
    }

    pub fn offsets(&self) -> Option<(i64, i64)> {
        self.last.map(|(_, log)| (log.start, log.end))
    }

    pub fn take_log(&mut self, topic: &Topic, log: LogReading, at: Timestamp, ranges: &MetricsSettings) {
        let Some((then, before)) = self.last.replace((at, log)) else { return };
        let (seconds, offsets) = (elapsed(then, at).as_secs_f64(), log.end - before.end);
        // A log that has been truncated says nothing of its writes.
        if seconds <= 0.0 || offsets < 0 {
            return;
        }
        let bytes = (log.size - before.size).0 as f64;
        // Replicas delete at different times, so only one broker's sizes can be compared.
        if offsets > 0 && bytes > 0.0 && log.broker == before.broker {
            let is_exact = topic.has_plain_logs() && log.start == before.start;
            self.take_growth([bytes, offsets as f64], is_exact, seconds, ranges);
        }
        self.writes.add(offsets, seconds, self.record_bytes(topic), ranges);
    }

    /// Deleting can only make records look smaller than they are.
    fn take_growth(&mut self, growth: [f64; 2], is_exact: bool, seconds: f64, ranges: &MetricsSettings) {
        let ratio = self.grown_record().map_or(1.0, |known| growth[0] / growth[1] / known);
        self.shrinks = if is_exact || ratio >= SHRUNK { 0 } else { self.shrinks.saturating_add(1) };
        if (1..SHRINKS_IN_A_ROW).contains(&self.shrinks) {
            return;
        }
        if self.is_guess && ratio > 1.0 / SHRUNK {
            self.grown = Default::default();
        }
        self.is_guess = !is_exact;
        for (mean, amount) in self.grown.iter_mut().zip(growth) {
            mean.add(amount / seconds, seconds, recent_range(ranges));
        }
    }

    /// After [`Self::take_log`] of the same reading.
    pub fn take_commits(&mut self, topic: &Topic, mut commits: Vec<Commit>, ranges: &MetricsSettings) {
        let Some((at, log)) = self.last else { return };
        commits.sort_unstable_by_key(|commit| commit.group);
        if let Some((then, before, earlier)) = self.committed.as_ref().filter(|(then, ..)| *then < at) {
            let (seconds, written) = (elapsed(*then, at).as_secs_f64(), (log.end - before.end).max(0));
            let keeps_up =
                |end: i64, it: &Commit| (end - it.offset) as f64 <= written as f64 / seconds * KEEPS_UP_WITHIN;
            let read = |commit: &Commit| {
                let old =
                    earlier.binary_search_by_key(&commit.group, |old| old.group).map_or(commit, |at| &earlier[at]);
                match () {
                    // Someone has reset its offsets.
                    () if !commit.is_active && !old.is_active => 0,
                    () if commit.is_active && keeps_up(log.end, commit) && keeps_up(before.end, old) => written,
                    // It may have skipped to the end, as a consumer does whose offset has been deleted.
                    () if !old.is_active || old.offset < before.start => (commit.offset - old.offset).clamp(0, written),
                    () => (commit.offset.min(log.end) - old.offset).max(0),
                }
            };
            self.reads.add(commits.iter().map(read).sum(), seconds, self.record_bytes_read(topic), ranges);
        }
        self.committed = Some((at, log, commits.into()));
    }

    fn grown_record(&self) -> Option<f64> {
        Some(self.grown[0].get()? / self.grown[1].get()?)
    }

    fn mean_record(&self) -> Option<f64> {
        let (_, log) = self.last.filter(|(_, log)| log.end > log.start && log.size.0 > 0)?;
        Some(log.size.0 as f64 / (log.end - log.start) as f64)
    }

    fn record_bytes(&self, topic: &Topic) -> Option<f64> {
        self.grown_record().or(self.mean_record().filter(|_| topic.has_plain_logs()))
    }

    /// Whoever reads a compacted log that takes no writes gets the bytes that are left of its offsets.
    fn record_bytes_read(&self, topic: &Topic) -> Option<f64> {
        self.grown_record().or(self.mean_record().filter(|_| topic.storage != Storage::Tiered))
    }

    /// Whether it has yet to be read a second time.
    pub fn is_new(&self) -> bool {
        self.writes.recent.get().is_none()
    }

    pub fn write_rate(&self, topic: &Topic) -> Option<Rate> {
        in_bytes(self.writes.recent.get()?, self.record_bytes(topic))
    }

    pub fn recent(&self, topic: &Topic) -> Option<Traffic> {
        let bytes_out_per_sec = in_bytes(self.reads.recent.get()?, self.record_bytes_read(topic))?;
        Some(Traffic { bytes_in_per_sec: self.write_rate(topic)?, bytes_out_per_sec })
    }

    pub fn lasting(&self) -> Option<Traffic> {
        let (writes, reads) = self.writes.lasting.get().zip(self.reads.lasting.get())?;
        Some(Traffic { bytes_in_per_sec: Rate(writes), bytes_out_per_sec: Rate(reads) })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{
        ids::BrokerId,
        offsets::GroupHash,
        units::{Bytes, after},
    };

    /// Readings 2 s apart, each a log's start, end and size, and the offset of one group if that is not negative.
    fn measure(compacted: bool, is_active: bool, readings: &[(i64, i64, u64, i64)]) -> Option<(f64, f64)> {
        let (topic, ranges) = (Topic { compacted, ..Topic::new("t".into(), Vec::new()) }, MetricsSettings::default());
        let mut rates = LogRates::default();
        for (turn, &(start, end, size, offset)) in (0..).zip(readings) {
            let log = LogReading { broker: BrokerId(0), start, end, size: Bytes(size), after: Duration::ZERO };
            rates.take_log(&topic, log, after(Timestamp::UNIX_EPOCH, Duration::from_secs(2 * turn)), &ranges);
            let commits = (offset >= 0).then_some(Commit { group: GroupHash(1), offset, is_active });
            rates.take_commits(&topic, commits.into_iter().collect(), &ranges);
        }
        rates.recent(&topic).map(|it| (it.bytes_in_per_sec.0.round(), it.bytes_out_per_sec.0.round()))
    }

    fn writes(compacted: bool, logs: &[(i64, i64, u64)]) -> Option<f64> {
        let readings: Vec<_> = logs.iter().map(|&(start, end, size)| (start, end, size, -1)).collect();
        measure(compacted, true, &readings).map(|(writes, _)| writes)
    }

    #[test]
    fn new_records_count_at_their_own_size_and_not_at_the_logs_mean() {
        assert_eq!(writes(false, &[(0, 1000, 1_000_000), (0, 1100, 1_005_000)]), Some(2500.0));
    }

    #[test]
    fn retention_hides_no_writes() {
        let trimmed_a_little = [(0, 100, 10_000), (0, 200, 20_000), (50, 300, 25_000), (50, 400, 35_000)];
        assert_eq!(writes(false, &trimmed_a_little), Some(5000.0));
        assert_eq!(writes(false, &[(0, 500, 50_000), (400, 600, 20_000)]), Some(5000.0));
        assert_eq!(writes(false, &[(0, 100, 10_000), (50, 200, 15_000), (50, 300, 25_000)]), Some(5000.0));
    }

    #[test]
    fn compaction_hides_no_writes_and_where_it_leaves_no_growth_they_are_unknown() {
        assert_eq!(
            writes(true, &[(0, 9000, 9000), (0, 9100, 12_000), (0, 9200, 22_000), (0, 9300, 4000)]),
            Some(5000.0)
        );
        assert_eq!(writes(true, &[(0, 9000, 9000), (0, 9100, 4000)]), None);
        assert_eq!(writes(true, &[(0, 9000, 9000), (0, 9000, 4000)]), Some(0.0));
        assert_eq!(writes(true, &[(0, 9000, 9000), (0, 9001, 9000), (0, 9001, 9000)]), Some(0.0));
    }

    #[test]
    fn a_group_that_keeps_up_reads_what_is_written_whenever_it_commits() {
        assert_eq!(measure(false, true, &[(0, 100, 1000, 90), (0, 200, 2000, 90)]), Some((500.0, 500.0)));
    }

    #[test]
    fn a_group_far_behind_reads_what_it_commits_and_a_reset_is_no_read() {
        let catching_up = [(0, 100_000, 1_000_000, 0), (0, 100_000, 1_000_000, 4000)];
        assert_eq!(measure(false, true, &catching_up), Some((0.0, 20_000.0)));
        assert_eq!(measure(false, false, &catching_up), Some((0.0, 0.0)));
        let skipping = [(500, 100_500, 1_000_000, 20), (500, 100_600, 1_001_000, 100_600)];
        assert_eq!(measure(false, true, &skipping), Some((500.0, 500.0)));
    }
}
