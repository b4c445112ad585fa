//! A table that a pipeline fills has the columns that it was last filled with, by any process.

use std::sync::Arc;

use shukei_model::Project;

use crate::Service;
use crate::settings::Settings;

/// Whether reports or access depend on the table.
pub(crate) fn is_reported_on(project: &Project, table: &str) -> bool {
    let is_or_has_history =
        |name: &String| name.strip_suffix("_history") == Some(table) || name == table;
    project.accounts.as_ref().is_some_and(|accounts| accounts.table == table)
        || project.datasets.values().any(|dataset| dataset.all_tables().any(is_or_has_history))
}

impl Service {
    /// The settings, with the columns that the `wanted` tables have now. This blocks.
    pub(crate) fn settings_for(&self, wanted: impl Fn(&Project, &str) -> bool) -> Arc<Settings> {
        let known = self.settings();
        let Some(filled) = self.filled(&known, wanted) else { return known };
        let (filled, mut current) = (Arc::new(filled), self.settings.write());
        // An edit of shukei.yaml that came meanwhile must stand.
        if Arc::ptr_eq(&current, &known) {
            *current = filled.clone();
        }
        filled
    }

    pub(crate) async fn settings_for_all(&self) -> Arc<Settings> {
        self.blocking(|service| service.settings_for(|_, _| true)).await
    }

    pub(crate) async fn settings_for_reports(&self) -> Arc<Settings> {
        let known = self.settings();
        let project = known.project();
        if !project
            .tables
            .values()
            .any(|table| table.is_open && is_reported_on(project, &table.name))
        {
            return known;
        }
        self.blocking(|service| service.settings_for(is_reported_on)).await
    }

    /// `None` if nothing has changed. A table that cannot be read keeps its columns, and fails only
    /// what reads it.
    pub(crate) fn filled(
        &self,
        settings: &Settings,
        wanted: impl Fn(&Project, &str) -> bool,
    ) -> Option<Settings> {
        let (project, mut changed) = (settings.project(), None);
        for table in project
            .tables
            .values()
            .filter(|table| table.is_open && !table.is_history && wanted(project, &table.name))
        {
            let Ok((columns, time)) = self.lake.stored(table).map(|stored| stored.stored_columns())
            else {
                continue;
            };
            let is_known = table
                .columns
                .iter()
                .map(|(name, column)| (name, column.kind))
                .eq(columns.iter().map(|(name, kind)| (name, *kind)));
            if !columns.is_empty() && (!is_known || (table.has_found_time && table.time != time)) {
                let mut next: Project = changed.clone().unwrap_or_else(|| project.clone());
                match next.fill(&table.name, columns, time) {
                    Ok(()) => changed = Some(next),
                    Err(error) => {
                        tracing::warn!(%error, "a table does not fit the columns that it was filled with")
                    }
                }
            }
        }
        changed.map(|project| settings.with(project))
    }
}
