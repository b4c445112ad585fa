//! Which columns a sync reads, and what it does when the source's have changed.

use std::sync::Arc;

use shukei_lake::Snapshot;
use shukei_model::{ColumnType, Invalid, SyncStep, Table};

use crate::database::SourceColumn;
use crate::{Result, StepError};

/// A source column's name as Shukei's tables spell theirs.
pub(super) fn own_name(name: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_");
    if name.starts_with(char::is_alphabetic) { name } else { format!("c{name}") }
}

/// The table as it will be, and for each of its columns the source's. A full run takes the source
/// as it is; any other stops at a column that has gone or changed its type.
pub(super) fn choose(
    step: &SyncStep,
    mut described: Vec<SourceColumn>,
    stored: &Snapshot,
    is_full: bool,
) -> Result<(Arc<Table>, Vec<SourceColumn>)> {
    let (table, refuse) = (&stored.table, |why: String| Err(StepError::Refused(why)));
    let names: Vec<String> = described.iter().map(|column| own_name(&column.name)).collect();
    if let Some(unknown) =
        step.columns.iter().chain(step.types.keys()).find(|name| !names.contains(&own_name(name)))
    {
        return Err(Invalid::unknown("", "column", unknown, &names).into());
    }
    let is_listed = |name: &str| {
        step.columns.is_empty() || step.columns.iter().any(|listed| own_name(listed) == name)
    };
    described.retain(|column| is_listed(&own_name(&column.name)));
    let source_of = |name: &str, from: &[String]| {
        let mut matching = described
            .iter()
            .filter(|column| own_name(&column.name) == name || from.contains(&column.name));
        match (matching.next(), matching.next()) {
            (Some(one), Some(other)) => Err(StepError::Refused(format!(
                "`{}` and `{}` would both be `{name}`; sync a view that renames one",
                one.name, other.name
            ))),
            (only, _) => Ok(only),
        }
    };
    let kind_of = |column: &SourceColumn| {
        let name = own_name(&column.name);
        let chosen =
            step.types.iter().find(|(listed, _)| own_name(listed) == name).map(|(_, kind)| *kind);
        // An unsigned id is still an account.
        let account = (table.account == Some(name)
            && matches!(column.kind, ColumnType::Decimal(_, 0)))
        .then_some(ColumnType::Int);
        chosen.or(account).unwrap_or(column.kind)
    };

    let mut chosen = Vec::new();
    for (name, column) in table.columns.iter().filter(|_| !(table.is_open && is_full)) {
        let advice =
            if table.is_open { "; `shukei run --full` takes the source as it is now" } else { "" };
        match source_of(name, &column.from)? {
            None => {
                return refuse(format!(
                    "`{name}` is {} here, and is not among the columns of the source{advice}",
                    column.kind
                ));
            }
            Some(source) if table.is_open && kind_of(source) != column.kind => {
                let (here, native, there) = (column.kind, &source.native, kind_of(source));
                return refuse(format!(
                    "`{name}` is {here} here, but is now {native} ({there}) in the source{advice}"
                ));
            }
            Some(source) => chosen.push((name.clone(), column.kind, source.clone())),
        }
    }
    if !table.is_open {
        return Ok((table.clone(), chosen.into_iter().map(|(.., source)| source).collect()));
    }
    for source in &described {
        let name = own_name(&source.name);
        if source_of(&name, &[])?.is_some() && chosen.iter().all(|known| known.0 != name) {
            chosen.push((name, kind_of(source), source.clone()));
        }
    }
    let (kinds, sources): (Vec<_>, Vec<_>) =
        chosen.into_iter().map(|(name, kind, source)| ((name, kind), source)).unzip();
    Ok((Arc::new(table.with_columns(kinds, None)?), sources))
}

/// Whether the source has one row at most for the table's key, whatever its account. Then a row that
/// comes with another account has moved, and its old account must not go on seeing it.
pub(super) fn key_spans_accounts(table: &Table, described: &[SourceColumn]) -> bool {
    let is_in_own_key = |column: &SourceColumn| {
        let mut key = table.key.iter().filter(|name| Some(*name) != table.account.as_ref());
        key.any(|name| {
            let headers = table.columns.get(name).map(|own| &own.from[..]).unwrap_or_default();
            *name == own_name(&column.name) || headers.contains(&column.name)
        })
    };
    let mut primary = described.iter().filter(|column| column.is_in_primary_key).peekable();
    primary.peek().is_some() && primary.all(is_in_own_key)
}
