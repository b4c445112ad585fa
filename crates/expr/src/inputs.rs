//! The wide row that a dataset's SQL sees, and how names in that SQL find their columns.

use std::sync::Arc;

use arrow::datatypes::DataType;
use shukei_formats::arrow_type;
use shukei_model::{ColumnType, Invalid, Project, Table, suggest};

use crate::calendar::Part;

#[derive(Debug, Clone)]
pub struct Input {
    /// Its column's name in logical plans.
    pub name: String,
    pub data_type: DataType,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// By fact table, the column's position. A stacked table may lack it.
    Fact(Vec<Option<usize>>),
    Joined {
        join: usize,
        column: usize,
    },
    /// The position of the row's table in the stack.
    Table,
    Calendar(Part),
}

#[derive(Debug, Clone)]
pub struct Join {
    pub table: Arc<Table>,
    /// The table's key columns, each with the input that it must equal.
    pub on: Vec<(usize, usize)>,
    /// It is read as it was true on a report's last day.
    pub is_historical: bool,
}

pub(crate) const TABLE: &str = "$table";
pub(crate) const ACCOUNT: &str = "$account";
pub(crate) const PERIOD_START: &str = "$period_start";
pub(crate) const PERIOD_END: &str = "$period_end";

pub(crate) struct Inputs {
    pub facts: Vec<Arc<Table>>,
    pub all: Vec<Input>,
    pub joins: Vec<Join>,
}

/// What a name in SQL stands for.
pub(crate) struct Resolved {
    pub input: usize,
    /// The name was qualified by one of several stacked tables, so it is null in the others.
    pub only_in: Option<usize>,
}

