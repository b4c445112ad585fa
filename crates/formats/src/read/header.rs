//! Which cell of a row holds which column of the table.

use std::collections::{BTreeSet, HashMap};

use shukei_model::{Column, suggest};

use super::{Problem, ReadOptions};

/// A file's header cells, made distinct: a repeat is `Cost (2)` and an empty one `column 3`.
#[derive(Debug, Clone, Default)]
pub(super) struct Header {
    pub names: Vec<String>,
    folded: Vec<(String, String)>,
}

impl Header {
    pub fn new<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut seen = HashMap::new();
        let names: Vec<String> = (cells.map(str::trim).enumerate())
            .map(|(position, cell)| {
                let count = seen.entry(fold(cell)).and_modify(|count| *count += 1).or_insert(1);
                match (cell, *count) {
                    ("", _) => Self::unnamed(position),
                    (_, 1) => cell.to_owned(),
                    (_, count) => format!("{cell} ({count})"),
                }
            })
            .collect();
        let folded = names.iter().map(|name| (fold(name), letters(name))).collect();
        Self { names, folded }
    }

    pub fn unnamed(position: usize) -> String {
        format!("column {}", position + 1)
    }

    /// Letter case and spacing never matter. Punctuation does only if it tells two cells apart.
    pub fn position(&self, name: &str, column: &Column) -> Option<usize> {
        let wanted = || column.from.iter().map(String::as_str).chain([name]);
        let exact = |wanted: &str| {
            let wanted = fold(wanted);
            self.folded.iter().position(|cell| cell.0 == wanted)
        };
        // Only the column's own name, which cannot hold punctuation, is matched without it.
        let loose = || {
            let wanted = letters(name);
            let mut like = self
                .folded
                .iter()
                .enumerate()
                .filter(|(_, cell)| cell.1 == wanted && !cell.0.contains(['%', '％']));
            like.next().filter(|_| like.next().is_none()).map(|(position, _)| position)
        };
        wanted().find_map(exact).or_else(|| column.from.is_empty().then(loose)?)
    }
}

pub(super) fn fold(text: &str) -> String {
    let kept = text.chars().filter(|&c| !c.is_whitespace() && !"_-\u{feff}".contains(c));
    kept.flat_map(char::to_lowercase).collect()
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where a column's values come from.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Origin {
    Cell(usize),
    /// The same in every row: from `--set`, or from the title.
    Given(String),
    Absent,
}

/// The origin of each of the table's columns, in order.
#[derive(Debug, Clone)]
pub(super) struct Layout(pub Vec<Origin>);

impl Layout {
    pub fn by_name(header: &Header, options: ReadOptions) -> Self {
        let origins = options.table.columns.iter().map(|(name, column)| {
            let given = options.set.get(name).cloned().map(Origin::Given);
            header.position(name, column).map(Origin::Cell).or(given).unwrap_or(Origin::Absent)
        });
        Self(origins.collect())
    }

    pub fn by_position(options: ReadOptions) -> Self {
        let mut positions = 0..;
        let origins = options.table.columns.keys().map(|name| match options.set.get(name) {
            Some(value) => Origin::Given(value.clone()),
            None => Origin::Cell(positions.next().unwrap_or_default()),
        });
        Self(origins.collect())
    }

    /// The columns that the file holds, each with the position of its cell.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.iter().enumerate().filter_map(|(column, origin)| match origin {
            Origin::Cell(position) => Some((column, *position)),
            _ => None,
        })
    }

    pub fn left_out(&self, header: &Header) -> BTreeSet<String> {
        let names = header.names.iter().enumerate();
        names
            .filter(|(position, _)| !self.0.contains(&Origin::Cell(*position)))
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// Refuses a file that lacks a declared column, or that has one which `--set` also gives.
    pub fn check(&self, header: &Header, options: ReadOptions) -> Result<(), Problem> {
        for ((name, column), origin) in options.table.columns.iter().zip(&self.0) {
            match origin {
                Origin::Absent if !column.optional => {
                    let wanted = column.from.first().unwrap_or(name);
                    let unused = self.left_out(header);
                    let hint = suggest(wanted, &unused).replace("the choices are", "it also has");
                    let stop = if hint.ends_with('?') { "" } else { "." };
                    return Err(Problem::file(format!(
                        "the file has no column `{wanted}`{hint}{stop} Name its header with `from:`, \
                         give a value with `--set {name}=VALUE`, or declare it `optional: true`"
                    )));
                }
                Origin::Cell(_) if options.set.contains_key(name) => {
                    let why = format!("the file has its own `{name}`, so `--set` cannot supply it");
                    return Err(Problem::file(why));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
