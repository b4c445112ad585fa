//! Tells an export's own totals and footnotes from its data.
//!
//! A label alone proves little, since a campaign may be called "Total". So a labelled row is a
//! total if it also lacks what data rows have, or if its figures add up.

use std::collections::HashSet;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use shukei_model::DecimalMark;

use super::grid::{Grid, Row, is_absent_value};
use super::pivot::{self, AllRows};
use super::sheet::Sheet;
use super::{Flow, Problem, number};

/// What follows `Total:` in the exports of Google Ads.
const CONSOLE_TOTALS: [&str; 18] = [
    "account",
    "campaigns",
    "ad groups",
    "ads",
    "keywords",
    "search",
    "display",
    "video",
    "shopping",
    "performance max",
    "demand gen",
    "filtered",
    "all ",
    "other ",
    "your ",
    "アカウント",
    "キャンペーン",
    "フィルタ",
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Label {
    Bare,
    Qualified,
    Console,
}

const TOTAL_WORDS: [&str; 18] = [
    "totals",
    "totale",
    "totalt",
    "total",
    "totaal",
    "grand total",
    "subtotal",
    "gesamtergebnis",
    "gesamt",
    "insgesamt",
    "summe",
    "合計",
    "総計",
    "総合計",
    "小計",
    "总计",
    "合计",
    "합계",
];
/// Every label holds one of these.
static LABEL_PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // Only this kind of match is searched for with vector instructions.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(["ota", "OTA", "esamt", "ESAMT", "umme", "計", "计", "합계"])
        .expect("a few short words fit")
});

fn label(text: &str) -> Option<Label> {
    let text = text.trim();
    if !(4..100).contains(&text.len())
        || text.starts_with(|c: char| c.is_ascii_digit())
        || !LABEL_PARTS.is_match(text)
    {
        return None;
    }
    let text = text.to_lowercase();
    let Some(rest) =
        TOTAL_WORDS.iter().find_map(|word| text.strip_prefix(word)).map(str::trim_start)
    else {
        // A pivot table's subtotal.
        return (text.ends_with(" total") || text.ends_with(" 集計")).then_some(Label::Qualified);
    };
    match rest.strip_prefix([':', '：', '-', '(', '（']).map(str::trim_start) {
        None => (rest.is_empty() || rest == "results").then_some(Label::Bare),
        Some("") => Some(Label::Bare),
        Some(kind)
            if rest.starts_with([':', '：'])
                && CONSOLE_TOTALS.iter().any(|known| kind.starts_with(known)) =>
        {
            Some(Label::Console)
        }
        Some(_) => Some(Label::Qualified),
    }
}

/// What the table says about the cells of a row.
#[derive(Debug, Default)]
pub(super) struct Roles {
    /// Every data row has these: the account and the time.
    pub required: Vec<usize>,
    /// These hold numbers or dates, so a label in one is not data.
    pub typed: Vec<usize>,
    /// These may add up to a total.
    pub figures: Vec<usize>,
    /// These hold a key, which only data rows have in full.
    pub key: Vec<usize>,
    pub has_time: bool,
}

pub(super) struct Asides<'a> {
    sheet: &'a Sheet<'a>,
    roles: Roles,
    setting: Option<bool>,
    lines: OnceLock<Result<HashSet<u64>, u64>>,
    /// It is set at the first row, which in a pivot layout is a subtotal.
    all_rows: OnceLock<AllRows>,
}

/// A row that may not be data.
struct Candidate {
    line: u64,
    label: Option<Label>,
    footnote: bool,
    has_holes: bool,

    empty: Vec<bool>,
    figures: Vec<[f64; 2]>,
}

impl<'a> Asides<'a> {
    pub fn new(sheet: &'a Sheet<'a>, roles: Roles, setting: Option<bool>) -> Self {
        Self { sheet, roles, setting, lines: OnceLock::new(), all_rows: OnceLock::new() }
    }

    /// A quick look that spares most grids the test of each cell.
    pub fn may_hold_labels(grid: &Grid) -> bool {
        LABEL_PARTS.is_match(&grid.text)
    }

