//! Putting rows into tables.

use std::io::Write;

use std::sync::Arc;

use jiff::civil::Date;
use shukei_db::Topic;
use shukei_formats::read::Input;
use shukei_lake::{Load, LoadOptions, LoadOutcome, Progress};
use shukei_model::Table;

use crate::{Caller, LoadView, Result, Service, ServiceError};

pub struct LoadRequest {
    pub table: String,
    pub inputs: Vec<Input>,
    pub options: LoadOptions,
    pub progress: Progress,
}

/// The mark that holds a table's version, which reports that wait for its data wait on.
pub(crate) fn mark_of(table: &Table) -> String {
    format!("table {}", table.name)
}

impl Service {
    pub async fn load(&self, caller: &Caller, request: Arc<LoadRequest>) -> Result<LoadView> {
        caller.require_admin()?;
        let settings = self.settings_for_all().await;
        let (table, zone) = (
            settings.project().table(&request.table)?.clone(),
            settings.project().timezone.clone(),
        );
        let loaded = self.blocking({
            let table = table.clone();
            move |service| -> Result<LoadView> {
                let LoadRequest { inputs, options, progress, .. } = &*request;
                let figures = if inputs.len() > 1 {
                    service.settings().catalog.figures_of(&table)
                } else {
                    Default::default()
                };
                let options = &LoadOptions { figures, ..options.clone() };
                let outcome = service.lake.load(&Load {
                    table: &table,
                    zone: &zone,
                    inputs,
                    options,
                    progress,
                })?;
                let rejects = service.keep_rejects(&table, &outcome)?;
                Ok(LoadView::of(outcome, rejects))
            }
        });
        let loaded = loaded.await.map_err(ServiceError::of_input)?;
        // The rows are in. What follows is tried again by the next load or by a server's upkeep.
        if let Err(error) = self.tidy(table).await {
            tracing::warn!(%error, "the load succeeded, but tidying up after it did not");
        }
        Ok(loaded)
    }

    pub(crate) fn keep_rejects(
        &self,
        table: &Table,
        outcome: &LoadOutcome,
    ) -> Result<Option<String>> {
        let mut rejects = outcome
            .files
            .iter()
            .flat_map(|(file, summary)| summary.bad_rows.iter().map(move |row| (file, row)))
            .peekable();
        let (Some(version), Some(_)) = (outcome.version, rejects.peek()) else { return Ok(None) };
        let name = format!("rejects/{}-{version}.jsonl", table.name);
        self.lake.storage().delete(&name)?;
        let mut object = self.lake.storage().create(&name)?;
        for (file, row) in rejects {
            writeln!(
                object,
                "{}",
                serde_json::json!({"file": file, "line": row.line, "problem": row.problem, "cells": row.cells})
            )?;
        }
        object.commit()?;
        Ok(Some(self.lake.storage().describe(&name)))
    }

    /// Wakes what waits for the table, then compacts and vacuums it.
    pub(crate) async fn tidy(&self, table: Arc<Table>) -> Result<()> {
        self.announce_version(table.clone()).await?;
        if self
            .settings()
            .project()
            .accounts
            .as_ref()
            .is_some_and(|accounts| accounts.table == table.name)
        {
            self.db.announce(Topic::Schedules);
        }
        Ok(self.blocking(move |service| service.lake.tidy(&table)).await?)
    }

    pub(crate) async fn announce_version(&self, table: Arc<Table>) -> Result<()> {
        let snapshot = self.blocking(move |service| service.lake.snapshot(&table)).await?;
        if let Some(version) = snapshot.version {
            self.jobs.set_mark(&mark_of(&snapshot.table), version as i64).await?;
        }
        Ok(())
    }

    /// Declares a day complete, for one account or for all.
    pub async fn close(
        &self,
        caller: &Caller,
        table: &str,
        day: Date,
        account: Option<String>,
    ) -> Result<()> {
        caller.require_admin()?;
        let table = self.settings_for_all().await.project().table(table)?.clone();
        let closed = table.clone();
        let closing =
            self.blocking(move |service| service.lake.close(&closed, day, account.as_deref()));
        closing.await.map_err(|error| ServiceError::from(error).of_input())?;
        self.announce_version(table).await
    }
}
