//! A sheet of an XLSX workbook, as grids of what its cells show.

use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use shukei_model::limits::ROW_CELLS;

use super::grid::{Cell, Grid};
use super::{Flow, Input, Problem};

fn open(input: &Input) -> Result<Xlsx<BufReader<File>>, Problem> {
    Xlsx::new(BufReader::new(input.seekable()?)).map_err(unreadable)
}

fn unreadable(error: calamine::XlsxError) -> Problem {
    Problem::file(format!("this is a ZIP file, but not a readable XLSX workbook ({error})"))
}

pub(super) fn visible_sheets(input: &Input) -> Result<Vec<String>, Problem> {
    let workbook = open(input)?;
    let sheets = workbook.sheets_metadata().iter();
    let shown = sheets.filter(|sheet| {
        sheet.visible == SheetVisible::Visible && sheet.typ == calamine::SheetType::WorkSheet
    });
    Ok(shown.map(|sheet| sheet.name.clone()).collect())
}

pub(super) fn scan(
    input: &Input,
    sheet: &str,
    each: &mut dyn FnMut(Grid) -> Flow,
) -> Result<(), Problem> {
    let mut workbook = open(input)?;
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let is_percent = |style: &calamine::Style| {
        style.number_format.as_ref().is_some_and(|format| scales_by_100(&format.format_code))
    };
    let percent_styles: Vec<bool> = cells.styles().iter().map(is_percent).collect();
    let (mut grid, mut row, mut line) = (Grid::default(), Vec::<(String, bool)>::new(), 0);
    loop {
        let next = cells.next_cell_with_style_id().map_err(unreadable)?;
        let next_line = next.as_ref().map(|(cell, _)| u64::from(cell.get_position().0) + 1);
        if next_line != Some(line) && !row.is_empty() {
            grid.push_row(line, row.iter().map(|(text, typed)| Cell { text, typed: *typed }));
            row.clear();
            if Grid::is_full(grid.rows.len(), grid.text.len() + grid.cells.len())
                && each(std::mem::take(&mut grid)).is_break()
            {
                return Ok(());
            }
        }
        let (Some((cell, style)), Some(next_line)) = (next, next_line) else { break };
        line = next_line;
        let position = cell.get_position().1 as usize;
        if position >= ROW_CELLS {
            return Err(Problem::line(line, format!("the row has over {ROW_CELLS} cells")));
        }
        if *cell.get_value() != DataRef::Empty {
            row.resize(row.len().max(position + 1), Default::default());
            row[position] = shown(cell.get_value(), percent_styles.get(style) == Some(&true));
        }
    }
    let _ = each(grid);
    Ok(())
}

/// A `%` does so unless it is quoted or escaped.
fn scales_by_100(format: &str) -> bool {
    format.split('"').step_by(2).any(|bare| bare.replace("\\%", "").contains('%'))
}

fn shown(value: &DataRef, percent: bool) -> (String, bool) {
    let number = |value: f64| match percent {
        true => (spell(value * 100.0) + "%", true),
        false => (spell(value), true),
    };
    let text = match value {
        DataRef::Int(value) => return number(*value as f64),
        DataRef::Float(value) => return number(*value),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as i64;
            format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, milli) => {
                let full =
                    format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}");
                if milli == 0 { full } else { format!("{full}.{milli:03}") }
            }
        },
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::Bool(value) => value.to_string(),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    };
    (text, false)
}

/// Excel keeps 15 digits; any beyond them are noise from binary arithmetic.
fn spell(value: f64) -> String {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    if value.abs() > EXACT_INTEGERS {
        return format!("{value:E}");
    } else if value as i64 as f64 == value {
        return itoa::Buffer::new().format(value as i64).to_owned();
    }
    let shortest = value.to_string();
    if shortest.len() <= 15 {
        return shortest;
    }
    format!("{value:.14e}").parse().unwrap_or(value).to_string()
}