    pub fn contains(
        &self,
        row: Row,
        is_first: bool,
        may_be_labelled: bool,
    ) -> Result<bool, Problem> {
        if is_first && self.setting != Some(false) && pivot::level(row).is_some() {
            let all_rows =
                self.all_rows.get_or_init(|| pivot::judge(self.sheet, &self.roles.figures));
            if *all_rows == AllRows::Either && self.setting.is_none() {
                return Err(Problem::line(
                    row.line(),
                    "`All` here may be a name or a subtotal, as only some of its figures show a sum; add \
                     `file: {totals: true}` to leave such rows out, or `file: {totals: false}` to load them",
                ));
            }
        }
        if self.is_subtotal(row) {
            return Ok(true);
        }
        let label = may_be_labelled.then(|| self.label(row)).flatten();
        let is_declared = self.setting == Some(true) && label != Some(Label::Qualified);
        if label.is_some() && (is_declared || self.cannot_be_data(row)) {
            return Ok(true);
        }
        let is_suspect = label.is_some()
            || self.may_be_footnote(row)
            || self.is_figures_alone(row)
            || (is_first && self.stands_out(row));
        if !is_suspect {
            return Ok(false);
        }
        match self.lines.get_or_init(|| self.survey()) {
            Ok(lines) => Ok(lines.contains(&row.line())),
            Err(line) => Err(Problem::line(
                *line,
                "this row is labelled as a total, but is not the sum of the others; add \
                 `file: {totals: true}` to leave it out, or `file: {totals: false}` to load it",
            )),
        }
    }

    #[inline]
    fn is_subtotal(&self, row: Row) -> bool {
        self.all_rows.get().is_some_and(|rows| *rows != AllRows::Data)
            && pivot::level(row).is_some()
    }

    fn label(&self, row: Row) -> Option<Label> {
        row.texts().find_map(label).filter(|_| self.setting != Some(false))
    }

    fn cannot_be_data(&self, row: Row) -> bool {
        self.roles.typed.iter().any(|&position| label(row.cell(position).text).is_some())
            || self.roles.required.iter().any(|&position| is_absent_value(row.cell(position).text))
    }

    #[inline]
    fn may_be_footnote(&self, row: Row) -> bool {
        self.sheet.header.names.len() > 1
            && row.cell(1).text.is_empty()
            && row.filled() == 1
            && row.cell(0).text.trim().contains(|c: char| c.is_alphabetic())
            && (row.width() == 1
                || self.cannot_be_data(row)
                || row.cell(0).text.trim().contains(' '))
    }

    /// As a spreadsheet's sum under its columns is.
    #[inline]
    fn is_figures_alone(&self, row: Row) -> bool {
        let mut names =
            (0..self.sheet.header.names.len()).filter(|at| !self.roles.figures.contains(at));
        names.next().is_some_and(|first| row.cell(first).text.is_empty())
            && names.all(|at| row.cell(at).text.is_empty())
            && self.setting != Some(false)
    }

    /// Meta puts its total first, with no label and no name.
    fn may_be_summary(&self, row: Row) -> bool {
        self.setting != Some(false) && self.missing_names(row).next().is_some()
    }

    fn missing_names(&self, row: Row) -> impl Iterator<Item = usize> {
        let cells =
            (0..self.sheet.header.names.len()).filter(|at| !self.roles.figures.contains(at));
        cells.filter(move |&at| is_absent_value(row.cell(at).text))
    }

    /// Whether the first row lacks something that the next thousand all have.
    fn stands_out(&self, first: Row) -> bool {
        if !self.may_be_summary(first) {
            return false;
        }
        let (mut missing, mut seen) = (self.missing_names(first).collect::<Vec<_>>(), 0);
        let _ = self.sheet.each_row(|row| {
            if row.line() > first.line() && self.label(row).is_none() && !self.may_be_footnote(row)
            {
                missing.retain(|&at| !is_absent_value(row.cell(at).text));
                seen += 1;
            }
            if missing.is_empty() || seen >= 1000 { Flow::Break(()) } else { Flow::Continue(()) }
        });
        !missing.is_empty()
    }

    fn figures(&self, row: Row) -> Vec<[f64; 2]> {
        let read = |text, mark| {
            number::spelled(text, mark).map_or(0.0, |n| n.digits as f64 / 10f64.powi(n.places))
        };
        let cells = self.roles.figures.iter().map(|&position| row.cell(position).text);
        cells.map(|text| [read(text, DecimalMark::Point), read(text, DecimalMark::Comma)]).collect()
    }

