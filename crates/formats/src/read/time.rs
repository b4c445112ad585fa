//! Dates and times as exports spell them.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use shukei_model::Zone;

/// The order of a date that is all numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    DayMonthYear,
    MonthDayYear,
    YearMonthDay,
}

impl Order {
    pub const ALL: [Order; 3] = [Order::DayMonthYear, Order::MonthDayYear, Order::YearMonthDay];

    /// The order in a format such as `%d/%m/%Y`.
    pub fn of_format(format: &str) -> Option<Self> {
        format.split('%').skip(1).find_map(|code| {
            match code.trim_start_matches('-').chars().next()? {
                'd' | 'e' => Some(Self::DayMonthYear),
                'm' | 'D' => Some(Self::MonthDayYear),
                'y' | 'Y' | 'F' => Some(Self::YearMonthDay),
                _ => None,
            }
        })
    }

    pub fn format(self) -> &'static str {
        match self {
            Self::DayMonthYear => "%d/%m/%Y",
            Self::MonthDayYear => "%m/%d/%Y",
            Self::YearMonthDay => "%y/%m/%d",
        }
    }
}

/// A date as written, whose meaning may depend on the order that its file uses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum WrittenDate {
    Certain(Date),
    /// What it means in each of [`Order::ALL`].
    Ordered([Option<Date>; 3]),
}

