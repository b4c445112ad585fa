//! Decides which files of a load are new to the table.
//!
//! Their hashes tell. Most files are new, so unless its length hints otherwise a file is presumed to
//! be, is hashed as its rows are read, and is judged afterwards.

use rayon::prelude::*;
use shukei_formats::read::Input;
use shukei_model::{LoadMode, OnChange, Table};
use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Load, Write};
use crate::ledger::{Definition, Ledger, Source};
use crate::{LakeError, Result, Snapshot};

pub(super) struct Admission<'a> {
    pub mode: Option<LoadMode>,
    pub files: Vec<Admitted<'a>>,
    pub skipped: Vec<String>,
    /// Earlier files whose rows give way to a new version of the file.
    pub replaced_sources: BTreeSet<i32>,
    /// The user has said that changed files are new rows.
    pub appends_changes: bool,
    /// See [`Write::day`].
    pub day: Option<i32>,
    /// See [`Write::key_spans_accounts`].
    pub key_spans_accounts: bool,
    /// Its files have not been hashed, and it must give way to one that is [`Admission::decided`].
    pub is_presumed: bool,
    hash: String,
    /// Under [`super::LoadOptions::once`], a hash of the files' names.
    names: Option<String>,
}

pub(super) enum Content<'a> {
    File(&'a Input, Source),
    Rows(&'a Write<'a>),
}

pub(super) struct Admitted<'a> {
    pub id: i32,
    pub name: &'a str,
    pub content: Content<'a>,
}

/// Under [`super::LoadOptions::once`], a hash of the files' names.
fn names_for_once(load: &Load) -> Option<String> {
    let (set, names) = (set_values(load), load.inputs.iter().map(Input::name));
    load.options.once.then(|| digest(names.chain([&*set])))
}

fn may_repeat(ledger: &Ledger, load: &Load) -> bool {
    let mut lengths: HashSet<u64> = ledger.sources.values().map(|source| source.length).collect();
    load.inputs.iter().any(|input| !lengths.insert(input.length()))
        || names_for_once(load).is_some_and(|names| ledger.applied.contains_key(&names))
}

