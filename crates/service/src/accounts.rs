//! The accounts table: each account's time zone, agency and addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use shukei_formats::write::cell_texts;
use shukei_lake::{LakeError, Selection, Snapshot};
use shukei_model::{AccountsTable, Invalid, Zone};

use crate::{Result, Service};

#[derive(Default)]
pub(crate) struct Directory {
    source: Option<(AccountsTable, Arc<Snapshot>)>,
    /// By account, its cells as text.
    rows: BTreeMap<String, Vec<String>>,
    clients: HashMap<String, Vec<String>>,
    /// By name as the table spells it.
    zones: HashMap<String, Result<Zone, String>>,
}

impl Directory {
    fn read(settings: &AccountsTable, snapshot: Arc<Snapshot>) -> Result<Self> {
        let id = AccountsTable::id_column(&snapshot.table)
            .and_then(|name| snapshot.table.columns.get_index_of(name))
            .unwrap_or_default();
        let mut directory =
            Self { source: Some((settings.clone(), snapshot.clone())), ..Self::default() };
        snapshot.scan_batches(&Selection::ALL, &snapshot.schema, |batch, _| {
            for row in cell_texts(batch.columns())?.into_iter().filter(|row| !row[id].is_empty()) {
                if let Some(repeated) = directory.rows.insert(row[id].clone(), row) {
                    let name = &settings.table;
                    return Err(LakeError::Refused(format!(
                        "`{name}` has two rows for the account {}; give it a `key`",
                        repeated[id]
                    )));
                }
            }
            Ok(())
        })?;
        let (mut clients, mut zones) = (HashMap::<String, Vec<String>>::new(), HashMap::new());
        for account in directory.rows.keys() {
            if let Some(parent) = directory.cell(account, settings.parent.as_deref()) {
                clients.entry(parent.to_owned()).or_default().push(account.clone());
            }
            if let Some(zone) = directory.cell(account, settings.timezone.as_deref()) {
                zones.entry(zone.to_owned()).or_insert_with(|| zone.parse());
            }
        }
        Ok(Self { clients, zones, ..directory })
    }

    /// An account's value in a column, unless it has none.
    pub fn cell(&self, account: &str, column: Option<&str>) -> Option<&str> {
        let column = self.source.as_ref()?.1.table.columns.get_index_of(column?)?;
        Some(self.rows.get(account)?[column].trim()).filter(|text| !text.is_empty())
    }

    pub fn accounts(&self) -> impl Iterator<Item = &String> {
        self.rows.keys()
    }

    pub fn is_agency(&self, account: &str) -> bool {
        self.clients.contains_key(account)
    }

    /// Whether it is only an agency, with clients but no row of its own.
    pub fn is_only_agency(&self, account: &str) -> bool {
        self.is_agency(account) && !self.rows.contains_key(account)
    }

    /// `accounts` with their clients, and those clients' own.
    pub fn with_clients(&self, accounts: &[String]) -> BTreeSet<String> {
        let (mut covered, mut next) = (BTreeSet::new(), accounts.iter().collect::<Vec<_>>());
        while let Some(account) = next.pop() {
            if covered.insert(account.clone()) {
                next.extend(self.clients.get(account).into_iter().flatten());
            }
        }
        covered
    }

    /// The zone that all of `accounts` are in, if there is one.
    pub fn zone_of(&self, accounts: &[String]) -> Result<Option<&Zone>, Invalid> {
        let column = self.source.as_ref().and_then(|(settings, _)| settings.timezone.as_deref());
        let mut named = accounts
            .iter()
            .filter(|account| !self.is_only_agency(account))
            .map(|account| (account, self.cell(account, column)));
        let Some((account, Some(zone))) = named.next() else { return Ok(None) };
        if named.any(|(_, other)| other != Some(zone)) {
            return Ok(None);
        }
        self.zones[zone]
            .as_ref()
            .map(Some)
            .map_err(|why| Invalid::new("", format!("for the account {account}, {why}")))
    }

    pub fn zones(&self) -> impl Iterator<Item = &Result<Zone, String>> {
        self.zones.values()
    }
}

impl Service {
    /// The accounts as they stand now.
    pub(crate) async fn directory(&self) -> Result<Arc<Directory>> {
        if self.settings().project().accounts.is_none() {
            return Ok(Arc::default());
        }
        self.blocking(Service::read_directory).await
    }

    fn read_directory(&self) -> Result<Arc<Directory>> {
        let settings = self.settings_for(|project, table| {
            project.accounts.as_ref().is_some_and(|accounts| accounts.table == table)
        });
        let accounts = settings.project().accounts.as_ref();
        let Some(accounts) =
            accounts.filter(|accounts| !settings.project().tables[&accounts.table].is_unfilled())
        else {
            return Ok(Arc::default());
        };
        let mut cached = self.directory.lock();
        let snapshot = self.lake.snapshot(&settings.project().tables[&accounts.table])?;
        let is_current = |directory: &&Arc<Directory>| {
            directory.source.as_ref().is_some_and(|(known, version)| {
                known == accounts && Arc::ptr_eq(version, &snapshot)
            })
        };
        match cached.as_ref().filter(is_current) {
            Some(directory) => Ok(directory.clone()),
            None => Ok(cached.insert(Arc::new(Directory::read(accounts, snapshot)?)).clone()),
        }
    }
}