    /// The lines that are not data, or else a line that cannot be told either way.
    fn survey(&self) -> Result<HashSet<u64>, u64> {
        let width = self.sheet.header.names.len();
        let mut data = DataRows::new(width, self.roles.figures.len());
        let (mut candidates, mut previous_line) = (Vec::<Candidate>::new(), self.sheet.header_line);
        let _ = self.sheet.each_row(|row| {
            let label = self.label(row);
            let after_footnote =
                candidates.last().is_some_and(|last| last.footnote && last.line == previous_line);
            let set_apart = row.line() > previous_line + 1
                || after_footnote
                || row.cell(0).text.starts_with(['#', '©', '*', '※']);
            let footnote = label.is_none() && set_apart && self.may_be_footnote(row);
            let is_first = previous_line == self.sheet.header_line;
            previous_line = row.line();
            let empty = (0..width).map(|position| is_absent_value(row.cell(position).text));
            if label.is_some()
                || footnote
                || self.is_figures_alone(row)
                || (is_first && self.may_be_summary(row))
            {
                let (line, has_holes) = (row.line(), self.cannot_be_data(row));
                let (empty, figures) = (empty.collect(), self.figures(row));
                candidates.push(Candidate { line, label, footnote, has_holes, empty, figures });
            } else if !self.is_subtotal(row) {
                data.add(row.line(), empty, &self.figures(row));
            }
            Flow::Continue(())
        });
        // Unlabelled rows that turn out to be data count towards the totals below them.
        let last_line = candidates.iter().filter(|row| !row.footnote).map(|row| row.line).max();
        candidates.retain(|row| {
            let is_sum_below = Some(row.line) == last_line
                && row.line > data.last_line
                && data.count > 1
                && data.sums_matching(row) > 0
                && self.lacks_identity(row, &data);
            let is_sum_above = row.line < data.first_line && self.is_summary(row, &data);
            let stays = row.label.is_some() || row.footnote || is_sum_above || is_sum_below;
            if !stays {
                data.add(row.line, row.empty.iter().copied(), &row.figures);
            }
            stays
        });
        let mut lines = HashSet::new();
        for candidate in &candidates {
            if self.is_aside(candidate, &data)? {
                lines.insert(candidate.line);
            }
        }
        Ok(lines)
    }

    /// Whether the row lacks a name or an id that every data row has.
    fn lacks_identity(&self, row: &Candidate, data: &DataRows) -> bool {
        let mut cells =
            (0..row.empty.len()).filter(|position| !self.roles.figures.contains(position));
        row.has_holes
            || (data.count > 0
                && cells.any(|position| row.empty[position] && !data.ever_empty[position]))
    }

    fn is_summary(&self, row: &Candidate, data: &DataRows) -> bool {
        let from_meta =
            self.sheet.header.names.iter().any(|name| {
                name.eq_ignore_ascii_case("Reporting starts") || name == "レポート開始日"
            });
        let needed = if from_meta || row.has_holes {
            1
        } else if data.count > 2 {
            2
        } else {
            usize::MAX
        };
        self.lacks_identity(row, data) && data.sums_matching(row) >= needed
    }

    fn is_aside(&self, row: &Candidate, data: &DataRows) -> Result<bool, u64> {
        let trailing = row.line > data.last_line;
        let at_edge = trailing || row.line < data.first_line;
        let has_key = !self.roles.key.is_empty()
            && self.roles.key.iter().all(|&position| !row.empty[position]);
        let adds_up = data.sums_matching(row) > 0;
        Ok(match row.label {
            None => !row.footnote || trailing,
            Some(_) if row.has_holes => true,
            Some(Label::Console) if at_edge => true,
            Some(_) if self.lacks_identity(row, data) => {
                at_edge || row.label != Some(Label::Bare) || adds_up
            }
            Some(_) if !at_edge || self.roles.has_time || data.count == 0 => false,
            Some(_) if adds_up => true,
            Some(Label::Bare) if trailing && !has_key && !self.roles.figures.is_empty() => {
                return Err(row.line);
            }
            Some(_) => false,
        })
    }
}

/// What is known of the rows that are certainly data.
struct DataRows {
    count: u64,
    first_line: u64,
    last_line: u64,
    ever_empty: Vec<bool>,
    /// Under each decimal mark.
    sums: Vec<[f64; 2]>,
}

impl DataRows {
    fn new(width: usize, figures: usize) -> Self {
        let (ever_empty, sums) = (vec![false; width], vec![[0.0; 2]; figures]);
        Self { count: 0, first_line: u64::MAX, last_line: 0, ever_empty, sums }
    }

    fn add(&mut self, line: u64, empty: impl Iterator<Item = bool>, figures: &[[f64; 2]]) {
        self.count += 1;
        (self.first_line, self.last_line) = (self.first_line.min(line), self.last_line.max(line));
        self.ever_empty.iter_mut().zip(empty).for_each(|(ever, empty)| *ever |= empty);
        for (sum, figure) in self.sums.iter_mut().flatten().zip(figures.iter().flatten()) {
            *sum += figure;
        }
    }

    /// In how many columns the row holds the sum, give or take the rounding of each part.
    fn sums_matching(&self, row: &Candidate) -> usize {
        let slack = (self.count as f64 * 0.005).min(0.5) + 1e-6;
        let near = |(sum, figure): (&f64, &f64)| *figure != 0.0 && (sum - figure).abs() <= slack;
        let columns = self.sums.iter().zip(&row.figures);
        columns.filter(|(sums, figures)| sums.iter().zip(*figures).any(near)).count()
    }
}
