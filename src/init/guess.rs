//! From what files hold to the table and dataset that fit them.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use shukei_formats::read::{ColumnProfile, FileProfile};
use shukei_model::{ColumnType, DecimalMark, FileOptions};

use super::vocabulary::{self as words, first_of, snake_case};

pub struct Sample {
    pub path: PathBuf,
    pub profile: FileProfile,
}

/// A table, and the dataset on it.
pub struct Guess {
    pub name: String,
    pub files: Vec<PathBuf>,
    pub file: FileOptions,
    pub columns: Vec<Column>,
    pub account: Option<usize>,
    pub dating: Dating,
}

pub struct Column {
    pub name: String,
    pub header: String,
    pub kind: ColumnType,
    pub format: Option<String>,
    pub ambiguity: Option<String>,
    pub role: Role,
    has_gaps: bool,
    checksum: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Dimension,
    Sum {
        is_money: bool,
    },
    /// A rate, an average, reach or a setting.
    NoSum,
    /// A number whose header does not say whether it adds up.
    Unsure,
}

/// Where a row's days are found. The numbers are columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dating {
    Time(usize),
    Period { start: usize, end: usize, is_daily: bool },
    Title,
    None,
}

pub struct Ratio {
    pub name: &'static str,
    pub label: &'static str,
    pub sql: String,
    pub is_money: bool,
}

impl Guess {
    pub fn from_samples(
        samples: Vec<Sample>,
        file: &FileOptions,
        date_format: Option<&str>,
    ) -> Result<Vec<Self>> {
        let mut alike = indexmap::IndexMap::<BTreeSet<String>, Vec<Sample>>::new();
        for sample in samples {
            alike
                .entry(
                    named_columns(&sample.profile)
                        .map(|column| snake_case(&column.header))
                        .collect(),
                )
                .or_default()
                .push(sample);
        }
        let mut taken = HashSet::new();
        alike
            .into_values()
            .map(|samples| {
                Self::new(distinct(table_name(&samples), &mut taken), &samples, file, date_format)
            })
            .collect()
    }

    fn new(
        name: String,
        samples: &[Sample],
        file: &FileOptions,
        date_format: Option<&str>,
    ) -> Result<Self> {
        let mut taken = HashSet::new();
        let mut columns = Vec::new();
        for first in named_columns(&samples[0].profile) {
            let in_each = samples.iter().filter_map(|sample| {
                let mut columns = sample.profile.columns.iter();
                columns.clone().find(|other| other.header == first.header).or_else(|| {
                    columns.find(|other| snake_case(&other.header) == snake_case(&first.header))
                })
            });
            columns.push(Column::new(
                distinct(snake_case(&first.header), &mut taken),
                &in_each.collect::<Vec<_>>(),
                date_format,
            ));
        }
        if columns.is_empty() {
            bail!("{}: no header was found", samples[0].path.display());
        }
        let uses_comma =
            samples.iter().any(|sample| sample.profile.decimal == Some(DecimalMark::Comma));
        let uses_point =
            samples.iter().any(|sample| sample.profile.decimal == Some(DecimalMark::Point));
        let mut guess = Self {
            name,
            files: samples.iter().map(|sample| sample.path.clone()).collect(),
            // Next week's file may have no number that shows its mark.
            file: FileOptions {
                decimal: file.decimal.or((uses_comma && !uses_point).then_some(DecimalMark::Comma)),
                ..file.clone()
            },
            columns,
            account: None,
            dating: Dating::None,
        };
        guess.account = guess.find(words::ACCOUNTS, |column| {
            !column.has_gaps && matches!(column.kind, ColumnType::Text | ColumnType::Int)
        });
        guess.dating =
            guess.dating(samples.iter().all(|sample| sample.profile.has_period_in_title));
        Ok(guess)
    }

    /// The first of the `wanted` names among the columns that `fit`.
    pub fn find(&self, wanted: &str, fits: impl Fn(&Column) -> bool) -> Option<usize> {
        first_of(
            &self
                .columns
                .iter()
                .map(|column| if fits(column) { column.name.as_str() } else { "" })
                .collect::<Vec<_>>(),
            wanted,
        )
    }

