//! Parses a job's `schedule` and computes its next due time.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::context::text;

const WEEKDAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const IGNORED_WORDS: [&str; 5] = ["", "every", "on", "at", "and"];
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(366 * 24);

/// The schedule of a job's automatic runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// Runs only when requested by name.
    Manual,
    /// Runs once: immediately if `None`, otherwise at the first runner invocation after the given local time.
    Once(Option<DateTime>),
    /// Runs at an interval of elapsed time, unaffected by DST transitions.
    Every(Duration),
    /// Runs at pairs of weekday index (Monday is 0) and local time.
    Weekly(Vec<(usize, Time)>),
}

impl Schedule {
    /// Returns the job's next due time, which may be in the past. `last_due` is the due time of the latest run, and
    /// `modified_at` is the mtime of the job file. Computing from `last_due` coalesces all missed runs into one run.
    pub fn compute_next_due_time(
        &self,
        last_due: Option<Timestamp>,
        modified_at: Timestamp,
        zone: &TimeZone,
    ) -> Option<Timestamp> {
        match (self, last_due) {
            (Schedule::Manual, _) | (Schedule::Once(None), Some(_)) => None,
            (Schedule::Once(None) | Schedule::Every(_), None) => Some(Timestamp::UNIX_EPOCH),
            (Schedule::Once(Some(start_time)), _) => {
                let start_time = zone.to_timestamp(*start_time).ok()?;
                last_due.is_none_or(|last| last < start_time).then_some(start_time)
            }
            (Schedule::Every(interval), Some(last)) => {
                // cron starts the runner shortly after the minute boundary. Round `last` down to the minute, or each
                // run would drift by one minute.
                let minute = Timestamp::from_second(last.as_second() / 60 * 60).ok()?;
                let start = if interval.as_millis() % 60_000 == 0 { minute } else { last };
                start.checked_add(*interval).ok()
            }
            (Schedule::Weekly(slots), _) => find_first_slot_after(last_due.unwrap_or(modified_at), slots, zone),
        }
    }
}

fn find_first_slot_after(after: Timestamp, slots: &[(usize, Time)], zone: &TimeZone) -> Option<Timestamp> {
    let mut timestamps = Vec::new();
    // Scan one week plus a margin at each end for DST transitions.
    for date in zone.to_datetime(after).date().yesterday().ok()?.series(Span::new().days(1)).take(10) {
        for (day, time) in slots {
            if *day as i8 == date.weekday().to_monday_zero_offset() {
                // A time in a DST gap shifts forward by the gap; a repeated time resolves to its first occurrence.
                timestamps.extend(zone.to_timestamp(date.to_datetime(*time)).ok());
            }
        }
    }
    timestamps.into_iter().filter(|timestamp| *timestamp > after).min()
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(source: &str) -> Result<Schedule, String> {
        let normalized = source.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let normalized = normalized.replace(" am", "am").replace(" pm", "pm").replace('–', "-").replace(" - ", "-");
        let words: Vec<_> = normalized.split([' ', ',']).filter(|word| !IGNORED_WORDS.contains(word)).collect();
        // Matches `every 30m`, but not `every day at 07:00`.
        let is_interval =
            normalized.starts_with("every ") && !words.iter().any(|word| parse_time_of_day(word).is_some());
        match words[..] {
            ["manual"] => Ok(Schedule::Manual),
            ["once"] => Ok(Schedule::Once(None)),
            ["once", ref date_words @ ..] => Ok(Schedule::Once(Some(parse_date_time(date_words)?))),
            [unit @ ("minute" | "hour" | "day" | "week")] if is_interval => {
                parse_duration(&format!("1 {unit}")).map(Schedule::Every)
            }
            [first, ..] if is_interval && parse_weekdays(first).is_none() => {
                parse_duration(&normalized["every ".len()..]).map(Schedule::Every)
            }
            _ => parse_weekly_slots(&words).map(Schedule::Weekly),
        }
    }
}

