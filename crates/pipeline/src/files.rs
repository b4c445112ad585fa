//! Finding files by pattern, in a folder or a bucket.
//!
//! A file's name is its path from the project's folder, an absolute path, or `s3://BUCKET/KEY`.

use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use shukei_formats::read::Input;
use shukei_model::{Connection, Project, Template, Trigger};
pub use shukei_storage::Listed;
use shukei_storage::Storage;
use tempfile::TempDir;

use crate::{Result, StepError};

const ANY_DATE: &str = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]";
/// Files that are on their way are often hidden, so `*` does not match a leading dot.
const MATCHING: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub struct Pattern(glob::Pattern);

/// `s3://BUCKET`, and the key in it.
fn split_bucket(name: &str) -> Option<(&str, &str)> {
    let (scheme, rest) =
        name.split_once("://").filter(|(scheme, _)| Connection::BUCKETS.contains(scheme))?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((&name[..scheme.len() + 3 + bucket.len()], key))
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        if text.contains("://") && split_bucket(text).is_none() {
            return Err(StepError::Refused(format!(
                "`{text}` is not in a folder, or in an s3:// or az:// bucket"
            )));
        }
        let pattern = glob::Pattern::new(text.trim_start_matches("./"));
        pattern.map(Self).map_err(|error| {
            StepError::Refused(format!("`{text}` is not a pattern of files: {}", error.msg))
        })
    }

    /// Of a trigger, in which `{{ date }}` stands for any.
    pub fn of_trigger(files: &Template) -> Result<Self> {
        Self::new(&files.fill(|_| Ok::<_, StepError>(ANY_DATE.to_owned()))?)
    }

    /// The date that a trigger's `{{ date }}` stands for in a file's name.
    pub fn date_in(trigger: &Trigger, name: &str) -> Option<Date> {
        let files = trigger.files.as_ref().filter(|files| files.is_dated())?;
        let mut dates =
            (0..name.len()).filter_map(|start| name.get(start..start + 10)?.parse::<Date>().ok());
        dates.find(|date| {
            let pattern = files
                .fill(|_| Ok::<_, StepError>(date.to_string()))
                .and_then(|text| Self::new(&text));
            pattern.is_ok_and(|pattern| pattern.matches(name))
        })
    }

    pub fn escape(text: &str) -> String {
        glob::Pattern::escape(text)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.matches_with(name, MATCHING)
    }

    pub fn is_remote(&self) -> bool {
        split_bucket(self.0.as_str()).is_some()
    }

    /// The deepest folder that holds every match, with its last slash, and whether matches lie deeper still.
    pub fn folder(&self) -> (&str, bool) {
        let text = self.0.as_str();
        let fixed = &text[..text.find(['*', '?', '[']).unwrap_or(text.len())];
        let (folder, rest) = text.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        (folder, rest.contains('/'))
    }
}

pub struct Places<'a> {
    pub project: &'a Project,
    pub folder: &'a Path,
    pub scratch: &'a Path,
}

