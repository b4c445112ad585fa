//! JSON Lines, as grids whose cells are in the order of a header.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, BufReader, Read};

use indexmap::IndexSet;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use shukei_model::limits::{ROW_BYTES, ROW_CELLS};

use super::delimited::wrong_encoding;
use super::grid::{Cell, Grid};
use super::{Flow, Problem};

/// A cell's position is that of its key in `keys`, which grows as new ones appear. `each` sees
/// the keys so far with each grid.
pub(super) fn scan(
    text: impl Read,
    each: &mut dyn FnMut(Grid, &IndexSet<String>) -> Flow,
) -> Result<(), Problem> {
    let mut input = BufReader::with_capacity(1 << 17, text);
    let (mut keys, mut grid, mut bytes) = (IndexSet::new(), Grid::default(), Vec::new());
    for line in 1.. {
        bytes.clear();
        match (&mut input).take(ROW_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => break,
            ROW_BYTES => return Err(Problem::line(line, "the line is over 16 MiB")),
            _ => {}
        }
        let text = std::str::from_utf8(&bytes).map_err(|_| wrong_encoding(line))?.trim();
        if text.is_empty() {
            continue;
        }
        if let Err(error) = push_object(text, line, &mut keys, &mut grid) {
            let why = error.to_string().replace("at line 1 column", "at character");
            grid.broken.push((
                line,
                format!("this is not one JSON object: {why}"),
                text.to_owned(),
            ));
        }
        if keys.len() > ROW_CELLS {
            return Err(Problem::line(
                line,
                format!("the file has over {ROW_CELLS} different keys"),
            ));
        }
        if Grid::is_full(grid.rows.len() + grid.broken.len(), grid.text.len() + grid.bounds.len())
            && each(std::mem::take(&mut grid), &keys).is_break()
        {
            return Ok(());
        }
    }
    let _ = each(grid, &keys);
    Ok(())
}

fn push_object(
    text: &str,
    line: u64,
    keys: &mut IndexSet<String>,
    grid: &mut Grid,
) -> serde_json::Result<()> {
    let Members(members) = serde_json::from_str(text)?;
    let mut cells = vec![(Cow::Borrowed(""), false); keys.len()];
    for (usual, (Text(key), value)) in members.into_iter().enumerate() {
        let position = match keys.get_index(usual) {
            Some(expected) if *expected == key => usual,
            _ => keys.get_index_of(&*key).unwrap_or_else(|| keys.insert_full(key.into()).0),
        };
        cells.resize(keys.len(), Default::default());
        cells[position] = match value.get() {
            "null" => Default::default(),
            quoted if quoted.starts_with('"') => (serde_json::from_str::<Text>(quoted)?.0, false),
            other => (Cow::Borrowed(other), true),
        };
    }
    grid.push_row(line, cells.iter().map(|(text, typed)| Cell { text, typed: *typed }));
    Ok(())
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
