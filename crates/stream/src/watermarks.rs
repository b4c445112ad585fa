//! How far event time has certainly got, judging by what each source has sent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shukei_model::Watermark;

use crate::micros;

/// An event that is further ahead of the clock than this is counted, but moves no watermark.
const CLOCK_SKEW: i64 = 60_000_000;

/// Stands for the sources that have yet to be heard from. No real one has this name.
const UNHEARD: &str = "\0";

/// By table and source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Watermarks(BTreeMap<(String, String), Heard>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Heard {
    newest_event: i64,
    at: i64,
}

impl Watermarks {
    /// The table has sources to come, which hold the others back for as long as a silent one would.
    pub fn expect(&mut self, table: &str, now: i64) {
        self.0.insert(
            (table.to_owned(), UNHEARD.to_owned()),
            Heard { newest_event: i64::MIN, at: now },
        );
    }

    pub fn expect_no_more(&mut self, table: &str) {
        self.0.remove(&(table.to_owned(), UNHEARD.to_owned()));
    }

    /// Says whether the source was known.
    pub fn observe(&mut self, table: &str, source: &str, times: &[i64], arrived_at: i64) -> bool {
        let (newest, known) = (
            times.iter().copied().filter(|&time| time <= arrived_at + CLOCK_SKEW).max(),
            self.0.len(),
        );
        let Some(newest) = newest else { return true };
        let heard = self
            .0
            .entry((table.to_owned(), source.to_owned()))
            .or_insert(Heard { newest_event: i64::MIN, at: arrived_at });
        // A clock that runs a little fast must not make the other sources late.
        *heard =
            Heard { newest_event: heard.newest_event.max(newest.min(arrived_at)), at: arrived_at };
        self.0.len() == known
    }

    /// That of the slowest source that is not idle.
    pub fn at(&mut self, now: i64, rule: Watermark) -> i64 {
        let is_active = |heard: &Heard| now - heard.at < micros(rule.idle);
        let Some(foremost) = self.0.values().copied().max_by_key(|heard| heard.newest_event) else {
            return i64::MIN;
        };
        self.0.retain(|_, heard| {
            is_active(heard)
                || (heard.newest_event, heard.at) == (foremost.newest_event, foremost.at)
        });
        let slowest =
            self.0.values().filter(|heard| is_active(heard)).map(|heard| heard.newest_event).min();
        let since = if rule.follow_clock && foremost.newest_event > i64::MIN {
            now - foremost.at
        } else {
            0
        };
        slowest.unwrap_or(foremost.newest_event + since).saturating_sub(micros(rule.delay))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SECOND: i64 = 1_000_000;

    #[test]
    fn the_slowest_source_decides_until_it_is_idle_and_the_future_decides_nothing() {
        let rule = Watermark { delay: Duration::from_secs(5), ..Default::default() };
        let (mut marks, now) = (Watermarks::default(), 1000 * SECOND);
        marks.observe("clicks", "slow", &[100 * SECOND], now);
        marks.observe("clicks", "quick", &[200 * SECOND, 99_999 * SECOND], now + 30 * SECOND);
        assert_eq!(marks.at(now + 59 * SECOND, rule), 95 * SECOND);
        assert_eq!(marks.at(now + 60 * SECOND, rule), 195 * SECOND);
        assert_eq!(marks.at(now + 130 * SECOND, rule), 195 * SECOND);
        assert_eq!(
            marks.at(now + 130 * SECOND, Watermark { follow_clock: true, ..rule }),
            295 * SECOND
        );
    }
}
