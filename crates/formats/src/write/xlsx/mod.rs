//! XLSX, streamed straight into its ZIP with inline strings.
//!
//! A general workbook library spends most of a small report's time on parts that never change, and
//! needs temporary files for a large one. A report needs one typed sheet, so it is written here.

mod parts;

use std::io::{self, Write};

use arrow::array::ArrayRef;
use parts::Style;
use zip::write::StreamWriter;
use zip::{CompressionMethod, ZipWriter};

use super::cells::{Cells, Values, integer};
use super::encode::{Output, zip_entry};
use super::text::xml_text;
use super::{Format, Heading, RowSink, labelled_total};

pub(super) const ROWS_PER_SHEET: usize = 1 << 20;
/// Excel's limit, in UTF-16 units.
const CELL_UNITS: usize = 32_767;
const CUT_MARK: &str = "…[cut]";
/// Excel's day number of 1970-01-01.
const EPOCH_SERIAL: i32 = 25_569;
/// From 1900-03-01, since Excel believes in 1900-02-29, to 9999-12-31.
const SERIALS: std::ops::RangeInclusive<i32> = 61..=2_958_465;

pub(super) struct Workbook<'a> {
    zip: ZipWriter<StreamWriter<Output<'a>>>,
    headings: Vec<Heading>,
    letters: Vec<String>,
    /// Taken from the first rows, since widths come before the cells.
    widths: Vec<usize>,
    buffer: Vec<u8>,
    rows_per_sheet: usize,
    sheets: usize,
    rows_in_sheet: usize,
}

impl<'a> Workbook<'a> {
    pub fn new(out: Output<'a>, headings: &[Heading], rows_per_sheet: usize) -> Self {
        Self {
            zip: ZipWriter::new_stream(out),
            headings: headings.to_vec(),
            letters: (0..headings.len()).map(column_letters).collect(),
            widths: headings.iter().map(|heading| width(heading.name.as_bytes()) + 1).collect(),
            buffer: Vec::with_capacity(1 << 16),
            rows_per_sheet,
            sheets: 0,
            rows_in_sheet: 0,
        }
    }

    fn measure(&mut self, columns: &[Cells], rows: usize) {
        let mut text = Vec::new();
        for (cells, widest) in columns.iter().zip(&mut self.widths) {
            for row in (0..rows).step_by(rows / 64 + 1).filter(|&row| !cells.is_null(row)) {
                text.clear();
                cells.spell(row, &mut text);
                *widest = (*widest).max(match cells.values {
                    // Room for separators and for a total, since a number that does not fit is ###.
                    Values::Int(_) | Values::Decimal(..) => text.len() * 4 / 3 + 3,
                    Values::Float(_) => 12,
                    Values::Timestamp(_) => 19,
                    _ => width(&text),
                });
            }
        }
    }

    fn start_sheet(&mut self) -> io::Result<()> {
        if self.sheets > 0 {
            self.end_sheet()?;
        }
        self.sheets += 1;
        self.zip.start_file(format!("xl/worksheets/sheet{}.xml", self.sheets), zip_entry(1))?;
        parts::sheet_start(&self.widths, &mut self.buffer)?;
        self.buffer.extend_from_slice(b"<row r=\"1\">");
        for (heading, letters) in self.headings.iter().zip(&self.letters) {
            let is_figure = heading.data_type.is_numeric() && !is_code(heading);
            write!(
                self.buffer,
                "<c r=\"{letters}1\" s=\"{}\"",
                Style::HEADER + usize::from(is_figure)
            )?;
            inline_text(&heading.name, &mut self.buffer);
        }
        self.buffer.extend_from_slice(b"</row>");
        self.rows_in_sheet = 1;
        Ok(())
    }

    fn end_sheet(&mut self) -> io::Result<()> {
        self.buffer.extend_from_slice(parts::SHEET_END);
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.zip.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn write(&mut self, columns: &[ArrayRef], is_total: bool) -> io::Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        let columns = Cells::of(columns)?;
        if self.sheets == 0 {
            self.measure(&columns, rows);
        }

        for row in 0..rows {
            if self.sheets == 0 || self.rows_in_sheet == self.rows_per_sheet {
                self.start_sheet()?;
            }
            self.rows_in_sheet += 1;
            let mut number = itoa::Buffer::new();
            let (number, out) = (number.format(self.rows_in_sheet).as_bytes(), &mut self.buffer);
            for part in [b"<row r=\"", number, b"\">"] {
                out.extend_from_slice(part);
            }
            for (position, cells) in
                columns.iter().enumerate().filter(|(_, cells)| is_total || !cells.is_null(row))
            {
                for part in [b"<c r=\"", self.letters[position].as_bytes(), number, b"\" s=\""] {
                    out.extend_from_slice(part);
                }
                cell(cells, row, is_code(&self.headings[position]), is_total, out);
            }
            out.extend_from_slice(b"</row>");
            if out.len() >= 1 << 16 {
                self.flush()?;
            }
        }
        Ok(())
    }
}

impl RowSink for Workbook<'_> {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        self.write(columns, false)
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.write(&labelled_total(columns, labelled), true)
    }
}

impl Format for Workbook<'_> {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.sheets == 0 {
            self.start_sheet()?;
        }
        self.end_sheet()?;
        for (path, content) in parts::around_sheets(self.sheets) {
            // Starting a compressor costs more than these few kilobytes do.
            let stored =
                zip_entry(1).compression_method(CompressionMethod::Stored).compression_level(None);
            self.zip.start_file(path, stored)?;
            self.zip.write_all(content.as_bytes())?;
        }
        self.zip.finish()?.into_inner().finish()
    }
}

