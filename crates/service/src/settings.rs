//! `shukei.yaml` in force, and how a running server takes up an edit.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use shukei_db::Topic;
use shukei_deliver::{DeliveryError, Mailer, WebhookSender};
use shukei_model::Project;
use shukei_report::Catalog;

use crate::{Result, Service, ServiceError};

/// An editor's save is several writes, and half a file may well be valid.
const SETTLE: Duration = Duration::from_millis(100);

pub(crate) struct Settings {
    text: String,
    pub catalog: Catalog,
    pub mailer: Option<Arc<Mailer>>,
    pub webhooks: Arc<WebhookSender>,
    /// The hash under which the job store has the project's definitions, once it has.
    pub definitions: tokio::sync::OnceCell<String>,
}

impl Settings {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Project::FILE_NAME);
        let text = std::fs::read_to_string(&path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => ServiceError::Broken(format!(
                "there is no {}; write one with `shukei init FILE...`, name its folder with `-C`, or try `shukei demo`",
                path.display()
            )),
            _ => ServiceError::Broken(format!("{}: {error}", path.display())),
        })?;
        let mut project = Project::parse(&text, &|name| std::env::var(name).ok())?;
        shukei_stream::Plan::declare_tables(&mut project).map_err(|error| project.locate(error))?;
        let mailer = Mailer::new(&project.services, &project.mail, folder)
            .map_err(|error| project.locate(error))?;
        Ok(Self {
            text,
            mailer: mailer.map(Arc::new),
            webhooks: WebhookSender::new(&project.webhooks).into(),
            definitions: Default::default(),
            catalog: Catalog::new(project),
        })
    }

    /// The same file's settings, with other columns in its open tables.
    pub fn with(&self, project: Project) -> Self {
        let (text, mailer, webhooks) =
            (self.text.clone(), self.mailer.clone(), self.webhooks.clone());
        Self {
            text,
            mailer,
            webhooks,
            definitions: Default::default(),
            catalog: Catalog::new(project),
        }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.text == other.text
    }

    pub fn mailer(&self) -> Result<&Mailer, DeliveryError> {
        self.mailer
            .as_deref()
            .ok_or_else(|| DeliveryError::Down("the project has no `services.smtp`".to_owned()))
    }

    pub fn project(&self) -> &Project {
        self.catalog.project()
    }
}

impl Service {
    /// Checks the datasets, and that the stored rows would be read rightly.
    pub(crate) fn verify(&self, settings: &Settings) -> Result<()> {
        settings.catalog.check()?;
        settings
            .project()
            .tables
            .values()
            .try_for_each(|table| self.lake.snapshot(table).map(drop))?;
        Ok(())
    }

    /// Takes up `shukei.yaml` as it is now, and says whether it had changed. If it is invalid,
    /// the old one stays in force.
    pub async fn reload(&self) -> Result<bool> {
        let changed = self.blocking(|service| {
            let edited = Settings::read(&service.folder)?;
            if edited.text == service.settings().text {
                return Ok::<_, ServiceError>(false);
            }
            if !service.settings().project().services.connects_like(&edited.project().services) {
                let why = "the database, broker, storage and engine change only at a restart";
                return Err(ServiceError::Broken(why.to_owned()));
            }
            let edited = service.filled(&edited, |_, _| true).unwrap_or(edited);
            service.verify(&edited)?;
            *service.settings.write() = Arc::new(edited);
            Ok(true)
        });
        let changed = changed.await?;
        if changed {
            self.db.announce(Topic::Schedules);
            self.jobs.wake_all().await?;
        }
        Ok(changed)
    }

    pub(crate) async fn follow_edits(&self) -> Result<()> {
        let (edited, mut edits) = tokio::sync::watch::channel(());
        // The folder is watched, since editors and deployments replace the file or a link to it.
        let on_change = move |event: notify::Result<notify::Event>| {
            let is_ours = |path: &std::path::PathBuf| {
                path.ends_with(Project::FILE_NAME) || path.ends_with("..data")
            };
            if event.is_ok_and(|event| event.paths.iter().any(is_ours)) {
                edited.send_replace(());
            }
        };
        let changes = Config::default().with_event_kinds(EventKindMask::CORE);
        let watching = RecommendedWatcher::new(on_change, changes).and_then(|mut watcher| {
            watcher.watch(&self.folder, RecursiveMode::NonRecursive).map(|()| watcher)
        });
        let _watcher = watching.map_err(|error| {
            ServiceError::Unavailable(format!("cannot watch {}: {error}", Project::FILE_NAME))
        })?;
        let (mut work, mut refusal) = (self.db.listen_here(Topic::Work), None);
        loop {
            while matches!(tokio::time::timeout(SETTLE, edits.changed()).await, Ok(Ok(()))) {}
            let reloaded = self.reload().await.map_err(|error| error.to_string());
            match &reloaded {
                Ok(true) => tracing::info!("the edited shukei.yaml is in force"),
                Err(error) if refusal.as_ref() != Some(error) => {
                    tracing::error!(
                        error,
                        "the edited shukei.yaml is refused, and the old one stays in force"
                    );
                }
                _ => {}
            }
            if refusal.is_none() && reloaded.is_err() {
                work = self.db.listen(Topic::Work)?;
            }
            refusal = reloaded.err();
            // An edit that did not fit the stored rows may do so after a load, which announces work.
            tokio::select! {
                _ = edits.changed() => {}
                _ = work.next(), if refusal.is_some() => {}
            }
        }
    }
}