/// Parses a duration such as `90s`, `30m`, `1h30m` or `2 days`. A day is 24 hours.
pub fn parse_duration(source: &str) -> Result<Duration, String> {
    let span = source.trim().to_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    match duration {
        Some(duration) if (SignedDuration::from_secs(1)..=MAX_DURATION).contains(&duration) => {
            Ok(duration.unsigned_abs())
        }
        _ => Err(format!("`{}` is not a duration from 1s to 366d, such as 30m", text::truncate_line(source, 40))),
    }
}

fn parse_date_time(words: &[&str]) -> Result<DateTime, String> {
    let words: Vec<_> = words.iter().flat_map(|word| word.split('t')).collect();
    let parsed = match words[..] {
        [date] => date.parse::<Date>().ok().zip(Some(Time::midnight())),
        [date, time_text] => date.parse().ok().zip(parse_time_of_day(time_text)),
        _ => None,
    };
    parsed
        .map(|(date, time)| date.to_datetime(time))
        .ok_or("expected a valid date and local time, as YYYY-MM-DD HH:MM".into())
}

/// Parses `words`, pairing weekdays with the adjacent times: `mon 09:00, fri 17:00` yields two slots, not four.
fn parse_weekly_slots(words: &[&str]) -> Result<Vec<(usize, Time)>, String> {
    if let Some(invalid_word) =
        words.iter().find(|word| parse_time_of_day(word).is_none() && parse_weekdays(word).is_none())
    {
        return Err(format!(
            "`{}` is neither a day of the week nor a time of day",
            text::truncate_line(invalid_word, 40)
        ));
    }
    let lists: Vec<_> =
        words.chunk_by(|a, b| parse_time_of_day(a).is_some() == parse_time_of_day(b).is_some()).collect();
    let mut slots = Vec::new();
    for group in lists.chunks(2).map(<[_]>::concat) {
        let times: Vec<_> = group.iter().filter_map(|word| parse_time_of_day(word)).collect();
        let listed_days: Vec<_> = group.iter().filter_map(|word| parse_weekdays(word)).flatten().collect();
        if times.is_empty() || (listed_days.is_empty() && lists.len() > 1) {
            return Err("each list of weekdays needs an adjacent time of day, and each time its weekdays".into());
        }
        for day in (0..7).filter(|day| listed_days.is_empty() || listed_days.contains(day)) {
            slots.extend(times.iter().map(|time| (day, *time)));
        }
    }
    if slots.is_empty() { Err("no time is specified".into()) } else { Ok(slots) }
}

/// Parses `mon`, `tuesdays`, `fri-mon` or `weekdays` into weekday indexes.
fn parse_weekdays(word: &str) -> Option<Vec<usize>> {
    let parse_weekday = |name: &str| {
        WEEKDAY_NAMES.iter().position(|weekday| name.len() >= 3 && format!("{weekday}s").starts_with(name))
    };
    let (first, last) = match word {
        "day" | "daily" => (0, 6),
        "weekday" | "weekdays" => (0, 4),
        "weekend" | "weekends" => (5, 6),
        _ if let Some((first, last)) = word.split_once('-') => (parse_weekday(first)?, parse_weekday(last)?),
        _ => (parse_weekday(word)?, parse_weekday(word)?),
    };
    Some((0..=(last + 7 - first) % 7).map(|offset| (first + offset) % 7).collect())
}