/// Appends a cell from its style on.
fn cell(cells: &Cells, row: usize, is_code: bool, is_total: bool, out: &mut Vec<u8>) {
    // A spreadsheet keeps 15 digits, so a longer number is written as text.
    let fits = |units: i128| units.unsigned_abs() < 10u128.pow(15);
    let (style, serial) = match &cells.values {
        // Empty, but it carries the rule above the total.
        _ if cells.is_null(row) => {
            integer(Style::General.index(is_total), out);
            return out.extend_from_slice(b"\"/>");
        }
        // Any longer and a spreadsheet would show it as 1.2E+11.
        Values::Int(values) if is_code && values[row].unsigned_abs() < 10u64.pow(11) => {
            (Style::Code, None)
        }
        Values::Int(values) if !is_code && fits(values[row].into()) => (Style::Number(0), None),
        Values::Decimal(values, places) if fits(values[row]) => (Style::Number(*places), None),
        Values::Float(values) if values[row].is_finite() => (Style::General, None),
        Values::Date(days) if SERIALS.contains(&days[row].saturating_add(EPOCH_SERIAL)) => {
            (Style::Date, Some(f64::from(days[row] + EPOCH_SERIAL)))
        }
        Values::Timestamp(micros) if micros[row] >= 0 => {
            (Style::Timestamp, Some(micros[row] as f64 / 86_400e6 + f64::from(EPOCH_SERIAL)))
        }
        Values::Bool(values) => {
            integer(Style::General.index(is_total), out);
            let value = if values.value(row) {
                b"\" t=\"b\"><v>1</v></c>"
            } else {
                b"\" t=\"b\"><v>0</v></c>"
            };
            return out.extend_from_slice(value);
        }
        values => {
            integer(Style::General.index(is_total), out);
            out.push(b'"');
            if let Values::Text(texts) = values {
                return inline_text(texts.value(row), out);
            }
            out.extend_from_slice(b" t=\"inlineStr\"><is><t>");
            cells.spell(row, out);
            return out.extend_from_slice(b"</t></is></c>");
        }
    };
    integer(style.index(is_total), out);
    out.extend_from_slice(b"\"><v>");
    match serial {
        Some(days) if days.fract() == 0.0 => integer(days as i32, out),
        Some(days) => out.extend_from_slice(ryu::Buffer::new().format(days).as_bytes()),
        None => cells.spell(row, out),
    }
    out.extend_from_slice(b"</v></c>");
}

/// A column of ids, years or the like, which take no separators.
fn is_code(heading: &Heading) -> bool {
    heading.is_dimension && heading.data_type.is_integer()
}

fn inline_text(text: &str, out: &mut Vec<u8>) {
    let mut text = std::borrow::Cow::Borrowed(text);
    if text.len() > CELL_UNITS && text.encode_utf16().count() > CELL_UNITS {
        let mut units = CUT_MARK.encode_utf16().count();
        let fitting = text.chars().take_while(|character| {
            units += character.len_utf16();
            units <= CELL_UNITS
        });
        text = (fitting.collect::<String>() + CUT_MARK).into();
    }
    // Excel reads `_x0041_` as `A`, and that is also how it holds control characters.
    if text.contains("_x") || text.bytes().any(|byte| byte < b' ') {
        let mut escaped = String::new();
        for (at, character) in text.char_indices() {
            let is_escape =
                text[at..].starts_with("_x") && text.as_bytes().get(at + 6) == Some(&b'_');
            match is_escape || (character < ' ' && !"\t\n\r".contains(character)) {
                true => escaped += &format!("_x{:04X}_", u32::from(character)),
                false => escaped.push(character),
            }
        }
        text = escaped.into();
    }
    out.extend_from_slice(match text.trim().len() == text.len() {
        true => b" t=\"inlineStr\"><is><t>",
        false => b" t=\"inlineStr\"><is><t xml:space=\"preserve\">",
    });
    xml_text(&text, out);
    out.extend_from_slice(b"</t></is></c>");
}

/// In digit widths. Characters of three bytes and more are mostly East Asian, and twice as wide.
fn width(utf8: &[u8]) -> usize {
    let of_byte = |byte: &u8| match byte {
        0x80..=0xbf => 0,
        0xe0.. => 2,
        _ => 1,
    };
    utf8.iter().map(of_byte).sum()
}

fn column_letters(position: usize) -> String {
    let last = char::from(b'A' + (position % 26) as u8);
    match position / 26 {
        0 => last.to_string(),
        before => format!("{}{last}", column_letters(before - 1)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use calamine::{Data, Reader, Xlsx};

    use super::*;
    use crate::write::WriteOptions;

    #[test]
    fn rows_past_the_limit_continue_on_a_new_sheet_under_the_header() {
        let mut bytes = Vec::new();
        let headings = [Heading {
            name: "n".into(),
            data_type: arrow::datatypes::DataType::Int64,
            is_dimension: false,
        }];
        let out = Output::new(&mut bytes, WriteOptions::default()).unwrap();
        let mut workbook = Box::new(Workbook::new(out, &headings, 3));
        workbook.rows(&[Arc::new(Int64Array::from(vec![1, 2, 3]))]).unwrap();
        workbook.finish().unwrap();

        let sheets = Xlsx::new(io::Cursor::new(bytes)).unwrap().worksheets();
        let cells: Vec<Vec<Data>> = sheets
            .iter()
            .map(|(_, sheet)| sheet.rows().map(|row| row[0].clone()).collect())
            .collect();
        let header = Data::String("n".into());
        assert_eq!(cells, [vec![header.clone(), 1.0.into(), 2.0.into()], vec![header, 3.0.into()]]);
    }
}
