//! When a schedule is due.

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;

use crate::{Zone, limits};

/// A five-field cron in a zone. A time that the clocks skip is due once, as the gap ends, and a
/// time that they repeat is due once, the first time round.
#[derive(Debug, Clone)]
pub struct Cron {
    pattern: croner::Cron,
    zone: Zone,
}

impl Cron {
    pub fn new(pattern: &str, zone: Zone) -> Result<Self, String> {
        if pattern.len() > limits::NAME_BYTES {
            return Err(format!("a cron is at most {} bytes long", limits::NAME_BYTES));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::All)
            .build();
        let parsed = parser.parse(pattern).map_err(|error| {
            format!("`{pattern}` is not a five-field cron such as `0 6 * * *`: {error}")
        })?;
        Ok(Self { pattern: parsed, zone })
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let found = self.pattern.find_next_occurrence(&self.whole_second(time)?, false);
        found.ok().map(|due| due.timestamp())
    }

    pub fn latest_up_to(&self, time: Timestamp) -> Option<Timestamp> {
        let found = self.pattern.find_previous_occurrence(&self.whole_second(time)?, true);
        found.ok().map(|due| due.timestamp())
    }

    fn whole_second(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(
            Timestamp::from_second(time.as_second())
                .ok()?
                .to_zoned_datetime(self.zone.rules().clone()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coming(pattern: &str, zone: &str, after: &str) -> Vec<String> {
        let cron = Cron::new(pattern, zone.parse().unwrap()).unwrap();
        let first = cron.next_after(after.parse().unwrap());
        let times = std::iter::successors(first, |&due| cron.next_after(due)).take(2);
        times
            .inspect(|&due| assert_eq!(cron.latest_up_to(due), Some(due)))
            .map(|due| due.to_string())
            .collect()
    }

    #[test]
    fn a_skipped_hour_fires_once_as_the_gap_ends() {
        assert_eq!(
            coming("*/30 2 * * *", "America/New_York", "2026-03-08T00:00:00Z"),
            ["2026-03-08T07:00:00Z", "2026-03-09T06:00:00Z"]
        );
    }

    #[test]
    fn a_repeated_hour_fires_once() {
        assert_eq!(
            coming("30 1 * * *", "America/New_York", "2026-11-01T00:00:00Z"),
            ["2026-11-01T05:30:00Z", "2026-11-02T06:30:00Z"]
        );
        let cron = Cron::new("30 1 * * *", "America/New_York".parse().unwrap()).unwrap();
        let latest = cron.latest_up_to("2026-11-01T06:45:00Z".parse().unwrap());
        assert_eq!(latest.unwrap().to_string(), "2026-11-01T05:30:00Z");
    }

    #[test]
    fn half_hour_zones_and_last_days_work() {
        assert_eq!(
            coming("0 6 L * *", "Asia/Kolkata", "2028-02-01T00:00:00Z"),
            ["2028-02-29T00:30:00Z", "2028-03-31T00:30:00Z"]
        );
    }
}
