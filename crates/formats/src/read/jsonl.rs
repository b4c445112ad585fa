//! JSON Lines, as grids whose cells are in the order of a header.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use shukei_model::limits::{ROW_BYTES, ROW_CELLS};

use super::delimited::wrong_encoding;
use super::grid::{Cell, Grid};
use super::header::fold;
use super::{Flow, Problem};

/// The keys seen so far. A cell's position is that of its key.
#[derive(Default)]
struct Keys {
    names: Vec<String>,
    /// By spelling, since `Cost` on one line is `cost` on another.
    positions: HashMap<String, usize>,
    by_fold: HashMap<String, usize>,
}

impl Keys {
    /// Two spellings in one object, whose keys are `beside`, are two keys.
    fn position(&mut self, key: &str, usual: usize, beside: &Members) -> usize {
        if self.names.get(usual).is_some_and(|name| name == key) {
            return usual;
        } else if let Some(&position) = self.positions.get(key) {
            return position;
        }
        let is_taken = |position: usize| {
            beside.0.iter().any(|(other, _)| self.positions.get(&*other.0) == Some(&position))
        };
        let alike = *self.by_fold.entry(fold(key)).or_insert(self.names.len());
        let position =
            if alike < self.names.len() && is_taken(alike) { self.names.len() } else { alike };
        if position == self.names.len() {
            self.names.push(key.to_owned());
        }
        *self.positions.entry(key.to_owned()).or_insert(position)
    }
}

/// `each` sees the keys so far with each grid.
pub(super) fn scan(
    text: impl Read,
    each: &mut dyn FnMut(Grid, &[String]) -> Flow,
) -> Result<(), Problem> {
    let mut input = BufReader::with_capacity(1 << 17, text);
    let (mut keys, mut grid, mut bytes) = (Keys::default(), Grid::default(), Vec::new());
    let mut line = 0;
    loop {
        bytes.clear();
        match (&mut input).take(ROW_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => break,
            ROW_BYTES => return Err(Problem::line(line + 1, "the line is over 16 MiB")),
            _ => {}
        }
        let lines = simdutf8::basic::from_utf8(&bytes).map_err(|_| wrong_encoding(line + 1))?;
        let (lines, mut start) = (lines.trim_end_matches(['\r', '\n']), 0);
        for end in memchr::memchr_iter(b'\r', lines.as_bytes()).chain([lines.len()]) {
            let text = lines[std::mem::replace(&mut start, end + 1)..end].trim();
            line += 1;
            if !text.is_empty()
                && let Err(error) = push_object(text, line, &mut keys, &mut grid)
            {
                let why = error.to_string().replace("at line 1 column", "at character");
                grid.broken.push((
                    line,
                    format!("this is not one JSON object: {why}"),
                    text.to_owned(),
                ));
            }
        }
        if keys.positions.len() > ROW_CELLS {
            return Err(Problem::line(
                line,
                format!("the file has over {ROW_CELLS} different keys"),
            ));
        }
        if Grid::is_full(grid.rows.len() + grid.broken.len(), grid.text.len() + grid.bounds.len())
            && each(std::mem::take(&mut grid), &keys.names).is_break()
        {
            return Ok(());
        }
    }
    let _ = each(grid, &keys.names);
    Ok(())
}

fn push_object(text: &str, line: u64, keys: &mut Keys, grid: &mut Grid) -> serde_json::Result<()> {
    let members: Members = serde_json::from_str(text)?;
    let is_usual = |((Text(key), value), name): (&(Text, &RawValue), &String)| {
        key == name && !(value.get().starts_with('"') && value.get().contains('\\'))
    };
    // Most lines have the keys of the first in their order, and no escapes, so nothing is copied.
    if members.0.len() == keys.names.len() && members.0.iter().zip(&keys.names).all(is_usual) {
        grid.push_row(line, members.0.iter().map(|(_, value)| unescaped_cell(value.get())));
        return Ok(());
    }
    let mut cells = vec![(Cow::Borrowed(""), false); keys.names.len()];
    for (usual, (Text(key), value)) in members.0.iter().enumerate() {
        let position = keys.position(key, usual, &members);
        cells.resize(keys.names.len(), Default::default());
        cells[position] = match value.get() {
            quoted if quoted.starts_with('"') => (serde_json::from_str::<Text>(quoted)?.0, false),
            other => {
                let Cell { text, typed } = unescaped_cell(other);
                (text.into(), typed)
            }
        };
    }
    grid.push_row(line, cells.iter().map(|(text, typed)| Cell { text, typed: *typed }));
    Ok(())
}

fn unescaped_cell(json: &str) -> Cell<'_> {
    match json.strip_prefix('"') {
        Some(rest) => Cell { text: &rest[..rest.len() - 1], typed: false },
        None if json == "null" => Cell { text: "", typed: false },
        None => Cell { text: json, typed: true },
    }
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members with their values unparsed, so that a number keeps every digit.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