impl Places<'_> {
    /// A bucket is reached with the options of the connection to it, or else of the project's own storage.
    fn bucket(&self, bucket: &str) -> Result<Storage> {
        let connections = self.project.connections.values().map(|connection| &connection.0);
        let own = connections.filter(|address| {
            address.strip_prefix(bucket).is_some_and(|rest| rest.starts_with(['/', '?']))
        });
        let mut addresses = own.chain(
            self.project
                .services
                .storage
                .iter()
                .filter(|address| address.get(..2) == bucket.get(..2)),
        );
        let options = addresses
            .next()
            .and_then(|address| address.split_once('?'))
            .map_or("", |(_, options)| options);
        Storage::remote(&format!("{bucket}?{options}"), self.scratch, 0)
            .map_err(|error| StepError::Refused(format!("{bucket}: {error}")))
    }

    pub fn find(&self, pattern: &Pattern) -> Result<Vec<Listed>> {
        if pattern.is_remote() && !pattern.0.as_str().contains(['*', '?', '[']) {
            return Ok(Vec::from_iter(self.look_at(pattern.0.as_str())?));
        } else if let Some((bucket, folder)) = split_bucket(pattern.folder().0) {
            let listed = self.bucket(bucket)?.list_within(folder)?.into_iter();
            let named =
                listed.map(|file| Listed { name: format!("{bucket}/{}", file.name), ..file });
            return Ok(named.filter(|file| pattern.matches(&file.name)).collect());
        }
        let root = std::path::absolute(self.folder)?;
        let whole =
            PathBuf::from(Pattern::escape(&root.to_string_lossy())).join(pattern.0.as_str());
        let mut found = Vec::new();
        for path in glob::glob_with(&whole.to_string_lossy(), MATCHING)
            .map_err(|error| StepError::Refused(error.to_string()))?
        {
            let path = path.map_err(|error| StepError::Unavailable(error.to_string()))?;
            // A file has one name however it is asked for, or its new rows would not replace its old.
            let name = path.strip_prefix(&root).unwrap_or(&path);
            found.extend(self.look_at(&name.to_string_lossy())?);
        }
        Ok(found)
    }

    /// The file as it is now, if it is there.
    pub fn look_at(&self, name: &str) -> Result<Option<Listed>> {
        match split_bucket(name) {
            Some((bucket, key)) => Ok(self
                .bucket(bucket)?
                .find(key)?
                .map(|file| Listed { name: name.to_owned(), ..file })),
            None => {
                let file =
                    self.folder.join(name).metadata().ok().filter(std::fs::Metadata::is_file);
                Ok(file.map(|file| Listed::of_file(name.to_owned(), &file)).transpose()?)
            }
        }
    }

    /// Those of `files` that no process on this host has open for writing.
    pub fn finished(&self, mut files: Vec<Listed>) -> Vec<Listed> {
        let paths: Vec<_> = files.iter().map(|file| self.folder.join(&file.name)).collect();
        let mut are_open = Input::are_being_written(&paths).into_iter();
        files.retain(|_| are_open.next() == Some(false));
        files
    }

    /// Remote files are copied into a folder of this call's own, which goes when it is dropped.
    pub(crate) fn open(&self, files: &[Listed]) -> Result<(Vec<Input>, TempDir)> {
        let (copies, mut inputs, mut storage) =
            (tempfile::tempdir_in(self.scratch)?, Vec::new(), None);
        for (number, file) in files.iter().enumerate() {
            let mut path = self.folder.join(&file.name);
            if let Some((bucket, key)) = split_bucket(&file.name) {
                let storage = match &mut storage {
                    Some(storage) => storage,
                    none => none.insert(self.bucket(bucket)?),
                };
                path = copies.path().join(number.to_string());
                let mut copy = std::fs::File::create(&path)?;
                storage
                    .open(key)?
                    .chunks(0..file.size)
                    .try_for_each(|chunk| copy.write_all(&chunk?))?;
                // It was read in several requests, so all must have met the same version.
                if storage.find(key)?.is_none_or(|now| now.version != file.version) {
                    return Err(StepError::Unavailable(format!(
                        "{} changed while it was being read",
                        file.name
                    )));
                }
            }
            inputs.push(Input::open(&path)?.known_as(&file.name));
        }
        Ok((inputs, copies))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_triggers_date_is_the_one_in_its_place() {
        let files = Template::try_from("s3://b/*/day={{ date }}/*.csv".to_owned()).unwrap();
        let (pattern, name) = (
            Pattern::of_trigger(&files).unwrap(),
            "s3://b/2020-01-01/day=2026-09-30/2021-02-02.csv",
        );
        assert!(pattern.matches(name) && !pattern.matches(&name.replace("/2021", "/.2021")));
        assert_eq!(
            Pattern::date_in(&Trigger { files: Some(files), ..Default::default() }, name),
            Some(jiff::civil::date(2026, 9, 30))
        );
        assert_eq!(pattern.folder(), ("s3://b/", true));
    }
}
