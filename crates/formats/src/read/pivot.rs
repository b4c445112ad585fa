//! A pivot layout, in which a row with `All` for a name is the subtotal of the rows that it stands for.

use std::collections::{BTreeSet, HashMap};

use shukei_model::DecimalMark;

use super::grid::Row;
use super::sheet::Sheet;
use super::{Flow, number};

/// Where the row first says `All`.
pub(super) fn level(row: Row) -> Option<usize> {
    row.texts().position(|text| matches!(text.trim(), "All" | "(All)" | "すべて"))
}

/// `All` may as well be a name, as of an audience. It is not if each such row holds the sum of those
/// that begin as it does, in some column.
pub(super) fn has_subtotals(sheet: &Sheet, figures: &[usize]) -> bool {
    let start = |row: Row, level| Vec::from_iter(row.texts().take(level).map(str::to_owned));
    let figures_of = |row: Row| -> Vec<f64> {
        let read = |at| {
            [DecimalMark::Point, DecimalMark::Comma]
                .map(|mark| number::spelled(row.cell(at).text, mark))
        };
        let numbers = figures.iter().copied().flat_map(read);
        numbers.map(|number| number.map_or(0.0, number::Number::to_float)).collect()
    };
    let (mut subtotals, mut levels) = (HashMap::new(), BTreeSet::new());
    let _ = sheet.each_row(|row| {
        if let Some(level) = level(row) {
            levels.insert(level);
            subtotals.entry(start(row, level)).or_insert((figures_of(row), figures_of(row)));
        }
        Flow::Continue(())
    });
    let _ = sheet.each_row(|row| {
        for &above in levels.iter().filter(|_| level(row).is_none()) {
            if let Some((_, left)) = subtotals.get_mut(&start(row, above)) {
                left.iter_mut().zip(figures_of(row)).for_each(|(left, part)| *left -= part);
            }
        }
        Flow::Continue(())
    });
    let is_sum = |(stated, left): &(Vec<f64>, Vec<f64>)| {
        stated.iter().zip(left).any(|(stated, left)| *stated != 0.0 && left.abs() < 1e-6)
    };
    let mut stating =
        subtotals.values().filter(|(stated, _)| stated.iter().any(|&it| it != 0.0)).peekable();
    stating.peek().is_some() && stating.all(is_sum)
}
