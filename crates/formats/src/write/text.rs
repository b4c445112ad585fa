//! CSV, TSV, JSON, JSON Lines and XML.

use std::io;

use arrow::array::ArrayRef;
use shukei_model::{Encoding, FileFormat, LyApi};

use super::cells::{Cells, Values};
use super::encode::{Output, charset};
use super::{Format, Heading, RowSink, WriteOptions, labelled_total};

const FLUSH_BYTES: usize = 1 << 16;

pub(super) struct Text<'a> {
    out: Output<'a>,
    options: WriteOptions,
    buffer: Vec<u8>,
    /// What goes before each column's value, in the formats that name it in every row.
    keys: Vec<Vec<u8>>,
    has_rows: bool,
    /// A null in CSV and TSV.
    blank: &'static [u8],
}

impl<'a> Text<'a> {
    pub fn new(out: Output<'a>, headings: &[Heading], options: WriteOptions) -> Self {
        let (buffer, keys) = (Vec::with_capacity(1 << 14), Vec::new());
        let mut text = Self { out, options, buffer, keys, has_rows: false, blank: b"" };
        if matches!(options.encoding, Encoding::Utf8Bom | Encoding::Utf16Le) {
            text.buffer.extend_from_slice("\u{feff}".as_bytes());
        }
        text.start(headings.iter().map(|heading| heading.name.as_str()));
        text
    }

    fn start<'n>(&mut self, names: impl Iterator<Item = &'n str>) {
        let (options, delimiter) = (self.options, self.delimiter());
        let key = |name: &str| {
            let mut key = Vec::new();
            if options.format == FileFormat::Xml && options.is_ly_style {
                key.extend(format!(" {}=\"", LyApi::xml_attribute(name)).bytes());
            } else if options.format == FileFormat::Xml {
                key.extend_from_slice(b"<field name=\"");
                xml_text(name, &mut key);
                key.extend_from_slice(b"\">");
            } else {
                json_text(name, &mut key);
                key.push(b':');
            }
            key
        };
        match options.format {
            FileFormat::Csv | FileFormat::Tsv if !options.has_header => {}
            FileFormat::Csv | FileFormat::Tsv => {
                for name in names {
                    delimited_text(name, delimiter, options.escape_formulas, &mut self.buffer);
                    self.buffer.push(delimiter);
                }
                self.buffer.pop();
                self.buffer.push(b'\n');
            }
            FileFormat::Xml => {
                let encoding = charset(options.encoding).to_uppercase();
                self.buffer.extend(
                    format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n<report>\n").bytes(),
                );
                self.keys = names.map(key).collect();
            }
            _ => self.keys = names.map(key).collect(),
        }
    }

    fn delimiter(&self) -> u8 {
        if self.options.format == FileFormat::Tsv { b'\t' } else { b',' }
    }

    fn delimited_row(&mut self, columns: &[Cells], row: usize) {
        let (delimiter, out) = (self.delimiter(), &mut self.buffer);
        let start = out.len();
        for cells in columns {
            match &cells.values {
                _ if cells.is_null(row) => out.extend(self.blank),
                Values::Text(texts) => {
                    delimited_text(texts.value(row), delimiter, self.options.escape_formulas, out)
                }
                _ => cells.spell(row, out),
            }
            out.push(delimiter);
        }
        out.pop();
        // Readers skip an empty line, which would lose the row.
        out.extend_from_slice(if out.len() == start { b"\"\"\n" } else { b"\n" });
    }

    fn json_row(&mut self, columns: &[Cells], row: usize) {
        let (in_array, out) = (self.options.format == FileFormat::Json, &mut self.buffer);
        if in_array {
            out.extend_from_slice(if self.has_rows { b",\n" } else { b"[\n" });
        }
        for (position, (cells, key)) in columns.iter().zip(&self.keys).enumerate() {
            out.push(if position == 0 { b'{' } else { b',' });
            out.extend_from_slice(key);
            match &cells.values {
                _ if cells.is_null(row) => out.extend_from_slice(b"null"),
                Values::Float(values) if !values[row].is_finite() => out.extend_from_slice(b"null"),
                Values::Text(texts) => json_text(texts.value(row), out),
                Values::Date(_) | Values::Timestamp(_) => {
                    out.push(b'"');
                    cells.spell(row, out);
                    out.push(b'"');
                }
                _ => cells.spell(row, out),
            }
        }
        out.extend_from_slice(if in_array { b"}" } else { b"}\n" });
    }

    /// A null has no element or attribute, which tells it from empty text.
    fn xml_row(&mut self, columns: &[Cells], row: usize) {
        let out = &mut self.buffer;
        let (row_start, field_end, row_end) = match self.options.is_ly_style {
            true => ("<row", "\"", "/>\n"),
            false => ("<row>", "</field>", "</row>\n"),
        };
        out.extend_from_slice(row_start.as_bytes());
        for (cells, key) in columns.iter().zip(&self.keys).filter(|(cells, _)| !cells.is_null(row))
        {
            out.extend_from_slice(key);
            match &cells.values {
                Values::Text(texts) => xml_text(texts.value(row), out),
                _ => cells.spell(row, out),
            }
            out.extend_from_slice(field_end.as_bytes());
        }
        out.extend_from_slice(row_end.as_bytes());
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_encoded(&self.buffer, self.options.encoding)?;
        self.buffer.clear();
        Ok(())
    }
}

