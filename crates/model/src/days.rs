//! Ranges of days, and the earlier ranges that they are compared with.

use std::fmt;

use jiff::civil::Date;
use jiff::{SignedDuration, ToSpan};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const EPOCH: Date = jiff::civil::date(1970, 1, 1);

/// Days since 1970-01-01, as Arrow and Parquet count them.
pub fn day_number(date: Date) -> i32 {
    (date.duration_since(EPOCH).as_hours() / 24) as i32
}

pub fn date_of_day(number: i32) -> Date {
    EPOCH.saturating_add(SignedDuration::from_hours(i64::from(number) * 24))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NamedRange {
    Today,
    Yesterday,
    #[serde(rename = "last_7_days")]
    Last7Days,
    #[serde(rename = "last_14_days")]
    Last14Days,
    #[serde(rename = "last_30_days")]
    Last30Days,
    ThisWeek,
    LastWeek,
    LastBusinessWeek,
    ThisMonth,
    ThisMonthExceptToday,
    LastMonth,
    AllTime,
}

impl NamedRange {
    pub fn days(self, today: Date) -> Days {
        let back = |days: i32| date_of_day(day_number(today) - days);
        let since_monday = i32::from(today.weekday().to_monday_zero_offset());
        let (from, to) = match self {
            Self::Today => (today, today),
            Self::Yesterday => (back(1), back(1)),
            Self::Last7Days => (back(7), back(1)),
            Self::Last14Days => (back(14), back(1)),
            Self::Last30Days => (back(30), back(1)),
            Self::ThisWeek => (back(since_monday), today),
            Self::LastWeek => (back(since_monday + 7), back(since_monday + 1)),
            Self::LastBusinessWeek => (back(since_monday + 7), back(since_monday + 3)),
            Self::ThisMonth => (today.first_of_month(), today),
            Self::ThisMonthExceptToday => (today.first_of_month(), back(1)),
            Self::LastMonth => {
                let last = back(i32::from(today.day()));
                (last.first_of_month(), last)
            }
            Self::AllTime => return Days::ALL,
        };
        Days { from, to }
    }
}

/// The days from one date to another, both included. There are none if `to` is before `from`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
pub struct Days {
    #[schema(value_type = String, format = Date)]
    pub from: Date,
    #[schema(value_type = String, format = Date)]
    pub to: Date,
}

impl Days {
    pub const ALL: Days =
        Days { from: jiff::civil::date(1, 1, 1), to: jiff::civil::date(9999, 12, 31) };

    pub fn overlaps(self, other: Days) -> bool {
        self.from.max(other.from) <= self.to.min(other.to)
    }

    pub fn covers(self, other: Days) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// The shortest range that covers both.
    pub fn span(self, other: Days) -> Days {
        Days { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    fn is_whole_months(self) -> bool {
        self.from.day() == 1 && self.to == self.to.last_of_month() && self.from < self.to
    }

    /// The earlier range to compare with, and what moves its days onto these.
    pub fn earlier(self, compare: Compare) -> (Days, Shift) {
        let month = |date: Date| i32::from(date.year()) * 12 + i32::from(date.month());
        let months = match compare {
            Compare::LastYear => 12,
            Compare::PreviousPeriod if self.is_whole_months() => {
                month(self.to) - month(self.from) + 1
            }
            Compare::PreviousPeriod => {
                let length = day_number(self.to) - day_number(self.from) + 1;
                let back = |date| date_of_day(day_number(date) - length);
                return (Days { from: back(self.from), to: back(self.to) }, Shift::Days(length));
            }
        };
        let back = |date: Date| date.saturating_sub(months.months());
        let (mut from, mut to) = (back(self.from), back(self.to));
        if from.day() != self.from.day() {
            from = from.saturating_add(1.day());
        }
        if self.is_whole_months() {
            to = to.last_of_month();
        }
        (Days { from, to }, Shift::Months(months))
    }
}

impl fmt::Display for Days {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("all time"),
            Self { from, to } if from == to => write!(f, "{from}"),
            Self { from, to } => write!(f, "{from} to {to}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    PreviousPeriod,
    #[serde(alias = "previous_year")]
    LastYear,
}

/// Moves a day of an earlier range onto the day that it is compared with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shift {
    Days(i32),
    Months(i32),
}

impl Shift {
    pub const NONE: Shift = Shift::Days(0);

    /// The nearest day, and whether it is a true counterpart: 31 August has none in September.
    pub fn apply(self, day: i32) -> (i32, bool) {
        match self {
            Self::Days(days) => (day + days, true),
            Self::Months(months) => {
                let date = date_of_day(day);
                let moved = date.saturating_add(months.months());
                (day_number(moved), moved.day() == date.day())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::from_word;

    fn days(from: &str, to: &str) -> Days {
        Days { from: from.parse().unwrap(), to: to.parse().unwrap() }
    }

    #[test]
    fn named_ranges_cover_the_documented_days() {
        let thursday = "2026-10-01".parse().unwrap();
        for (name, from, to) in [
            ("today", "2026-10-01", "2026-10-01"),
            ("yesterday", "2026-09-30", "2026-09-30"),
            ("last_7_days", "2026-09-24", "2026-09-30"),
            ("last_14_days", "2026-09-17", "2026-09-30"),
            ("last_30_days", "2026-09-01", "2026-09-30"),
            ("this_week", "2026-09-28", "2026-10-01"),
            ("last_week", "2026-09-21", "2026-09-27"),
            ("last_business_week", "2026-09-21", "2026-09-25"),
            ("this_month", "2026-10-01", "2026-10-01"),
            ("this_month_except_today", "2026-10-01", "2026-09-30"),
            ("last_month", "2026-09-01", "2026-09-30"),
        ] {
            let range: NamedRange = from_word(name).unwrap();
            assert_eq!(range.days(thursday), days(from, to), "{name}");
        }
    }

    #[test]
    fn whole_months_are_compared_with_whole_months() {
        let earlier = |from, to, compare| days(from, to).earlier(compare).0;
        let (previous, year) = (Compare::PreviousPeriod, Compare::LastYear);
        assert_eq!(earlier("2026-09-01", "2026-09-30", previous), days("2026-08-01", "2026-08-31"));
        assert_eq!(earlier("2026-09-08", "2026-09-14", previous), days("2026-09-01", "2026-09-07"));
        assert_eq!(earlier("2025-02-01", "2025-02-28", year), days("2024-02-01", "2024-02-29"));
        assert_eq!(earlier("2024-02-29", "2024-03-02", year), days("2023-03-01", "2023-03-02"));
    }
}