impl Inputs {
    pub fn new(project: &Project, dataset: &shukei_model::Dataset) -> Result<Self, Invalid> {
        if let Some(name) = dataset.all_tables().find(|name| project.tables[*name].is_unfilled()) {
            return Err(Invalid::new(
                "",
                format!("`{name}` has no columns until its pipeline has run"),
            ));
        }
        let facts: Vec<_> =
            dataset.tables.iter().map(|name| project.tables[name].clone()).collect();
        let mut inputs = Self { facts: facts.clone(), all: Vec::new(), joins: Vec::new() };
        for name in facts.iter().flat_map(|table| table.columns.keys()) {
            if inputs.position(name).is_none() {
                inputs.add_fact(name, |table| {
                    table.columns.get_key_value(name).map(|(name, _)| name.as_str())
                });
            }
        }
        inputs.add_fact(ACCOUNT, |table| table.account.as_deref());
        if facts.iter().any(|table| table.period.is_some())
            && !facts.iter().any(|table| table.has_timestamps())
        {
            inputs.add_fact(PERIOD_START, Table::range_column);
            inputs.add_fact(PERIOD_END, |table| {
                table.period.as_ref().map(|period| &*period.end).or(table.range_column())
            });
        }
        inputs.all.push(Input {
            name: TABLE.to_owned(),
            data_type: DataType::Int64,
            source: Source::Table,
        });
        inputs.all.extend(Part::ALL.map(|part| Input {
            name: part.name().to_owned(),
            data_type: part.data_type(),
            source: Source::Calendar(part),
        }));
        for join in &dataset.joins {
            (inputs.add_join(
                project.tables[&join.table].clone(),
                &join.on,
                dataset.historical.contains(&join.table),
            ))
            .map_err(|why| Invalid::new(format!("joins.{}", join.table), why))?;
        }
        Ok(inputs)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|input| input.name == name)
    }

    fn add_fact(&mut self, name: &str, column_in: impl for<'t> Fn(&'t Table) -> Option<&'t str>) {
        let columns: Vec<_> =
            self.facts.iter().map(|table| table.columns.get_index_of(column_in(table)?)).collect();
        let kinds = self
            .facts
            .iter()
            .zip(&columns)
            .filter_map(|(table, column)| Some(table.columns[(*column)?].kind));
        if let Some(data_type) = kinds.map(arrow_type).reduce(common_type) {
            self.all.push(Input {
                name: name.to_owned(),
                data_type,
                source: Source::Fact(columns),
            });
        }
    }

    fn add_join(
        &mut self,
        table: Arc<Table>,
        on: &[String],
        is_historical: bool,
    ) -> Result<(), String> {
        let is_account = |input: &usize| {
            self.position(ACCOUNT)
                .is_some_and(|account| self.all[account].source == self.all[*input].source)
        };
        let mut matched = Vec::new();
        for name in on {
            matched.push(self.resolve(&name.split('.').collect::<Vec<_>>())?.input);
        }
        let key = table.full_key();
        if table.account.is_some() {
            // Whatever was written, the account is matched with the account, so no join crosses one.
            matched.retain(|input| !is_account(input) || on.len() < key.len());
            matched.insert(0, self.position(ACCOUNT).expect("checked with the project"));
        }
        if matched.len() != key.len() {
            return Err(format!(
                "name one column for each of the key of `{}`: {}",
                table.name,
                table.key.join(", ")
            ));
        }
        for (name, &input) in key.iter().zip(&matched) {
            let kind = table.columns[*name].kind;
            if arrow_type(kind) != self.all[input].data_type {
                let own = self.all[input].name.trim_start_matches('$');
                return Err(format!(
                    "`{}.{name}` is {kind}, so `{own}` must be {kind} too",
                    table.name
                ));
            }
        }
        let join = self.joins.len();
        self.all.extend(table.columns.iter().enumerate().map(|(column, (name, declared))| Input {
            name: format!("{}.{name}", table.name),
            data_type: arrow_type(declared.kind),
            source: Source::Joined { join, column },
        }));
        let on =
            key.iter().filter_map(|name| table.columns.get_index_of(*name)).zip(matched).collect();
        self.joins.push(Join { table, on, is_historical });
        Ok(())
    }

    /// A bare name is a column of the facts, or else of the one join that has it.
    pub fn resolve(&self, parts: &[&str]) -> Result<Resolved, String> {
        let whole = parts.join(".");
        let named =
            || self.all.iter().enumerate().filter(|(_, input)| !input.name.starts_with('$'));
        if let Some((input, _)) = named().find(|(_, input)| input.name == whole) {
            return Ok(Resolved { input, only_in: None });
        }
        if let [table, column] = parts
            && let Some(position) = self
                .facts
                .iter()
                .position(|fact| fact.name == *table && fact.columns.contains_key(*column))
            && let Some(input) = self.position(column)
        {
            return Ok(Resolved { input, only_in: (self.facts.len() > 1).then_some(position) });
        }
        let joined: Vec<_> = named()
            .filter(|(_, input)| input.name.split_once('.').is_some_and(|(_, name)| name == whole))
            .collect();
        match joined.as_slice() {
            [(input, _)] => Ok(Resolved { input: *input, only_in: None }),
            [(_, one), (_, other), ..] => {
                Err(format!("`{whole}` could be `{}` or `{}`", one.name, other.name))
            }
            [] => Err(format!(
                "there is no column `{whole}`{}",
                suggest(&whole, named().map(|(_, input)| &input.name))
            )),
        }
    }

    /// The inputs that `inputs` follow from, once joined ones are traced to their keys.
    pub fn roots(&self, inputs: &[usize]) -> Vec<usize> {
        let of_one = |input: usize| match self.all[input].source {
            Source::Joined { join, .. } => {
                self.roots(&self.joins[join].on.iter().map(|(_, input)| *input).collect::<Vec<_>>())
            }
            _ => vec![input],
        };
        let mut roots: Vec<usize> = inputs.iter().copied().flat_map(of_one).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }
}

/// What holds the values of both, where stacked tables declare a column differently.
fn common_type(one: DataType, other: DataType) -> DataType {
    use DataType::{Decimal128, Float64, Int64};
    match (one, other) {
        (one, other) if one == other => one,
        (Decimal128(_, places), Int64) | (Int64, Decimal128(_, places)) => Decimal128(28, places),
        (Decimal128(_, one), Decimal128(_, other)) => Decimal128(28, one.max(other)),
        (one, other) if one.is_numeric() && other.is_numeric() => Float64,
        _ => arrow_type(ColumnType::Text),
    }
}
