//! How a file spells what one value alone leaves open: its decimal mark and its order of dates.

use std::sync::OnceLock;

use jiff::civil::Date;
use shukei_model::DecimalMark::{self, Comma, Point};

use super::Flow;
use super::grid::Cell;
use super::number::{self, Number};
use super::sheet::{Sheet, Source};
use super::time::{self, Order, WrittenDate};

/// Why a cell gives no value.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Unreadable {
    /// It is not what its column holds, which makes its row a bad one.
    Wrong(String),
    /// It could mean two things. So could its neighbours, so no row of the file is trusted.
    Ambiguous(String),
}

#[derive(Default)]
pub(super) struct Spelling<'a> {
    /// Where to look for evidence, and the cells there that hold numbers and dates.
    sheet: Option<&'a Sheet<'a>>,
    number_cells: Vec<usize>,
    date_cells: Vec<usize>,
    mark: OnceLock<Option<DecimalMark>>,
    points_may_group: OnceLock<bool>,
    orders: OnceLock<Vec<Order>>,
}

impl<'a> Spelling<'a> {
    pub fn new(
        sheet: &'a Sheet<'a>,
        number_cells: Vec<usize>,
        date_cells: Vec<usize>,
        mark: Option<DecimalMark>,
    ) -> Self {
        let mark = mark.map_or_else(OnceLock::new, |mark| OnceLock::from(Some(mark)));
        Self { sheet: Some(sheet), number_cells, date_cells, mark, ..Default::default() }
    }

    /// `None` if the cell is no number at all. `whole` says that its column holds integers.
    pub fn number(&self, cell: Cell, whole: bool) -> Result<Option<Number>, Unreadable> {
        let point = number::spelled(cell.text, Point);
        let comma = if cell.typed { None } else { number::spelled(cell.text, Comma) };
        if comma.is_none() || point == comma {
            return Ok(point);
        }
        let semicolons = self.sheet.is_some_and(|sheet| sheet.source == Source::Delimited(b';'));
        let has_point = cell.text.contains('.');
        match self.mark() {
            Some(Point) => Ok(point),
            Some(Comma) => Ok(comma),
            None if point.is_none() => Ok(None),
            None if whole && !has_point => Ok(point),
            None if whole && semicolons => Ok(comma),
            None if !whole && !semicolons && (!has_point || !self.may_group_with_points()) => {
                Ok(point)
            }
            None => Err(Unreadable::Ambiguous(
                "which could be thousands or a fraction; add `file: {decimal: point}` or \
                 `file: {decimal: comma}` to the table"
                    .to_owned(),
            )),
        }
    }

    /// A column of `119` and `25.881` is as likely to be whole numbers. Commas seldom separate the cells
    /// where points separate thousands, so there it takes a `25.880`: what drops `.000` drops that zero too.
    fn may_group_with_points(&self) -> bool {
        *self.points_may_group.get_or_init(|| {
            let has_tabs = self.sheet.is_some_and(|sheet| sheet.source == Source::Delimited(b'\t'));
            let mixes = |&position: &usize| {
                let (mut bare, mut pointed) = (false, false);
                self.survey(&[position], |text| {
                    bare |= text != "0" && number::digits(text).is_some();
                    pointed |= text.contains('.') && (has_tabs || text.ends_with('0'));
                    if bare && pointed { Flow::Break(()) } else { Flow::Continue(()) }
                });
                bare && pointed
            };
            self.number_cells.iter().any(mixes)
        })
    }

    /// The mark of the first number in the file that can be read only one way.
    pub fn mark(&self) -> Option<DecimalMark> {
        *self.mark.get_or_init(|| {
            let mut found = None;
            self.survey(&self.number_cells, |text| {
                found = match (number::spelled(text, Point), number::spelled(text, Comma)) {
                    (Some(_), None) => Some(Point),
                    (None, Some(_)) => Some(Comma),
                    _ => return Flow::Continue(()),
                };
                Flow::Break(())
            });
            found
        })
    }

    /// `None` if the date does not exist in the order that the file uses.
    pub fn date(
        &self,
        written: WrittenDate,
        format: Option<Order>,
    ) -> Result<Option<Date>, Unreadable> {
        let orders = match (written, &format) {
            (WrittenDate::Certain(date), _) => return Ok(Some(date)),
            (_, Some(order)) => std::slice::from_ref(order),
            (_, None) => self.orders(),
        };
        let mut readings = orders.iter().map(|&order| written.in_order(order));
        let first = readings.next().flatten();
        if readings.all(|other| other == first) {
            return Ok(first);
        }
        let formats: Vec<_> =
            orders.iter().map(|order| format!("`format: \"{}\"`", order.format())).collect();
        Err(Unreadable::Ambiguous(format!(
            "and no date in the file shows which number is the day; add {} to the column",
            formats.join(" or ")
        )))
    }

    /// The orders in which every date of the file exists.
    pub fn orders(&self) -> &[Order] {
        self.orders.get_or_init(|| {
            let mut possible: Vec<(Order, i16, i16)> =
                Order::ALL.into_iter().map(|order| (order, i16::MAX, i16::MIN)).collect();
            self.survey(&self.date_cells, |text| {
                if let Some(date @ WrittenDate::Ordered(_)) =
                    time::parse(text).map(|time| time.date)
                {
                    possible.retain(|(order, ..)| date.in_order(*order).is_some());
                    for (order, earliest, latest) in &mut possible {
                        let year = date.in_order(*order).map_or(*earliest, Date::year);
                        (*earliest, *latest) = (year.min(*earliest), year.max(*latest));
                    }
                }
                if possible.len() > 1 { Flow::Continue(()) } else { Flow::Break(()) }
            });
            for date in self.sheet.iter().flat_map(|sheet| super::title::dates(&sheet.titles)) {
                if possible.iter().any(|(order, ..)| date.in_order(*order).is_some()) {
                    possible.retain(|(order, ..)| date.in_order(*order).is_some());
                }
            }
            // In 30/09/25 either end could be the year, but it is not the end that changes daily.
            let years =
                |&(_, earliest, latest): &(Order, i16, i16)| latest.saturating_sub(earliest);
            let fewest = possible.iter().map(years).min().unwrap_or(0);
            let plausible =
                possible.iter().filter(|order| years(order) <= fewest.saturating_add(1));
            plausible.map(|(order, ..)| *order).collect()
        })
    }

    fn survey(&self, positions: &[usize], mut each: impl FnMut(&str) -> Flow) {
        // The pass that asked meets any error in the file itself, and reports it with its line.
        let _ = self.sheet.map(|sheet| {
            sheet.each_row(|row| {
                let cells = positions.iter().map(|&position| row.cell(position));
                cells.filter(|cell| !cell.typed).try_for_each(|cell| each(cell.text))
            })
        });
    }
}
