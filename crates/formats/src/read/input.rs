//! A file to be read, perhaps more than once.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use shukei_model::FileOptions;
use tempfile::NamedTempFile;

use super::expansion::{self, Unpacked, is_overexpansion};
use super::{Problem, ReadError};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Delimited,
    JsonLines,
    Parquet,
    Workbook,
}

pub struct Input {
    name: String,
    path: PathBuf,
    length: u64,
    modified: SystemTime,
    gzipped: bool,
    position: AtomicU64,
    /// What it is known by from one load to the next. A pipe has no such name.
    identity: Option<String>,
    /// What a pipe held, since a pipe can be read only once.
    _copy: Option<NamedTempFile>,
    fingerprint: OnceLock<blake3::Hash>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let name = path.display().to_string();
        Self::inspect(path, name.clone()).map_err(|problem| ReadError { file: name, problem })
    }

    fn inspect(path: &Path, name: String) -> Result<Self, Problem> {
        let mut file = File::open(path)?;
        let mut copy = None;
        if file.metadata()?.is_dir() {
            return Err(Problem::file("this is a folder; name the files in it"));
        } else if !file.metadata()?.is_file() {
            let copy = copy.insert(NamedTempFile::new()?);
            io::copy(&mut file, copy)?;
            file = copy.reopen()?;
        }
        let metadata = file.metadata()?;
        let identity = path.file_name().filter(|_| copy.is_none() && !path.ends_with("dev/stdin"));
        Ok(Self {
            name,
            path: copy.as_ref().map_or(path, NamedTempFile::path).to_owned(),
            length: metadata.len(),
            modified: metadata.modified()?,
            gzipped: head(file, 2)? == [0x1f, 0x8b],
            position: AtomicU64::new(0),
            identity: identity.map(|name| name.to_string_lossy().into_owned()),
            _copy: copy,
            fingerprint: OnceLock::new(),
        })
    }

    /// For a file whose folder matters, as in `logs/2026-09-30/part-0.gz`, or that is a copy.
    pub fn known_as(self, name: &str) -> Self {
        Self { name: name.to_owned(), identity: Some(name.to_owned()), ..self }
    }

    /// For a copy of a file that its sender calls `name`, or else of a pipe's content.
    pub fn sent_as(self, name: Option<String>) -> Self {
        let name = name.filter(|name| !name.is_empty());
        let identity = name.as_deref().and_then(|name| name.rsplit(['/', '\\']).next());
        Self {
            identity: identity.map(str::to_owned),
            name: name.unwrap_or("the upload".to_owned()),
            ..self
        }
    }

    /// The path as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its identity, which compressing it does not change.
    pub fn file_name(&self) -> Option<String> {
        self.identity.as_ref().map(|name| name.trim_suffix(".gz").to_owned())
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// How far into the file its rows have been read.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    /// A hash of the content, which compressing the file does not change. It costs nothing once the
    /// rows of a text file have been read.
    pub fn fingerprint(&self) -> Result<blake3::Hash, ReadError> {
        if self.fingerprint.get().is_none() {
            let read =
                self.bytes(false).and_then(|it| io::copy(&mut self.hashing(it), &mut io::sink()));
            self.check_unchanged().and(read.map_err(Into::into)).map_err(|why| self.error(why))?;
        }
        Ok(*self.fingerprint.wait())
    }

    /// Refuses files that another process has open for writing, where the system can tell.
    pub fn check_finished(inputs: &[Input]) -> Result<(), ReadError> {
        let paths: Vec<_> = inputs.iter().map(|input| input.path.clone()).collect();
        let open = Self::are_being_written(&paths).into_iter().position(|is_open| is_open);
        open.map_or(Ok(()), |index| Err(inputs[index].error(still_being_written())))
    }

    pub fn are_being_written(paths: &[PathBuf]) -> Vec<bool> {
        let paths: Vec<_> = paths.iter().map(|path| path.canonicalize().ok()).collect();
        let mut written = std::collections::HashSet::new();
        let own = std::process::id().to_string();
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let others = entries("/proc".into()).filter(|process| {
            process.file_name().to_str().is_some_and(|id| id != own && id.parse::<u32>().is_ok())
        });
        for descriptor in others.flat_map(|process| entries(process.path().join("fd"))) {
            let target = fs::read_link(descriptor.path()).ok();
            if target.is_some()
                && descriptor.metadata().is_ok_and(|link| !link.permissions().readonly())
            {
                written.insert(target);
            }
        }
        paths.iter().map(|path| written.contains(path)).collect()
    }

    pub(super) fn check_unchanged(&self) -> Result<(), Problem> {
        let now = fs::metadata(&self.path)?;
        if (now.len(), now.modified()?) != (self.length, self.modified) {
            return Err(still_being_written());
        }
        Ok(())
    }

    pub(super) fn error(&self, problem: Problem) -> ReadError {
        let problem = match problem {
            Problem::Io(error) if is_overexpansion(&error) => Problem::file(error),
            Problem::Io(error) if self.gzipped && error.raw_os_error().is_none() => {
                Problem::Unfinished(format!("the gzip data is cut short or damaged ({error})"))
            }
            problem => problem,
        };
        ReadError { file: self.name.clone(), problem }
    }

    pub(super) fn kind(&self) -> Result<Kind, Problem> {
        let start = head(self.bytes(false)?, 8)?;
        if start.starts_with(b"PAR1\x15") {
            return Ok(Kind::Parquet);
        } else if start.starts_with(b"PK\x03\x04") {
            return expansion::check_archive(self.seekable()?, self.length)
                .map(|()| Kind::Workbook);
        } else if start.starts_with(b"\xd0\xcf\x11\xe0") {
            let why =
                "this is an old (.xls) or password-protected workbook; save it as plain .xlsx";
            return Err(Problem::file(why));
        }
        let mut text = head(self.text(&FileOptions::default(), false)?, 4096)?;
        text.retain(|byte| !byte.is_ascii_whitespace());
        if text.starts_with(b"[{") {
            Err(Problem::file("this is a JSON array; save it as JSON Lines, one object a line"))
        } else if text.starts_with(b"{\"")
            || self
                .file_name()
                .is_some_and(|name| name.ends_with(".jsonl") || name.ends_with(".ndjson"))
        {
            Ok(Kind::JsonLines)
        } else {
            Ok(Kind::Delimited)
        }
    }

    /// The content as UTF-8, which the caller validates. A `tracked` read moves the position
    /// and takes the fingerprint.
    pub(super) fn text(&self, file: &FileOptions, tracked: bool) -> io::Result<impl Read + Send> {
        let label = file.encoding.as_deref().unwrap_or_default();
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes());
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.bytes(tracked)?))
    }

    /// The content, for the formats that are read out of order.
    pub(super) fn seekable(&self) -> io::Result<File> {
        if !self.gzipped {
            return File::open(&self.path);
        }
        let mut plain = tempfile::tempfile()?;
        io::copy(&mut self.bytes(false)?, &mut plain)?;
        plain.rewind()?;
        Ok(plain)
    }

    fn bytes(&self, tracked: bool) -> io::Result<Box<dyn Read + Send + '_>> {
        let file =
            Tracked { file: File::open(&self.path)?, position: tracked.then_some(&self.position) };
        let content: Box<dyn Read + Send> = match self.gzipped {
            true => Box::new(Unpacked::of(MultiGzDecoder::new(file), self.length)),
            false => Box::new(file),
        };
        let wants_hash = tracked && self.fingerprint.get().is_none();
        Ok(if wants_hash { Box::new(self.hashing(content)) } else { content })
    }

    /// Large pieces are hashed fastest.
    fn hashing<R: Read>(&self, content: R) -> BufReader<Hashing<'_, R>> {
        let (hasher, hash) = (blake3::Hasher::new(), &self.fingerprint);
        BufReader::with_capacity(1 << 17, Hashing { content, hasher, hash })
    }
}

fn still_being_written() -> Problem {
    Problem::Unfinished("the file is still being written; load it once it is complete".to_owned())
}

fn head(reader: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(length).read_to_end(&mut start)?;
    Ok(start)
}

struct Tracked<'a> {
    file: File,
    position: Option<&'a AtomicU64>,
}

impl Read for Tracked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(position) = self.position {
            position.fetch_add(count as u64, Ordering::Relaxed);
        }
        Ok(count)
    }
}

/// Sets `hash` if it is read to its end.
struct Hashing<'a, R> {
    content: R,
    hasher: blake3::Hasher,
    hash: &'a OnceLock<blake3::Hash>,
}

impl<R: Read> Read for Hashing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() {
            self.hash.get_or_init(|| self.hasher.finalize());
        }
        Ok(count)
    }
}
