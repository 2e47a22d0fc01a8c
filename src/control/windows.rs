//! Maintenance windows. They follow the wall clock of their time zone, so one is an hour shorter or longer on the night
//! that the clocks change.

use jiff::{
    Timestamp, ToSpan, Zoned,
    civil::{Date, DateTime},
};

use crate::model::settings::{Execution, Throttle, Window};

fn opens_on(window: &Window, day: Date) -> bool {
    window.days.is_empty() || window.days.contains(&day.weekday())
}

fn contains(window: &Window, local: DateTime) -> bool {
    let (day, time) = (local.date(), local.time());
    if window.start < window.end {
        return opens_on(window, day) && (window.start..window.end).contains(&time);
    }
    let opened_yesterday = day.yesterday().is_ok_and(|yesterday| opens_on(window, yesterday));
    opens_on(window, day) && time >= window.start || opened_yesterday && time < window.end
}

fn open_window(execution: &Execution, now: Timestamp) -> Option<&Window> {
    let local = execution.time_zone.to_datetime(now);
    execution.windows.iter().find(|window| contains(window, local))
}

pub fn is_open(execution: &Execution, now: Timestamp) -> bool {
    execution.windows.is_empty() || open_window(execution, now).is_some()
}

pub fn throttle(execution: &Execution, now: Timestamp) -> Throttle {
    open_window(execution, now).and_then(|window| window.throttle).unwrap_or(execution.throttle)
}

pub fn today(execution: &Execution, now: Timestamp) -> Date {
    execution.time_zone.to_datetime(now).date()
}

pub fn next_opening(execution: &Execution, now: Timestamp) -> Option<Zoned> {
    let days = today(execution, now).series(1.day()).take(8);
    let starts = days.flat_map(|day| {
        let windows = execution.windows.iter().filter(move |window| opens_on(window, day));
        windows.filter_map(move |window| execution.time_zone.to_zoned(day.to_datetime(window.start)).ok())
    });
    starts.filter(|start| start.timestamp() > now).min()
}

#[cfg(test)]
mod tests {
    use jiff::{
        civil::{Weekday, time},
        tz::TimeZone,
    };

    use super::*;

    fn saturday_night_in_berlin() -> Execution {
        let window =
            Window { days: vec![Weekday::Saturday], start: time(22, 0, 0, 0), end: time(6, 0, 0, 0), throttle: None };
        Execution { windows: vec![window], time_zone: TimeZone::get("Europe/Berlin").unwrap(), ..Execution::default() }
    }

    fn open_hours(from: &str) -> usize {
        let start: Timestamp = from.parse().unwrap();
        (0..72).filter(|&hour| is_open(&saturday_night_in_berlin(), start + (hour as i64).hours())).count()
    }

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        let is_open_at = |at: &str| is_open(&saturday_night_in_berlin(), at.parse().unwrap());
        assert!(!is_open_at("2026-01-10T05:00:00+01:00"));
        assert!(!is_open_at("2026-01-10T21:59:59+01:00"));
        assert!(is_open_at("2026-01-10T22:00:00+01:00"));
        assert!(is_open_at("2026-01-11T05:59:59+01:00"));
        assert!(!is_open_at("2026-01-11T06:00:00+01:00"));
        assert!(!is_open_at("2026-01-11T23:00:00+01:00"));
    }

    #[test]
    fn a_window_follows_the_wall_clock_when_it_changes() {
        assert_eq!(open_hours("2026-01-10T00:00:00Z"), 8);
        assert_eq!(open_hours("2026-03-28T00:00:00Z"), 7);
        assert_eq!(open_hours("2026-10-24T00:00:00Z"), 9);
    }

    #[test]
    fn the_next_opening_may_be_a_week_away() {
        let next = next_opening(&saturday_night_in_berlin(), "2026-03-28T23:00:00+01:00".parse().unwrap());
        assert_eq!(next.unwrap().timestamp(), "2026-04-04T22:00:00+02:00".parse().unwrap());
    }
}