impl WrittenDate {
    pub fn in_order(self, order: Order) -> Option<Date> {
        match self {
            Self::Certain(date) => Some(date),
            Self::Ordered(readings) => readings[order as usize],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct WrittenTime {
    pub date: WrittenDate,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

impl WrittenTime {
    pub fn is_midnight(self) -> bool {
        self.time.is_none_or(|time| time == Time::midnight())
    }

    pub fn instant(self, date: Date, zone: &Zone) -> Option<Timestamp> {
        let civil = date.to_datetime(self.time.unwrap_or(Time::midnight()));
        match self.offset {
            Some(offset) => offset.to_timestamp(civil).ok(),
            None => zone.rules().to_timestamp(civil).ok(),
        }
    }
}

pub(super) fn parse(text: &str) -> Option<WrittenTime> {
    let mut rest = Scanner(text.trim());
    let date = rest.date()?;
    if rest.0.is_empty() {
        return Some(WrittenTime { date, time: None, offset: None });
    }
    rest.skip(&['T', ',', ' ', '\u{a0}']);
    rest.word(&["at"]);
    let time = Some(rest.time()?);
    let offset = if rest.0.is_empty() { None } else { Some(rest.offset()?) };
    rest.0.is_empty().then_some(WrittenTime { date, time, offset })
}

/// Reads a date from the start of `text`, and gives what follows it.
pub(super) fn leading_date(text: &str) -> Option<(WrittenDate, &str)> {
    let mut rest = Scanner(text);
    Some((rest.date()?, rest.0))
}

/// In English, German, French and Spanish.
const MONTHS: [&str; 12] = [
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const BETWEEN_PARTS: &[char] = &[' ', ',', '-', '/', '.', '\u{a0}'];

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn skip(&mut self, marks: &[char]) {
        self.0 = self.0.trim_start_matches(marks);
    }

    fn mark(&mut self, marks: &[char]) -> Option<char> {
        let mark = self.0.chars().next().filter(|mark| marks.contains(mark))?;
        self.0 = &self.0[mark.len_utf8()..];
        Some(mark)
    }

    /// A run of digits, and how many there were.
    fn digits(&mut self) -> Option<(i64, usize)> {
        let count = self.0.bytes().take_while(u8::is_ascii_digit).count();
        let value = self.0[..count].parse().ok()?;
        self.0 = &self.0[count..];
        Some((value, count))
    }

    /// One of `words`, each of which may have several spellings, in any letter case and whole or
    /// cut to three letters or more.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        let length = self.0.find(|c: char| !c.is_alphabetic() || c > 'ÿ').unwrap_or(self.0.len());
        let written = Some(&self.0[..length]).filter(|written| !written.is_empty())?;
        let spells = |word: &str| {
            length >= word.len().min(3)
                && word.get(..length).is_some_and(|start| start.eq_ignore_ascii_case(written))
        };
        let found = words.iter().position(|spellings| spellings.split(' ').any(spells))?;
        self.0 = self.0[length..].trim_start();
        Some(found)
    }

    fn date(&mut self) -> Option<WrittenDate> {
        if self.word(&WEEKDAYS).is_some() {
            self.skip(BETWEEN_PARTS);
        }
        if let Some(month) = self.word(&MONTHS) {
            self.skip(BETWEEN_PARTS);
            let day = self.digits()?.0;
            self.word(&["st", "nd", "rd", "th"]);
            self.skip(BETWEEN_PARTS);
            return date(self.digits()?, month as i64 + 1, day).map(WrittenDate::Certain);
        }
        let first = self.digits()?;
        if let (compact, 8) = first {
            let year = Some(compact / 10_000).filter(|year| (1900..2200).contains(year))?;
            return date((year, 4), compact / 100 % 100, compact % 100).map(WrittenDate::Certain);
        }
        self.word(&["st", "nd", "rd", "th"]);
        let mark = self.mark(&['-', '/', '.', '年']);
        self.skip(&[' ', '\u{a0}']);
        self.word(&["de"]);
        let month_name = self.word(&MONTHS);
        let second = match month_name {
            Some(month) => {
                self.skip(BETWEEN_PARTS);
                self.word(&["de"]);
                month as i64 + 1
            }
            None => {
                let second = self.digits().filter(|digits| digits.1 <= 2)?.0;
                self.mark(&[mark.map(|mark| if mark == '年' { '月' } else { mark })?])?;
                self.skip(&[' ']);
                second
            }
        };
        let third = self.digits()?;
        self.mark(&['日']);
        self.japanese_weekday();
        let readings = [
            date(third, second, first.0),
            date(third, first.0, second),
            date(first, second, third.0).filter(|_| third.1 <= 2),
        ];
        if first.1 == 4 || mark == Some('年') {
            readings[Order::YearMonthDay as usize].map(WrittenDate::Certain)
        } else if month_name.is_some() || (mark == Some('.') && third.1 == 4) {
            readings[Order::DayMonthYear as usize].map(WrittenDate::Certain)
        } else {
            readings.iter().any(Option::is_some).then_some(WrittenDate::Ordered(readings))
        }
    }

    /// As in `2025/07/08(火)`.
    fn japanese_weekday(&mut self) {
        let mut ahead = Scanner(self.0.trim_start());
        let weekday = ahead
            .mark(&['(', '（'])
            .and_then(|_| ahead.mark(&['月', '火', '水', '木', '金', '土', '日']));
        if weekday.and_then(|_| ahead.mark(&[')', '）'])).is_some() {
            self.0 = ahead.0;
        }
    }

    fn time(&mut self) -> Option<Time> {
        let mut hour = self.digits()?.0;
        self.mark(&[':', '時'])?;
        let minute = self.digits()?.0;
        let (mut second, mut nanosecond) = (0, 0);
        if self.mark(&[':', '分']).is_some() {
            second = self.digits().map_or(0, |digits| digits.0);
            if self.mark(&['.', ',']).is_some() {
                let (fraction, count) = self.digits().filter(|digits| digits.1 <= 9)?;
                nanosecond = fraction * 10i64.pow(9 - count as u32);
            }
            self.mark(&['秒']);
        }
        self.skip(&[' ', '\u{a0}', '\u{202f}']);
        if let Some(half) = self.word(&["am", "pm"]) {
            hour = Some(hour).filter(|hour| *hour <= 12)? % 12 + 12 * half as i64;
        }
        let part = |value: i64| i8::try_from(value).ok();
        Time::new(part(hour)?, part(minute)?, part(second)?, nanosecond as i32).ok()
    }

    fn offset(&mut self) -> Option<Offset> {
        // Other abbreviations, such as CST, mean different things in different countries.
        let named =
            self.word(&["z", "utc", "gmt", "jst"]).map(|name| if name == 3 { 9 } else { 0 });
        let Some(sign) = self.mark(&['+', '-']) else { return Offset::from_hours(named?).ok() };
        let (hours, minutes) = match self.digits()? {
            (both, 4) => (both / 100, both % 100),
            (hours, _) if self.mark(&[':']).is_some() => (hours, self.digits()?.0),
            (hours, _) => (hours, 0),
        };
        let seconds = (hours < 24 && minutes < 60).then(|| (hours * 3600 + minutes * 60) as i32)?;
        Offset::from_seconds(if sign == '-' { -seconds } else { seconds }).ok()
    }
}

fn date((year, year_digits): (i64, usize), month: i64, day: i64) -> Option<Date> {
    let year = match year_digits {
        2 if year < 69 => 2000 + year,
        2 => 1900 + year,
        4 if year > 0 => year,
        _ => return None,
    };
    Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_of_a_date_agree() {
        for text in [
            "2025-07-08",
            "2025/7/8",
            "2025.07.08",
            "20250708",
            "2025年7月8日",
            "2025/07/08(火)",
            "Jul 8, 2025",
            "July 8th, 2025",
            "8 July 2025",
            "08-Jul-25",
            "Tue, Jul 8, 2025",
            "08.07.2025",
            "2025-07-08 00:00:00",
            "08JUL2025",
        ] {
            let expected = WrittenDate::Certain(jiff::civil::date(2025, 7, 8));
            assert_eq!(parse(text).map(|written| written.date), Some(expected), "{text}");
        }
    }

    #[test]
    fn the_usual_spellings_of_a_time_agree() {
        let tokyo = "Asia/Tokyo".parse().unwrap();
        for text in [
            "2025-07-08T05:05:00Z",
            "2025-07-08 05:05:00.000+00:00",
            "2025/7/8 14:05",
            "7/8/2025 2:05 PM",
            "2025年7月8日 14時5分",
            "2025-07-07 22:05 -0700",
            "Jul 8, 2025, 5:05:00 AM UTC",
        ] {
            let written = parse(text).expect(text);
            let instant =
                written.instant(written.date.in_order(Order::MonthDayYear).unwrap(), &tokyo);
            assert_eq!(instant.unwrap().to_string(), "2025-07-08T05:05:00Z", "{text}");
        }
    }

    #[test]
    fn other_text_is_no_date() {
        for text in ["2025-02-30", "Ongoing", "1.2.3", "2025-07", "12345678", "2025-07-08 25:00"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
