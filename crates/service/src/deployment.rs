//! Connects to what `services` names.

use std::fs;
use std::path::Path;

use shukei_bus::Bus;
use shukei_db::{Db, sql};
use shukei_model::{Invalid, Project};
use shukei_report::{Route, Trino};
use shukei_storage::Storage;

use crate::{Caller, Result, Service, ServiceError};

const REPORTS: &str = "reports";
const CACHE_GIGABYTES: u32 = 8;

pub(crate) struct Deployment {
    pub db: Db,
    pub bus: Bus,
    pub storage: Storage,
    /// Within the storage. Cleaning deletes what is in it that the job store does not name.
    pub reports_folder: String,
    pub trino: Option<Trino>,
    pub route: Route,
}

impl Deployment {
    pub async fn connect(project: &Project, state: &Path) -> Result<Self> {
        let services = &project.services;
        let wrong = |setting: &str, why: &dyn std::fmt::Display| {
            ServiceError::from(
                project.locate(Invalid::new(format!("services.{setting}"), why.to_string())),
            )
        };
        let storage = match &services.storage {
            Some(address) => {
                let cache_bytes =
                    u64::from(services.cache_gigabytes.unwrap_or(CACHE_GIGABYTES)) << 30;
                Storage::remote(address, &state.join("scratch"), cache_bytes)
                    .map_err(|why| wrong("storage", &why))?
            }
            None => Storage::local(state)?,
        };
        let trino = services
            .engine
            .as_deref()
            .map(Trino::new)
            .transpose()
            .map_err(|why| wrong("engine", &why))?;
        // `DATABASE_URL` may be meant for another program, so it never takes a project off its own store.
        let platform = services.platform_database.as_ref().filter(|_| !Db::exists_in(state));
        let database = services.database.as_ref().or(platform);
        let db = Db::open(state, database.map(String::as_str)).await?;
        let broker = services.broker.as_deref().unwrap_or(Bus::EMBEDDED);
        let bus = Bus::new(&db, broker, services.previous_broker.as_deref())
            .map_err(|why| wrong("broker", &why))?;
        let reports_folder = match database.is_some() || storage.is_remote() {
            true => format!("{REPORTS}/{}", pair(&db, &storage).await?),
            false => REPORTS.to_owned(),
        };
        let route = services.force_engine.map_or(Route::Auto, Route::Only);
        Ok(Self { db, bus, storage, reports_folder, trino, route })
    }
}

/// Gives the job store's name, which its storage knows too. A process with the right store and
/// some other storage would build reports from empty tables.
async fn pair(db: &Db, storage: &Storage) -> Result<String> {
    let marker = |name: &str| format!("deployments/{name}");
    let known = || db.read_one(sql("SELECT value FROM secrets WHERE name = 'deployment'"));
    let mut found = known().await?;
    if found.is_none() {
        let name = format!("{:016x}", rand::random::<u64>());
        let (storage, object) = (storage.clone(), marker(&name));
        crate::off_thread(move || {
            storage.put(&object, b"A job store of this name keeps its files here.\n")
        })
        .await?;
        db.execute(
            sql(
                "INSERT INTO secrets (name, value) VALUES ('deployment', ?) ON CONFLICT DO NOTHING",
            )
            .bind(name),
        )
        .await?;
        found = known().await?;
    }
    let name: String = found.expect("it has just been written").get(0)?;
    let (own, object) = (storage.clone(), marker(&name));
    if !crate::off_thread(move || own.exists(&object)).await? {
        return Err(ServiceError::Broken(format!(
            "this job store's tables and reports are not in {}, which has no {}. Give every process the same \
             `services.storage`; if you are moving the files, copy them all",
            storage.describe(""),
            marker(&name),
        )));
    }
    Ok(name)
}

/// What [`Service::adopt`] copied.
#[derive(Debug, Default)]
pub struct Adopted {
    pub records: u64,
    pub files: u64,
}

impl Service {
    /// Copies the job store and the files in the project's own folder to the services that have
    /// taken their place. It can be repeated, and leaves the originals.
    pub async fn adopt(&self, caller: &Caller) -> Result<Adopted> {
        caller.require_admin()?;
        let (state, mut adopted) = (self.folder.join(Self::STATE_FOLDER), Adopted::default());
        if self.lake.storage().is_remote() {
            let state = state.clone();
            let copy = move |service: &Service| {
                let folders = [REPORTS, "rejects", "streams", "tables"].into_iter();
                folders
                    .map(|folder| copy_folder(&state, folder, service.lake.storage()))
                    .sum::<Result<u64>>()
            };
            adopted.files = self.blocking(copy).await?;
        }
        if !self.db.is_on_this_host() && Db::exists_in(&state) {
            let copied = self.db.copy_from(&Db::open(&state, None).await?).await?;
            adopted.records = copied.ok_or_else(|| {
                ServiceError::Conflict(
                    "the database already has jobs, schedules or keys, so none were copied"
                        .to_owned(),
                )
            })?;
            self.jobs.announce_work();
        }
        Ok(adopted)
    }
}

/// A table's log goes after its files, and in order, so a reader never sees a version that is not whole.
fn copy_folder(root: &Path, folder: &str, storage: &Storage) -> Result<u64> {
    let entries = fs::read_dir(root.join(folder)).into_iter().flatten();
    let mut names = entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect::<Result<Vec<_>>>()?;
    names.sort_by_key(|name| (name == "_delta_log", name.clone()));
    let mut copied = 0;
    for name in names.iter().map(|name| format!("{folder}/{name}")) {
        let path = root.join(&name);
        if path.is_dir() {
            copied += copy_folder(root, &name, storage)?;
        } else if !storage.exists(&name)? {
            let mut object = storage.create(&name)?;
            std::io::copy(&mut fs::File::open(path)?, &mut object)?;
            copied += object.commit().map(|_| 1)?;
        } else if name.contains("/_delta_log/0") && storage.get(&name)? != fs::read(path)? {
            return Err(ServiceError::Conflict(format!(
                "{} belongs to another table of the same name",
                storage.describe(&name)
            )));
        }
    }
    Ok(copied)
}