fn set_values(load: &Load) -> String {
    load.options.set.iter().map(|(column, value)| format!(" {column}={value:?}")).collect()
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(b"\0");
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

impl<'a> Admission<'a> {
    fn new(base: &Snapshot, mode: Option<LoadMode>) -> Result<Self> {
        if let Some(mode) = mode {
            base.table.check_mode(mode).map_err(|invalid| LakeError::Refused(invalid.message))?;
        }
        if mode != Some(LoadMode::Replace) {
            base.check_definition()?;
        }
        let (files, skipped, replaced_sources, hash) = Default::default();
        Ok(Self {
            mode,
            files,
            skipped,
            replaced_sources,
            appends_changes: false,
            day: None,
            key_spans_accounts: false,
            is_presumed: false,
            hash,
            names: None,
        })
    }

    /// Such rows are traced to no file, so the ledger does not grow with each write.
    pub fn of_rows(base: &Snapshot, write: &'a Write) -> Result<Self> {
        let files = vec![Admitted { id: 0, name: &write.what, content: Content::Rows(write) }];
        Ok(Self {
            files,
            day: write.day.map(shukei_model::day_number),
            key_spans_accounts: write.key_spans_accounts
                && write.mode == LoadMode::Upsert
                && !base.files.is_empty(),
            ..Self::new(base, Some(write.mode))?
        })
    }

    /// The columns in which a new row must equal a stored one to have its key.
    pub fn key<'t>(&self, table: &'t Table) -> Vec<&'t str> {
        let mut key = table.full_key();
        key.retain(|name| !self.key_spans_accounts || Some(*name) != table.account.as_deref());
        key
    }

    pub fn of_files(base: &Snapshot, load: &Load<'a>) -> Result<Self> {
        let unlike_any: Vec<_> = (0..load.inputs.len()).map(|number| number.to_string()).collect();
        // A refusal may rest on the presumption.
        match Self::by_hashes(base, load, &unlike_any) {
            Ok(presumed) if !may_repeat(&base.ledger, load) => {
                Ok(Self { is_presumed: true, ..presumed })
            }
            _ => Self::decided(base, load),
        }
    }

    pub fn decided(base: &Snapshot, load: &Load<'a>) -> Result<Self> {
        // The same bytes under other `--set` values are other rows.
        let hash =
            |input: &Input| Ok(digest([input.fingerprint()?.to_hex().as_str(), &set_values(load)]));
        Self::by_hashes(base, load, &load.inputs.par_iter().map(hash).collect::<Result<Vec<_>>>()?)
    }

    fn by_hashes(base: &Snapshot, load: &Load<'a>, hashes: &[String]) -> Result<Self> {
        let (table, ledger) = (load.table, &base.ledger);
        let mode = load.options.mode.or(table.load);
        let admission = Self::new(base, mode)?;
        let appending = matches!(mode, None | Some(LoadMode::Append));
        let settings = format!("{mode:?} {table:?} {} {}", load.zone, load.options.parts);
        let contents: BTreeSet<&str> = hashes.iter().map(String::as_str).collect();
        let hash = digest(contents.into_iter().chain([settings.as_str()]));
        let set = set_values(load);
        let names = names_for_once(load).filter(|_| !appending);
        let was_applied =
            names.as_ref().is_some_and(|names| ledger.applied.get(names) == Some(&hash));
        let is_repeat = !appending && (hash == ledger.latest_load || was_applied);

        let mut seen: HashSet<&str> =
            ledger.sources.values().filter(|_| appending).map(|source| &*source.hash).collect();
        let mut admission = Self { hash, names, ..admission };
        for (input, hash) in load.inputs.iter().zip(hashes) {
            if is_repeat || !seen.insert(hash) {
                admission.skipped.push(input.name().to_owned());
                continue;
            }
            let name = input.file_name().map(|name| name + &set);
            let path = std::path::absolute(input.name())?.display().to_string();
            let id = ledger.next_source + 1 + admission.files.len() as i32;
            let source = Source { hash: hash.clone(), name, path, length: input.length(), rows: 0 };
            let content = Content::File(input, source);
            admission.files.push(Admitted { id, name: input.name(), content });
        }
        if appending {
            admission.settle_changed_files(
                ledger,
                hashes,
                load.options.on_change.or(table.on_change),
            )?;
        }
        Ok(admission)
    }

    fn settle_changed_files(
        &mut self,
        ledger: &Ledger,
        hashes: &[String],
        on_change: Option<OnChange>,
    ) -> Result<()> {
        // An earlier file that is in this load too has not changed, whatever shares its name.
        let unchanged: HashSet<&String> = hashes.iter().collect();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (id, source) in ledger
            .sources
            .iter()
            .filter(|(_, source)| source.name.is_some() && !unchanged.contains(&source.hash))
        {
            by_name.entry(&source.name).or_default().push((*id, source));
        }
        for file in &self.files {
            let Content::File(_, own) = &file.content else { continue };
            let Some(namesakes) = by_name.get(&own.name) else { continue };
            let same_path: Vec<_> =
                namesakes.iter().filter(|(_, source)| source.path == own.path).collect();
            let name = file.name;
            match (on_change, same_path.as_slice(), namesakes.as_slice()) {
                (Some(OnChange::Append), ..) => self.appends_changes = true,
                (Some(OnChange::Replace), [(id, _)], _)
                | (Some(OnChange::Replace), [], [(id, _)]) => {
                    self.replaced_sources.insert(*id);
                }
                (Some(OnChange::Replace), ..) => {
                    return Err(LakeError::Refused(format!(
                        "{name}: several files of this name were loaded, so it is not clear which one it replaces; \
                         use `--mode replace_days`, or load all the files with `--mode replace`"
                    )));
                }
                (None, ..) => {
                    return Err(LakeError::Refused(format!(
                        "{name}: a file of this name was loaded before, with other content. Say `--on-change replace` if \
                         it is a new version of that file, or `--on-change append` if all its rows are new; or give the \
                         table a `load` mode: upsert, replace_days, replace_periods or replace"
                    )));
                }
            }
        }
        Ok(())
    }

    /// For the table's list of versions.
    pub fn what(&self) -> String {
        match self.files.as_slice() {
            [Admitted { name, content: Content::Rows(_), .. }] => (*name).to_owned(),
            [only] => format!("load of {}", only.name),
            files => format!("load of {} and {} more", files[0].name, files.len() - 1),
        }
    }

    pub fn name_of(&self, source: i32) -> &str {
        self.files.iter().find(|file| file.id == source).map_or("the table", |file| file.name)
    }

    /// The commit fills in how many of each source's rows stand.
    pub fn next_ledger(&self, base: &Snapshot, definition: Definition) -> Ledger {
        let mut ledger = base.ledger.clone();
        if self.mode == Some(LoadMode::Replace) {
            ledger.sources.clear();
            ledger.arrivals.forget_loads();
            ledger.notes.clear();
            ledger.applied.retain(|_, _| self.names.is_some());
        }
        for file in &self.files {
            if let Content::File(_, source) = &file.content {
                ledger.sources.insert(file.id, source.clone());
                ledger.next_source += 1;
            }
        }
        ledger.applied.extend(self.names.clone().map(|names| (names, self.hash.clone())));
        Ledger { definition, latest_load: self.hash.clone(), ..ledger }
    }
}