    fn dating(&self, has_title_period: bool) -> Dating {
        let is_date = |column: &Column| column.kind == ColumnType::Date && !column.has_gaps;
        let is_time = |column: &Column| {
            is_date(column) || (column.kind == ColumnType::Timestamp && !column.has_gaps)
        };
        if let Some(time) = self.find(words::TIMES, is_time) {
            return Dating::Time(time);
        }
        if let Some((start, end)) =
            self.find(words::PERIOD_STARTS, is_date).zip(self.find(words::PERIOD_ENDS, is_date))
        {
            return Dating::Period {
                start,
                end,
                is_daily: self.columns[start].checksum == self.columns[end].checksum,
            };
        }
        if has_title_period && self.find("period_start|period_end", |_| true).is_none() {
            return Dating::Title;
        }
        if let Some(start) = self.find(words::LONGER_THAN_A_DAY, is_date) {
            return Dating::Period { start, end: start, is_daily: false };
        }
        // A list of things with no figures is dated only by when the things were made.
        let has_figures = self.columns.iter().any(|column| matches!(column.role, Role::Sum { .. }));
        let dates_rows = |column: &Column| {
            is_time(column)
                && !words::dates_a_setting(&column.name)
                && (has_figures || !column.name.contains("created"))
        };
        self.columns.iter().position(dates_rows).map_or(Dating::None, Dating::Time)
    }

    /// The columns that are offered as dimensions under their own names.
    pub fn dimensions(&self) -> impl Iterator<Item = &Column> {
        let is_built_in = |position: usize, column: &Column| {
            self.dating == Dating::Time(position)
                && (column.name == "day" || column.kind == ColumnType::Timestamp)
        };
        let columns = self
            .columns
            .iter()
            .enumerate()
            .filter(move |(position, column)| !is_built_in(*position, column));
        columns.map(|(_, column)| column).filter(|column| {
            column.role == Role::Dimension
                || (column.role == Role::Unsure && column.kind == ColumnType::Int)
        })
    }

    /// Rates, worked out from their parts so that they are right for any grouping.
    pub fn ratios(&self) -> Vec<Ratio> {
        let sum = |wanted| {
            let column = self.find(wanted, |column| matches!(column.role, Role::Sum { .. }))?;
            Some(format!("sum({})", shukei_expr::identifier(&self.columns[column].name)))
        };
        let (impressions, clicks, cost, conversions) = (
            sum(words::IMPRESSIONS),
            sum(words::CLICKS),
            sum(words::COSTS),
            sum(words::CONVERSIONS),
        );
        let ratios = [
            ("ctr", "CTR (%)", "100 * ", &clicks, &impressions),
            ("cpc", "CPC", "", &cost, &clicks),
            ("cpm", "CPM", "1000 * ", &cost, &impressions),
            ("cpa", "CPA", "", &cost, &conversions),
            ("cvr", "Conversion rate (%)", "100 * ", &conversions, &clicks),
        ];
        let ratios = ratios
            .into_iter()
            .filter(|ratio| self.dimensions().all(|column| column.name != ratio.0));
        let ratio =
            |(name, label, factor, part, whole): (_, _, &str, &Option<String>, &Option<String>)| {
                Some(Ratio {
                    name,
                    label,
                    sql: format!("{factor}{} / {}", part.as_ref()?, whole.as_ref()?),
                    is_money: *part == cost,
                })
            };
        ratios.filter_map(ratio).collect()
    }

    /// The name of the metric that counts rows.
    pub fn row_count(&self) -> String {
        distinct(
            "rows".to_owned(),
            &mut self.columns.iter().map(|column| column.name.clone()).collect(),
        )
    }

    pub fn example_fields(&self) -> Vec<String> {
        let campaign = self
            .find("campaign|campaign_name|キャンペーン名|キャンペーン", |_| true)
            .map(|column| &self.columns[column]);
        let by = campaign
            .or_else(|| self.dimensions().find(|column| column.kind == ColumnType::Text))
            .map(|column| column.name.clone());
        let by = by.or(matches!(self.dating, Dating::Time(_)).then(|| "day".to_owned()));
        let sums = [words::IMPRESSIONS, words::CLICKS]
            .map(|wanted| self.find(wanted, |column| matches!(column.role, Role::Sum { .. })));
        let mut metrics: Vec<String> =
            sums.into_iter().flatten().map(|column| self.columns[column].name.clone()).collect();
        metrics.extend(
            self.ratios()
                .iter()
                .filter(|ratio| ratio.name == "ctr")
                .map(|ratio| ratio.name.to_owned()),
        );
        by.into_iter()
            .chain(if metrics.is_empty() { vec![self.row_count()] } else { metrics })
            .collect()
    }
}

