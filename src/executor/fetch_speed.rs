//! How fast fetches run while the throttle lets them through, from the growth of the logs that they build.
//!
//! A throttle only says yes or no to a fetch, which then runs at the speed of the link. So two fetches in a row show
//! that speed, without the link ever being kept full.

use std::time::Duration;

use crate::model::{
    copies::{Copy, CopySizes, CopyTrace},
    units::Rate,
};

/// Over fewer reads than this, much of the time is only that between two reads.
const FEWEST_READS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FetchSpeed {
    /// The link is at least this fast.
    pub least: Rate,
    /// The reads were close enough together for it to be not much faster, if the fetches ran in a row.
    pub is_precise: bool,
}

/// Of the chosen copies together. Absent unless one of them has grown by more than a fetch.
pub fn fetch_speed(trace: &CopyTrace, is_chosen: impl Fn(&Copy) -> bool) -> Option<FetchSpeed> {
    let chosen: Vec<_> = trace.copies.iter().enumerate().filter(|(_, copy)| is_chosen(copy)).collect();
    let grown = |from: &CopySizes, to: &CopySizes, at: usize| to.sizes[at].0.saturating_sub(from.sizes[at].0);
    let reads = &trace.reads;
    let steps: Vec<_> = (1..reads.len())
        .filter(|&to| chosen.iter().any(|&(at, _)| grown(&reads[to - 1], &reads[to], at) > 0))
        .collect();
    let mut fastest = None::<FetchSpeed>;
    for (skipped, &first) in steps.iter().enumerate() {
        // A log's first fetch may have been on its way for long, so only what follows it counts.
        let (mut first_fetches, start) = (vec![0; chosen.len()], &reads[first - 1]);
        for &last in &steps[skipped..] {
            let mut bytes = 0u64;
            for (first_fetch, &(at, copy)) in first_fetches.iter_mut().zip(&chosen) {
                let so_far = grown(start, &reads[last], at);
                if *first_fetch == 0 {
                    *first_fetch = so_far.min(copy.fetch.0);
                }
                bytes = bytes.saturating_add(so_far.saturating_sub(*first_fetch));
            }
            let took = reads[last].answered.saturating_sub(start.asked).max(Duration::from_millis(1));
            let least = Rate(bytes as f64 / took.as_secs_f64());
            let is_fetch = chosen.iter().any(|(_, copy)| bytes >= copy.fetch.0 / 2);
            if is_fetch && fastest.is_none_or(|fastest| least > fastest.least) {
                fastest = Some(FetchSpeed { least, is_precise: last - first + 1 >= FEWEST_READS });
            }
        }
    }
    fastest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        copies::FETCH,
        ids::{BrokerId, PartitionId},
        units::{Bytes, MIB},
    };

    /// One copy, read every `every` ms for a second, whose fetches of `fetch` bytes end at these ms.
    fn measured(every: u64, fetch: Bytes, ends: &[u64]) -> Option<FetchSpeed> {
        let partition = PartitionId::new(&"orders".into(), 0);
        let read = |at: u64| CopySizes {
            asked: Duration::from_millis(at),
            answered: Duration::from_millis(at + 1),
            sizes: vec![Bytes(fetch.0 * ends.iter().filter(|&&end| end <= at).count() as u64)],
        };
        let copies = vec![Copy { partition, sender: BrokerId(0), receiver: BrokerId(1), fetch }];
        fetch_speed(&CopyTrace { copies, reads: (0..1000 / every).map(|at| read(at * every)).collect() }, |_| true)
    }

    fn mib(speed: FetchSpeed) -> f64 {
        speed.least.0 / MIB as f64
    }

    #[test]
    fn fetches_in_a_row_show_the_link_and_never_more() {
        let speed = measured(10, FETCH, &[105, 155, 205, 255, 600, 950]).unwrap();
        assert!((18.0..=20.0).contains(&mib(speed)) && speed.is_precise, "{speed:?}");
    }

    #[test]
    fn one_fetch_shows_nothing_however_large() {
        assert_eq!(measured(10, FETCH, &[305]), None);
        assert_eq!(measured(10, Bytes(10 * MIB), &[305]), None);
    }

    #[test]
    fn a_burst_between_two_reads_is_only_a_lower_bound() {
        let speed = measured(100, FETCH, &[310, 312, 314, 316]).unwrap();
        assert!((29.0..=30.0).contains(&mib(speed)) && !speed.is_precise, "{speed:?}");
    }
}
