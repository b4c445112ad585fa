//! Reads the formats that are cells of text: delimited files, workbooks and JSON Lines.

use std::sync::mpsc::sync_channel;

use shukei_model::{ColumnType, Days, Table};

use super::asides::{Asides, Roles};
use super::convert::Converter;
use super::grid::{Grid, Row};
use super::header::{Layout, Origin};
use super::input::Kind;
use super::sheet::{Sheet, Source};
use super::spelling::Spelling;
use super::title::{self, TitlePeriod};
use super::{Flow, Input, Problem, ReadOptions, ReadSummary, Rows};

pub(super) fn read(
    input: &Input,
    kind: Kind,
    options: ReadOptions,
    each: &mut dyn FnMut(Rows) -> Flow,
) -> Result<ReadSummary, Problem> {
    let table = options.table;
    let sheet = Sheet::find(input, kind, &table.file, Some(options))?;
    let is_json = sheet.source == Source::JsonLines;
    let mut layout = match table.file.header || is_json {
        true => Layout::by_name(&sheet.header, options),
        false => Layout::by_position(options),
    };
    let period = take_period_from_title(&sheet, table, &mut layout)?;
    layout.check(&sheet.header, options)?;

    let cells_of = |wanted: &dyn Fn(&String, ColumnType) -> bool| -> Vec<usize> {
        let columns =
            layout.cells().filter_map(|(index, at)| Some((table.columns.get_index(index)?, at)));
        columns.filter(|((name, column), _)| wanted(name, column.kind)).map(|(_, at)| at).collect()
    };
    let is_number =
        |kind| matches!(kind, ColumnType::Int | ColumnType::Decimal(..) | ColumnType::Float);
    let numbers = cells_of(&|_, kind| is_number(kind));
    let dates = cells_of(&|_, kind| matches!(kind, ColumnType::Date | ColumnType::Timestamp));
    let roles = Roles {
        required: cells_of(&|name, _| table.requires(name)),
        typed: cells_of(&|_, kind| kind != ColumnType::Text),
        figures: cells_of(&|name, kind| {
            is_number(kind)
                && !table.requires(name)
                && !table.key.contains(name)
                && !name.ends_with("id")
        }),
        key: cells_of(&|name, kind| kind != ColumnType::Text && table.key.contains(name)),
        has_time: !cells_of(&|name, _| table.time.as_ref() == Some(name)).is_empty(),
    };
    let mut converter =
        Converter::new(options, Spelling::new(&sheet, numbers, dates, table.file.decimal));
    converter.literal_text = is_json;
    converter.trim_text = sheet.padded;
    converter.summary.left_out = layout.left_out(&sheet.header);
    converter.summary.period = period;
    let asides = (!is_json).then(|| Asides::new(&sheet, roles, table.file.totals));
    let mut reader = Reader { sheet: &sheet, layout, asides, converter, at_first_row: true };

    let mut failure = None;
    let convert = &mut |grid| match reader.rows(&grid) {
        Ok(rows) => each(rows),
        Err(problem) => {
            failure = Some(problem);
            Flow::Break(())
        }
    };
    let scanned = if options.has_spare_core {
        scan_ahead(&sheet, convert)
    } else {
        sheet.scan(true, convert)
    };
    failure.map_or(scanned, Err)?;
    Ok(reader.converter.summary)
}

/// Splitting text and converting it cost about the same, so they get a thread each.
fn scan_ahead(sheet: &Sheet, each: &mut dyn FnMut(Grid) -> Flow) -> Result<(), Problem> {
    std::thread::scope(|scope| {
        let (grids, split) = sync_channel(32);
        let splitter = scope.spawn(move || {
            sheet.scan(true, &mut |grid| grids.send(grid).map_or(Flow::Break(()), Flow::Continue))
        });
        let _ = split.into_iter().try_for_each(each);
        splitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn take_period_from_title(
    sheet: &Sheet,
    table: &Table,
    layout: &mut Layout,
) -> Result<Option<Days>, Problem> {
    let Some(period) = table.period.as_ref().filter(|period| period.from_title) else {
        return Ok(None);
    };
    let [start, end] = [&period.start, &period.end]
        .map(|name| table.columns.get_index_of(name).unwrap_or_default());
    if layout.0[start] != Origin::Absent && layout.0[end] != Origin::Absent {
        return Ok(None);
    }
    let why = match title::period(&sheet.titles) {
        TitlePeriod::Found(days) => {
            layout.0[start] = Origin::Given(days.from.to_string());
            layout.0[end] = Origin::Given(days.to.to_string());
            return Ok(Some(days));
        }
        TitlePeriod::Ambiguous(text) => {
            format!("the period `{text}` in the title could be read two ways")
        }
        TitlePeriod::Missing => "no line above the header names a period".to_owned(),
    };
    let advice = "give it as `--set period_start=2025-07-08 --set period_end=2025-07-31`";
    Err(Problem::file(format!("{why}; {advice}")))
}

struct Reader<'a> {
    sheet: &'a Sheet<'a>,
    layout: Layout,
    asides: Option<Asides<'a>>,
    converter: Converter<'a>,
    at_first_row: bool,
}

impl Reader<'_> {
    fn rows(&mut self, grid: &Grid) -> Result<Rows, Problem> {
        for (line, why, text) in &grid.broken {
            self.converter.reject(*line, why.clone(), vec![text.clone()])?;
        }
        let rows = self.data_rows(grid)?;
        self.check_widths(&rows);
        let mut columns = Vec::with_capacity(self.layout.0.len());
        for (index, origin) in self.layout.0.iter().enumerate() {
            columns.push(match origin {
                Origin::Cell(at) => {
                    self.converter.column(index, rows.iter().map(|row| row.cell(*at)))
                }
                _ => self.converter.constant(index, origin, rows.len())?,
            });
        }
        let lines = rows.iter().map(|row| row.line()).collect();
        self.converter.rows(columns, lines, |row| rows[row].texts().map(str::to_owned).collect())
    }

    fn data_rows<'g>(&mut self, grid: &'g Grid) -> Result<Vec<Row<'g>>, Problem> {
        let Some(asides) = &self.asides else { return Ok(grid.iter().collect()) };
        let may_be_labelled = Asides::may_hold_labels(grid);
        let mut rows = Vec::with_capacity(grid.rows.len());
        for row in grid.iter().filter(|&row| self.sheet.holds_values(row)) {
            match asides.contains(row, std::mem::take(&mut self.at_first_row), may_be_labelled)? {
                true => self.converter.summary.total_rows += 1,
                false => rows.push(row),
            }
        }
        Ok(rows)
    }

    /// A row with too few or too many cells was cut short, or has a stray delimiter.
    fn check_widths(&mut self, rows: &[Row]) {
        if !matches!(self.sheet.source, Source::Delimited(_)) {
            return;
        }
        let names = &self.sheet.header.names;
        let unnamed = |(at, name): (usize, &String)| *name == super::header::Header::unnamed(at);
        let named = names
            .iter()
            .enumerate()
            .rposition(|cell| !unnamed(cell))
            .map_or(names.len(), |last| last + 1);
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.width() != names.len()) {
            if row.width() < named
                || row.texts().skip(names.len()).any(|text| !text.trim().is_empty())
            {
                let why = format!(
                    "the row has {} cells, but the header has {}",
                    row.width(),
                    names.len()
                );
                self.converter.fault(index, why);
            }
        }
    }
}