/// Parses `09:00`, `9:00:30`, `9am` or `5:30pm`. A bare number is ambiguous and returns `None`.
fn parse_time_of_day(word: &str) -> Option<Time> {
    let (digits, hours_to_add) = match (word.strip_suffix("am"), word.strip_suffix("pm")) {
        (Some(digits), _) => (digits, Some(0)),
        (_, Some(digits)) => (digits, Some(12)),
        _ => (word, None),
    };
    let mut numbers: Vec<i8> = Vec::new();
    for part in digits.split(':') {
        let is_hour = numbers.is_empty();
        if !part.bytes().all(|byte| byte.is_ascii_digit()) || (!is_hour && part.len() != 2) {
            return None;
        }
        numbers.push(part.parse().ok()?);
    }
    let (hour, minute, second) = match numbers[..] {
        [hour] if hours_to_add.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match hours_to_add {
        Some(hours) if (1..=12).contains(&hour) => hour % 12 + hours,
        Some(_) => return None,
        None => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the local times at which a runner invoked every minute runs the job. In New York, DST starts at 02:00 on
    /// 14 March 2027 and ends at 02:00 on 7 November.
    fn simulate_runs(schedule: &str, from: &str, hours: i64) -> Vec<String> {
        let (schedule, zone) =
            (schedule.parse::<Schedule>().unwrap(), TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap());
        let modified_at = zone.to_timestamp(from.parse().unwrap()).unwrap();
        let (mut last, mut run_times) = (None, Vec::new());
        for minute in 0..hours * 60 {
            let now = modified_at + SignedDuration::from_secs(minute * 60 + 3 - minute % 4);
            if schedule.compute_next_due_time(last, modified_at, &zone).is_some_and(|next| next <= now) {
                last = Some(now);
                run_times.push(now.to_zoned_datetime(zone.clone()).strftime("%a %H:%M %Z").to_string());
            }
        }
        run_times
    }

    #[test]
    fn preserves_local_time_across_dst_transitions() {
        assert_eq!(simulate_runs("09:00", "2027-03-13", 48), ["Sat 09:00 EST", "Sun 09:00 EDT"]);
        assert_eq!(simulate_runs("09:00", "2027-11-06", 48), ["Sat 09:00 EDT", "Sun 09:00 EST"]);
    }

    #[test]
    fn runs_once_for_skipped_or_repeated_local_time() {
        assert_eq!(simulate_runs("02:30", "2027-03-13", 72), ["Sat 02:30 EST", "Sun 03:30 EDT", "Mon 02:30 EDT"]);
        assert_eq!(simulate_runs("02:30, 03:00", "2027-03-14", 12), ["Sun 03:00 EDT", "Sun 03:30 EDT"]);
        assert_eq!(simulate_runs("01:30", "2027-11-06", 72), ["Sat 01:30 EDT", "Sun 01:30 EDT", "Mon 01:30 EST"]);
        assert_eq!(simulate_runs("once 2027-11-07 01:30", "2027-11-06", 72), ["Sun 01:30 EDT"]);
    }

    #[test]
    fn measures_intervals_in_elapsed_time_without_drift() {
        assert_eq!(
            simulate_runs("every 1h", "2027-11-07", 4),
            ["Sun 00:00 EDT", "Sun 01:00 EDT", "Sun 01:00 EST", "Sun 02:00 EST"]
        );
        assert_eq!(simulate_runs("every 5m", "2027-01-04", 24).len(), 288);
    }

    #[test]
    fn pairs_weekdays_with_adjacent_times() {
        assert_eq!(simulate_runs("mon 9am, fri 5:30 PM", "2027-01-04", 168), ["Mon 09:00 EST", "Fri 17:30 EST"]);
        assert_eq!(simulate_runs("12am on Sun-Mon", "2027-01-05", 168), ["Sun 00:00 EST", "Mon 00:00 EST"]);
        assert_eq!(simulate_runs("mon 09:00", "2027-01-04T09:30", 169), ["Mon 09:00 EST"]);
    }

    #[test]
    fn parses_equivalent_formats_and_rejects_invalid_schedules() {
        let equivalent_pairs = [
            ("Every weekday at 9:00", "mon-fri 09:00"),
            ("Saturdays and Sundays 12pm", "weekends 12:00"),
            ("every day at 07:00", "07:00"),
            ("every hour", "every 60 minutes"),
            ("every 1 day", "every 24h"),
            ("once at 2027-03-01T00:00", "once 2027-03-01"),
        ];
        for (left, right) in equivalent_pairs {
            assert_eq!(left.parse::<Schedule>().unwrap(), right.parse().unwrap());
        }
        let invalid_schedules = "|every|every 0m|every -5m|every 5|every 1 month|every 999999999999h|every monday|\
                     every 2h at 09:00|mon|25:00|9:5|13pm|0 9 * * 1|mon 09:00 fri|é-é|\
                     once 2027-02-30|once 01/02/2027|once 2027-03-01T09:00Z";
        for schedule in invalid_schedules.split('|') {
            assert!(schedule.parse::<Schedule>().is_err(), "{schedule}");
        }
    }
}
