//! JSON Lines, as grids whose cells are in the order of a header.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use shukei_model::limits::{ROW_BYTES, ROW_CELLS};

use super::delimited::wrong_encoding;
use super::grid::{Cell, Grid};
use super::header::fold;
use super::{Flow, Problem};

const BLOCK_BYTES: usize = 1 << 20;
const BLOCKS_AHEAD: usize = 6;

/// The keys seen so far. A cell's position is that of its key.
#[derive(Default, Clone)]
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

/// `each` sees the keys so far with each grid. Parsing is most of a load's work, so with a spare
/// core later blocks are parsed ahead, on the guess that none before them has a new key.
pub(super) fn scan(
    text: impl Read,
    has_spare_core: bool,
    each: &mut dyn FnMut(Grid, &[String]) -> Flow,
) -> Result<(), Problem> {
    let mut blocks = Blocks { input: BufReader::new(text), lines: 0 };
    let (mut keys, at_once) = (Keys::default(), if has_spare_core { BLOCKS_AHEAD } else { 1 });
    std::thread::scope(|scope| {
        let mut ahead = VecDeque::new();
        loop {
            while ahead.len() < at_once
                && let Some(block) = blocks.next()?.map(Arc::new)
            {
                let guess = has_spare_core.then(|| {
                    let (block, mut keys) = (block.clone(), keys.clone());
                    scope.spawn(move || (keys.positions.len(), block.parse(&mut keys), keys))
                });
                ahead.push_back((block, guess));
            }
            let Some((block, guess)) = ahead.pop_front() else { return Ok(()) };
            let Parsed(grids, ended) = match guess.and_then(|thread| thread.join().ok()) {
                Some((known, parsed, after)) if known == keys.positions.len() => {
                    keys = after;
                    parsed
                }
                _ => block.parse(&mut keys),
            };
            if grids.into_iter().try_for_each(|grid| each(grid, &keys.names)).is_break() {
                return Ok(());
            }
            ended?;
        }
    })
}

struct Blocks<R> {
    input: BufReader<R>,
    lines: u64,
}

/// Whole lines.
struct Block {
    bytes: Vec<u8>,
    lines_before: u64,
}

/// A block's grids, up to any fault that ends the file.
struct Parsed(Vec<Grid>, Result<(), Problem>);

/// Where each line ends, be it with CR, LF, CRLF or nothing.
fn line_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let is_last = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    let unended = (!matches!(bytes.last(), Some(b'\r' | b'\n'))).then_some(bytes.len());
    memchr::memchr2_iter(b'\r', b'\n', bytes).filter(is_last).map(|at| at + 1).chain(unended)
}

impl<R: Read> Blocks<R> {
    fn next(&mut self) -> Result<Option<Block>, Problem> {
        let (mut bytes, lines_before) = (Vec::with_capacity(BLOCK_BYTES + 4096), self.lines);
        if (&mut self.input).take(BLOCK_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(None);
        }
        let last_line = memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1);
        let room = ROW_BYTES - (bytes.len() - last_line);
        let rest = (&mut self.input).take(room as u64).read_until(b'\n', &mut bytes)?;
        self.lines += line_ends(&bytes).count() as u64;
        match rest == room {
            true => Err(Problem::line(self.lines, "the line is over 16 MiB")),
            false => Ok(Some(Block { bytes, lines_before })),
        }
    }
}

impl Block {
    fn parse(&self, keys: &mut Keys) -> Parsed {
        let (mut grids, mut grid, mut start) = (Vec::new(), Grid::default(), 0);
        let mut members = Members::default();
        let mut lines = line_ends(&self.bytes).zip(self.lines_before + 1..);
        let ended = lines.try_for_each(|(end, line)| {
            let bytes = &self.bytes[std::mem::replace(&mut start, end)..end];
            let text = simdutf8::basic::from_utf8(bytes).map_err(|_| wrong_encoding(line))?.trim();
            if !text.is_empty()
                && let Err(error) =
                    members.read(text).and_then(|()| push_object(&members, line, keys, &mut grid))
            {
                let why = error.to_string().replace("at line 1 column", "at character");
                grid.broken.push((
                    line,
                    format!("this is not one JSON object: {why}"),
                    text.to_owned(),
                ));
            }
            if keys.positions.len() > ROW_CELLS {
                return Err(Problem::line(
                    line,
                    format!("the file has over {ROW_CELLS} different keys"),
                ));
            }
            let rows = grid.rows.len() + grid.broken.len();
            if Grid::is_full(rows, grid.text.len() + grid.cells.len()) {
                grids.push(std::mem::take(&mut grid));
            }
            Ok(())
        });
        grids.extend(ended.is_ok().then_some(grid));
        Parsed(grids, ended)
    }
}

fn push_object(
    members: &Members,
    line: u64,
    keys: &mut Keys,
    grid: &mut Grid,
) -> serde_json::Result<()> {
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
        let position = keys.position(key, usual, members);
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
#[derive(Default)]
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Members<'a> {
    fn read(&mut self, text: &'a str) -> serde_json::Result<()> {
        self.0.clear();
        let mut json = serde_json::Deserializer::from_str(text);
        json.deserialize_map(self).and_then(|()| json.end())
    }
}

impl<'de> Visitor<'de> for &mut Members<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(())
    }
}