impl Column {
    fn new(name: String, in_each: &[&ColumnProfile], date_format: Option<&str>) -> Self {
        let any = |test: fn(&ColumnProfile) -> bool| in_each.iter().any(|profile| test(profile));
        let is_id = words::is_id(&name);
        let kind = match in_each.iter().filter_map(|profile| profile.kind).reduce(widest) {
            _ if words::may_hold_words(&name) => ColumnType::Text,
            Some(ColumnType::Int)
                if !is_id
                    && (words::may_be_fractional(&name) || any(|profile| profile.is_percent)) =>
            {
                ColumnType::decimal(2)
            }
            Some(ColumnType::Decimal(_, places)) => ColumnType::decimal(places.max(2)),
            Some(kind) => kind,
            None => kind_by_name(&name),
        };
        let is_money = words::is_money(&name) || any(|profile| profile.is_money);
        let role = match kind {
            ColumnType::Int | ColumnType::Decimal(..) | ColumnType::Float if is_id => {
                Role::Dimension
            }
            ColumnType::Int | ColumnType::Decimal(..) | ColumnType::Float => match () {
                () if words::never_adds_up(&name) || any(|profile| profile.is_percent) => {
                    Role::NoSum
                }
                () if is_money || words::is_count(&name) => Role::Sum { is_money },
                () => Role::Unsure,
            },
            _ => Role::Dimension,
        };
        let ambiguity = in_each
            .iter()
            .find_map(|profile| profile.ambiguity.clone())
            .filter(|_| kind != ColumnType::Text);
        let is_time = matches!(kind, ColumnType::Date | ColumnType::Timestamp);
        let format = in_each
            .iter()
            .find_map(|profile| profile.format.clone())
            .or(date_format.filter(|_| ambiguity.is_some()).map(str::to_owned))
            .filter(|_| is_time);
        Self {
            header: in_each[0].header.clone(),
            ambiguity: ambiguity.filter(|_| format.is_none()),
            has_gaps: any(|profile| profile.has_gaps),
            checksum: in_each.iter().fold(0, |sum, profile| sum ^ profile.checksum),
            name,
            kind,
            format,
            role,
        }
    }
}

/// A column with no header is a row number, or the empty cell after a last delimiter.
fn named_columns(profile: &FileProfile) -> impl Iterator<Item = &ColumnProfile> {
    let is_padding = |position: usize, column: &ColumnProfile| {
        !column.is_named
            && (column.kind.is_none() || (position == 0 && column.kind == Some(ColumnType::Int)))
    };
    profile
        .columns
        .iter()
        .enumerate()
        .filter(move |(position, column)| !is_padding(*position, column))
        .map(|(_, column)| column)
}

/// For a column with no value to go by.
fn kind_by_name(name: &str) -> ColumnType {
    let is = |wanted| first_of(&[name], wanted).is_some();
    if is("timestamp|time|at|datetime|日時") {
        ColumnType::Timestamp
    } else if is(words::TIMES) || is(words::PERIOD_STARTS) || is(words::PERIOD_ENDS) {
        ColumnType::Date
    } else if is(words::IMPRESSIONS) || is(words::CLICKS) {
        ColumnType::Int
    } else if !words::is_id(name)
        && !words::is_category(name)
        && (words::is_money(name) || words::is_count(name))
    {
        ColumnType::decimal(2)
    } else {
        ColumnType::Text
    }
}

fn widest(one: ColumnType, other: ColumnType) -> ColumnType {
    use ColumnType::{Date, Decimal, Float, Int, Text, Timestamp};
    match (one, other) {
        _ if one == other => one,
        (Decimal(_, one), Decimal(_, other)) => ColumnType::decimal(one.max(other)),
        (decimal @ Decimal(..), Int) | (Int, decimal @ Decimal(..)) => decimal,
        (Float, Int | Decimal(..)) | (Int | Decimal(..), Float) => Float,
        (Date, Timestamp) | (Timestamp, Date) => Timestamp,
        _ => Text,
    }
}

/// The file's name, or the words that the files' names start with.
fn table_name(samples: &[Sample]) -> String {
    let stem = |sample: &Sample| {
        let name = sample.path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_suffix(".gz");
        snake_case(name.rsplit_once('.').map_or(name, |(stem, _)| stem))
    };
    let stems: Vec<String> = samples.iter().map(stem).collect();
    let is_shared = |(position, word): &(usize, &str)| {
        stems.iter().all(|stem| stem.split('_').nth(*position) == Some(word))
    };
    let mut shared: Vec<&str> =
        stems[0].split('_').enumerate().take_while(is_shared).map(|(_, word)| word).collect();
    while stems.len() > 1 && shared.last().is_some_and(|word| word.parse::<u64>().is_ok()) {
        shared.pop();
    }
    match shared.as_slice() {
        [] => stems[0].clone(),
        ["n"] => "data".to_owned(),
        _ => shared.join("_"),
    }
}

fn distinct(name: String, taken: &mut HashSet<String>) -> String {
    let candidates =
        std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
    candidates.into_iter().find(|candidate| taken.insert(candidate.clone())).unwrap_or(name)
}
