//! One process's round at the table of leases: it renews its own, and takes free units up to its share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shukei_db::{Presence, Result, Tx, sql};

use super::Unit;

pub(super) struct Round {
    pub presence: Arc<Presence>,
    pub units: Vec<Unit>,
    /// The names of those that this process is working on.
    pub running: HashSet<String>,
    pub is_leaving: bool,
    pub now: i64,
    pub until: i64,
}

pub(super) struct Share {
    /// How many units this process should have.
    pub fair: usize,
    /// By name, the leases of its running units that are still its own.
    pub renewed: HashMap<String, i64>,
    pub taken: Vec<(Unit, i64)>,
}

impl Round {
    pub async fn play(self, tx: Tx) -> Result<Share> {
        let members = self.sign_in(&tx).await?;
        let fair = if self.is_leaving { 0 } else { self.units.len().div_ceil(members) };
        let (renewed, mut unavailable) = self.holdings(&tx).await?;
        unavailable.extend(self.running);
        let mut free = self.units;
        free.retain(|unit| !unavailable.contains(&unit.name()));
        free.truncate(fair.saturating_sub(renewed.len()));
        let mut taken = Vec::new();
        for unit in free {
            let taking = sql("INSERT INTO stream_units (name, holder, lease) VALUES (?, ?, 1)
                ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, lease = stream_units.lease + 1
                RETURNING lease");
            let lease = tx.number(taking.bind(unit.name()).bind(self.presence.name())).await?;
            taken.push((unit, lease));
        }
        Ok(Share { fair, renewed, taken })
    }

    /// Strikes off the processes that have gone, and says how many are left, counting this one.
    async fn sign_in(&self, tx: &Tx) -> Result<usize> {
        let (me, mut members) = (self.presence.name(), 1);
        let strike_off = |name: &str| sql("DELETE FROM stream_workers WHERE name = ?").bind(name);
        tx.execute(strike_off(me).then("OR seen_until < ?").bind(self.now)).await?;
        for row in tx.rows(sql("SELECT name FROM stream_workers")).await? {
            let other: String = row.get(0)?;
            match self.presence.is_gone(&other) {
                true => _ = tx.execute(strike_off(&other)).await?,
                false => members += 1,
            }
        }
        if !self.is_leaving || !self.running.is_empty() {
            let joining = sql("INSERT INTO stream_workers (name, seen_until) VALUES (?, ?)");
            tx.execute(joining.bind(me).bind(self.until)).await?;
        }
        Ok(members)
    }

    /// This process's leases, and the names of the others' units. It frees those that it has let go.
    async fn holdings(&self, tx: &Tx) -> Result<(HashMap<String, i64>, HashSet<String>)> {
        let (mut own, mut others) = (HashMap::new(), HashSet::new());
        let holders = sql("SELECT unit.name, lease, holder
            FROM stream_units AS unit JOIN stream_workers AS worker ON worker.name = holder");
        for row in tx.rows(holders).await? {
            let (name, holder): (String, String) = (row.get(0)?, row.get(2)?);
            if holder != self.presence.name() {
                others.insert(name);
            } else if self.running.contains(&name) {
                own.insert(name, row.get(1)?);
            } else {
                let freeing = sql("UPDATE stream_units SET holder = NULL WHERE name = ?");
                tx.execute(freeing.bind(name)).await?;
            }
        }
        Ok((own, others))
    }
}
