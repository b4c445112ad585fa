//! A pivot layout, in which a row with `All` for a name is the subtotal of the rows that it stands for.

use std::collections::{BTreeSet, HashMap};

use shukei_model::DecimalMark;

use super::grid::{Row, is_absent_value};
use super::sheet::Sheet;
use super::{Flow, number};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
/// So many sums in one column outweigh a count that does not add up, as reach does not.
const SUMS_BEYOND_CHANCE: usize = 5;

/// What a file's `All` rows are. `All` may as well be a name, as of an audience.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AllRows {
    Subtotals,
    Data,
    /// They add up in too few places to rule out chance.
    Either,
}

/// Where the row first says `All`.
pub(super) fn level(row: Row) -> Option<usize> {
    row.texts().position(|text| matches!(text.trim(), "All" | "(All)" | "すべて"))
}

/// An `All` row's figures, and the sums of the rows that begin as it does.
struct Group {
    stated: Vec<f64>,
    summed: Vec<f64>,
}

pub(super) fn judge(sheet: &Sheet, figures: &[usize]) -> AllRows {
    let groups = groups(sheet, figures);
    let (mut sums, mut most_in_a_column, mut a_count_differs) = (0, 0, false);
    for column in 0..figures.len() {
        let mut readings = column * MARKS.len()..(column + 1) * MARKS.len();
        let adds_up = |&at: &usize| {
            groups.iter().all(|group| (group.stated[at] - group.summed[at]).abs() < 1e-6)
        };
        let stated = |at| groups.iter().filter(|group| group.stated[at] != 0.0).count();
        match readings.clone().filter(adds_up).map(stated).max() {
            Some(own) => (sums, most_in_a_column) = (sums + own, most_in_a_column.max(own)),
            // A column with fractions may be a rate, which no subtotal adds up.
            None => {
                a_count_differs |= readings.any(|at| {
                    groups.iter().all(|it| it.stated[at].fract() + it.summed[at].fract() == 0.0)
                })
            }
        }
    }
    match sums {
        0 => AllRows::Data,
        2.. if !a_count_differs || most_in_a_column >= SUMS_BEYOND_CHANCE => AllRows::Subtotals,
        _ => AllRows::Either,
    }
}

/// Each figure is read with both decimal marks, and is not a number where one does not fit.
fn groups(sheet: &Sheet, figures: &[usize]) -> Vec<Group> {
    let start = |row: Row, level| Vec::from_iter(row.texts().take(level).map(str::to_owned));
    let figures_of = |row: Row| -> Vec<f64> {
        let read = |text, mark| match number::spelled(text, mark) {
            Some(number) => number.to_float(),
            None if is_absent_value(text) => 0.0,
            None => f64::NAN,
        };
        figures.iter().flat_map(|&at| MARKS.map(|mark| read(row.cell(at).text, mark))).collect()
    };
    let (mut groups, mut levels) = (HashMap::new(), BTreeSet::new());
    let _ = sheet.each_row(|row| {
        if let Some(level) = level(row) {
            let stated = figures_of(row);
            levels.insert(level);
            groups
                .entry(start(row, level))
                .or_insert(Group { summed: vec![0.0; stated.len()], stated });
        }
        Flow::Continue(())
    });
    let _ = sheet.each_row(|row| {
        for &above in levels.iter().filter(|_| level(row).is_none()) {
            if let Some(group) = groups.get_mut(&start(row, above)) {
                group.summed.iter_mut().zip(figures_of(row)).for_each(|(sum, part)| *sum += part);
            }
        }
        Flow::Continue(())
    });
    groups.into_values().filter(|group| group.stated.iter().any(|&figure| figure != 0.0)).collect()
}