impl RowSink for Text<'_> {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        let cells = Cells::of(columns)?;
        for row in 0..columns.first().map_or(0, |column| column.len()) {
            match self.options.format {
                FileFormat::Json | FileFormat::Jsonl => self.json_row(&cells, row),
                FileFormat::Xml => self.xml_row(&cells, row),
                _ => self.delimited_row(&cells, row),
            }
            self.has_rows = true;
            if self.buffer.len() >= FLUSH_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.blank = if self.options.is_ly_style { b"--" } else { b"" };
        self.rows(&labelled_total(columns, labelled))
    }
}

impl Format for Text<'_> {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.buffer.extend_from_slice(match self.options.format {
            FileFormat::Json if self.has_rows => b"\n]\n",
            FileFormat::Json => b"[]\n",
            FileFormat::Xml => b"</report>\n",
            _ => b"",
        });
        self.flush()?;
        self.out.finish()
    }
}

#[inline]
fn delimited_text(text: &str, delimiter: u8, escape_formulas: bool, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    // Without an early exit, so that the compiler tests many bytes at once.
    let special = |any, &byte: &u8| {
        any | (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r')
    };
    let quoted = bytes.iter().fold(false, special);
    if quoted {
        out.push(b'"');
    }
    if escape_formulas && matches!(bytes.first(), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')) {
        out.push(b'\'');
    }
    if !quoted {
        return out.extend_from_slice(bytes);
    }
    for piece in bytes.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}

fn json_text(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing a string to memory cannot fail");
}

/// XML cannot hold most control characters at all, so they become their pictures, such as ␇.
pub(super) fn xml_text(text: &str, out: &mut Vec<u8>) {
    if !text.bytes().any(|byte| byte < b' ' || b"<>&\"\xef".contains(&byte)) {
        return out.extend_from_slice(text.as_bytes());
    }
    for character in text.chars() {
        let mut bytes = [0; 4];
        let escaped = match character {
            '<' => "&lt;",
            '>' => "&gt;",
            '&' => "&amp;",
            '"' => "&quot;",
            '\t' => "&#9;",
            '\n' => "&#10;",
            '\r' => "&#13;",
            '\u{fffe}' | '\u{ffff}' => "\u{fffd}",
            ..' ' => {
                char::from_u32(0x2400 + u32::from(character)).unwrap_or('?').encode_utf8(&mut bytes)
            }
            _ => character.encode_utf8(&mut bytes),
        };
        out.extend_from_slice(escaped.as_bytes());
    }
}
