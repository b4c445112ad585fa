//! A stream's last few panes, which are kept so that an operator can watch it.

use shukei_db::sql;
use shukei_stream::{Changes, Flow, JsonLines, Plan, Sink};

use super::Unit;
use crate::{Caller, Result, Service};

/// For each partition.
const PANES: usize = 50;

impl Service {
    /// What the unit keeps once it has delivered `panes`, as JSON Lines, oldest first.
    pub(super) async fn with_latest(
        &self,
        plan: &Plan,
        unit: String,
        panes: &Changes,
    ) -> Result<String> {
        let (told, mut lines) = (Flow::told(plan, panes)?.rows, JsonLines(Vec::new()));
        let count = told.num_rows().min(PANES);
        lines.write(&told.slice(told.num_rows() - count, count))?;
        let all = self.latest_of(unit).await? + &String::from_utf8_lossy(&lines.0);
        let all: Vec<_> = all.split_inclusive('\n').collect();
        Ok(all[all.len().saturating_sub(PANES)..].concat())
    }

    async fn latest_of(&self, unit: String) -> Result<String> {
        let kept = sql("SELECT coalesce(latest_panes, '') FROM stream_units WHERE name = ?");
        let kept = self.db.read_one(kept.bind(unit)).await?;
        Ok(kept.map(|row| row.get(0)).transpose()?.unwrap_or_default())
    }

    /// Newest first, partition by partition.
    pub async fn latest_panes(
        &self,
        caller: &Caller,
        stream: &str,
    ) -> Result<Vec<Box<serde_json::value::RawValue>>> {
        let (plan, mut panes) = (self.plan_stream(caller, stream)?, Vec::new());
        for part in 0..plan.partitions() {
            let lines = self.latest_of(Unit::Partition(plan.name.clone(), part).name()).await?;
            panes.extend(lines.lines().rev().filter_map(|line| serde_json::from_str(line).ok()));
        }
        Ok(panes)
    }
}
