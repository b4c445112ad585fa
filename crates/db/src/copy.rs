//! Moves a project's records from SQLite to PostgreSQL.

use crate::{Db, Result, Row, Sql, Value, sql};

const PAGE: i64 = 4096;

/// Its names come from the store's own catalogue.
fn composed(text: String) -> Sql {
    Sql { text: text.into(), ..sql("") }
}

impl Db {
    pub fn is_on_this_host(&self) -> bool {
        self.is_on_this_host
    }

    /// Copies every record of the SQLite store `from` in one transaction, and says how many there
    /// were. It copies nothing into a store that is in use.
    pub async fn copy_from(&self, from: &Db) -> Result<Option<u64>> {
        let from = from.clone();
        let tables = sql(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('migrations', 'sqlite_sequence')",
        );
        let (tables, counters) = (
            from.read(tables).await?,
            from.read(sql("SELECT name, seq FROM sqlite_sequence")).await?,
        );
        let copying = self.write(|tx| async move {
            let used = sql("SELECT 1 FROM jobs UNION ALL SELECT 1 FROM schedules UNION ALL SELECT 1 FROM keys
                 UNION ALL SELECT 1 FROM messages LIMIT 1");
            if tx.row(used).await?.is_some() {
                return Ok(None);
            }
            let mut copied = 0;
            for table in &tables {
                let table: String = table.get(0)?;
                let columns = from.read(sql("SELECT name, type FROM pragma_table_info(?)").bind(table.as_str())).await?;
                let columns = columns.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<Vec<(String, String)>>>()?;
                let names = columns.iter().map(|column| column.0.as_str()).collect::<Vec<_>>().join(", ");
                // All but the name that pairs this store with its storage.
                let own = if table == "secrets" { "WHERE name <> 'deployment'" } else { "" };
                tx.execute(composed(format!("DELETE FROM {table} {own}"))).await?;
                let (select, mut after) = (format!("SELECT {names}, rowid FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {PAGE}"), 0i64);
                loop {
                    let page = from.read(composed(select.clone()).bind(after)).await?;
                    let Some(last) = page.last() else { break };
                    after = last.get(columns.len())?;
                    let rows = page.iter().map(|row| values(row, &columns)).collect::<Result<Vec<_>>>()?;
                    copied += tx.execute(composed(format!("INSERT INTO {table} ({names}) ?* ON CONFLICT DO NOTHING")).bind_rows(rows)).await?;
                }
            }
            for counter in &counters {
                let advance = sql("SELECT setval(pg_get_serial_sequence(?, 'id'), greatest(?, 1))");
                tx.execute(advance.bind(counter.get::<String>(0)?).bind(counter.get::<i64>(1)?)).await?;
            }
            Ok(Some(copied))
        });
        copying.await
    }
}

fn values(row: &Row, columns: &[(String, String)]) -> Result<Vec<Value>> {
    let value = |(position, (_, kind)): (usize, &(String, String))| match kind.as_str() {
        "INTEGER" => row.get(position).map(Value::Int),
        "TEXT" => row.get(position).map(Value::Text),
        _ => row.get::<Vec<u8>>(position).map(Value::from),
    };
    columns.iter().enumerate().map(value).collect()
}
