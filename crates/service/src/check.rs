use crate::{Caller, Result, Service};

/// What `check` found in a project whose `shukei.yaml` is itself valid.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Findings {
    pub tables: usize,
    pub datasets: usize,
    pub schedules: usize,
    /// Each is one line that names a thing and what is wrong with it.
    pub problems: Vec<String>,
}

impl Service {
    /// Compiles every dataset. A stored table that no longer fits fails only its own reports.
    pub async fn check_datasets(&self) -> Result<()> {
        Ok(self
            .blocking(|service| {
                service.settings_for(crate::schemas::is_reported_on).catalog.check()
            })
            .await?)
    }
    /// Checks the project against what it has stored, and reaches its services.
    pub async fn check(&self, caller: &Caller) -> Result<Findings> {
        caller.require_admin()?;
        let settings = self.settings_for_all().await;
        let problems = self.blocking(|service| -> Result<Vec<String>> {
            let settings = service.settings();
            service.verify(&settings)?;
            let joined = settings.project().datasets.values().flat_map(|dataset| &dataset.joins);
            let keys = joined.map(|join| {
                service.lake.snapshot(&settings.project().tables[&join.table])?.check_key()
            });
            Ok(keys.filter_map(|checked| Some(checked.err()?.to_string())).collect())
        });
        let (mut problems, project) = (problems.await?, settings.project());
        problems.extend(
            self.directory().await?.zones().filter_map(|zone| {
                Some(format!("in the accounts table, {}", zone.as_ref().err()?))
            }),
        );
        let schedules = self.check_schedules(&mut problems).await?;
        if let Some(mailer) = &settings.mailer {
            problems
                .extend(mailer.check().await.err().map(|error| format!("services.smtp: {error}")));
        }
        self.check_pipelines(&mut problems).await;
        self.check_streams(&mut problems);
        if let Err(error) = self.declare_inboxes().await {
            problems.push(format!("services.broker: {error}"));
        }
        if let Err(error) = self.blocking(|service| service.engine.check()).await {
            problems.push(format!("services.engine: {error}"));
        }
        Ok(Findings {
            tables: project.tables.len(),
            datasets: project.datasets.len(),
            schedules,
            problems,
        })
    }
}
