//! The period that an export names above its header.

use shukei_model::Days;

use super::time::{Order, WrittenDate, leading_date};

#[derive(Debug, PartialEq)]
pub(super) enum TitlePeriod {
    Found(Days),
    Ambiguous(String),
    Missing,
}

/// A line that is a period and nothing else wins, since a report's name may hold a date too.
pub(super) fn period(titles: &[String]) -> TitlePeriod {
    let whole_line = titles.iter().rev().find_map(|title| match period_at(title.trim()) {
        Some((period, "")) => Some(period),
        _ => None,
    });
    let within_line = || {
        let starts = titles.iter().flat_map(|title| word_starts(title));
        starts.filter_map(|text| Some((text, period_at(text)?.0))).find_map(|(text, period)| {
            // A date alone in a sentence is more likely the day of the export.
            let is_range = leading_date(text).is_none_or(|(_, rest)| after_dash(rest).is_some());
            is_range.then_some(period)
        })
    };
    whole_line.or_else(within_line).unwrap_or(TitlePeriod::Missing)
}

/// Every date in the titles.
pub(super) fn dates(titles: &[String]) -> impl Iterator<Item = WrittenDate> {
    titles
        .iter()
        .flat_map(|title| word_starts(title))
        .filter_map(|text| Some(leading_date(text)?.0))
}

fn word_starts(title: &str) -> impl Iterator<Item = &str> {
    let starts = title.char_indices().map(|(at, _)| at).take(500);
    starts
        .filter(|&at| !title[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/'))
        .map(|at| &title[at..])
}

fn period_at(text: &str) -> Option<(TitlePeriod, &str)> {
    for all_time in ["All time", "All Time", "all time", "ALL TIME", "全期間"] {
        if let Some(rest) = text.strip_prefix(all_time) {
            return Some((TitlePeriod::Found(Days::ALL), rest));
        }
    }
    let (from, rest) = leading_date(text)?;
    let (to, rest) = after_dash(rest).unwrap_or((from, rest));
    let mut readings: Vec<Days> = (Order::ALL.into_iter())
        .filter_map(|order| Some(Days { from: from.in_order(order)?, to: to.in_order(order)? }))
        .filter(|days| days.from <= days.to)
        .collect();
    readings.dedup();
    let period = match readings.as_slice() {
        [] => return None,
        [days] => TitlePeriod::Found(*days),
        _ => TitlePeriod::Ambiguous(text[..text.len() - rest.len()].to_owned()),
    };
    Some((period, rest))
}

fn after_dash(text: &str) -> Option<(WrittenDate, &str)> {
    let text = text.trim_start();
    let dashes = ["-", "–", "—", "~", "〜", "～", "to", "bis", "から", ","];
    leading_date(dashes.iter().find_map(|dash| text.strip_prefix(dash))?.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(title: &str) -> String {
        match period(&["Report of 2024-01-05".to_owned(), title.to_owned()]) {
            TitlePeriod::Found(days) => days.to_string(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn periods_are_found_as_consoles_write_them() {
        assert_eq!(read("July 8, 2025 - July 31, 2025"), "2025-07-08 to 2025-07-31");
        assert_eq!(read("27 January 2026 - 23 February 2026"), "2026-01-27 to 2026-02-23");
        assert_eq!(read("期間：2025/07/01～2025/07/07"), "2025-07-01 to 2025-07-07");
        assert_eq!(read("Campaigns (7/8/2025-7/31/2025)"), "2025-07-08 to 2025-07-31");
        assert_eq!(read("Report Time: 7/8/2025,7/31/2025"), "2025-07-08 to 2025-07-31");
        assert_eq!(read("8. März 2025 - 31. Juli 2025"), "2025-03-08 to 2025-07-31");
        assert_eq!(read("8 de julio de 2025 - 1 août 2025"), "2025-07-08 to 2025-08-01");
        assert_eq!(read("July 8, 2025"), "2025-07-08");
        assert_eq!(read("All time"), "all time");
        assert_eq!(read("Campaigns"), "Missing");
        assert_eq!(read("01/02/2025 - 03/04/2025"), "Ambiguous(\"01/02/2025 - 03/04/2025\")");
    }
}
