//! Where a report or a query's result goes, and in what format.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use shukei_formats::write::{FileWriter, Heading, RowSink, WriteOptions};
use shukei_model::{Compression, Encoding, FileFormat, ReportRequest, from_word};

use super::show_table;

#[derive(clap::Args, Default)]
pub struct Destination {
    /// csv, tsv, xlsx, xml, json, jsonl, parquet or arrow [default: by the file's name, else csv, or a table on a terminal]
    #[arg(long, value_parser = from_word::<FileFormat>)]
    pub format: Option<FileFormat>,
    /// utf-8, utf-8-bom, shift_jis or utf-16le
    #[arg(long, value_parser = from_word::<Encoding>)]
    pub encoding: Option<Encoding>,
    /// gzip or zip
    #[arg(long, value_parser = from_word::<Compression>)]
    pub compression: Option<Compression>,
    /// In CSV and TSV, put a ' before text that a spreadsheet would run [default: true]
    #[arg(long, value_name = "BOOL")]
    pub escape_formulas: Option<bool>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl Destination {
    pub fn at(output: Option<PathBuf>) -> Self {
        Self { output, ..Default::default() }
    }

    fn is_terminal(&self) -> bool {
        self.output.is_none() && io::stdout().is_terminal()
    }

    fn is_table(&self) -> bool {
        self.is_terminal() && self.format.is_none()
    }

    /// `request` with its format from the flags, or else from the file's name. A table is drawn
    /// from Arrow.
    pub fn shape(&self, request: ReportRequest) -> Result<ReportRequest> {
        let name = self.output.as_deref().and_then(Path::file_name).unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let (name, compression) = match (name.strip_suffix(".gz"), name.strip_suffix(".zip")) {
            (Some(name), _) => (name, Some(Compression::Gzip)),
            (_, Some(name)) => (name, Some(Compression::Zip)),
            _ => (name.as_str(), None),
        };
        let format = self.format.or_else(|| from_word(name.rsplit_once('.')?.1).ok());
        let (compression, Self { encoding, escape_formulas, .. }) =
            (self.compression.or(compression), self);
        let (encoding, escape_formulas) = (*encoding, *escape_formulas);
        let request = ReportRequest { format, compression, encoding, escape_formulas, ..request };
        self.check_fits(WriteOptions::of(&request))?;
        Ok(match self.is_table() {
            true => ReportRequest { format: Some(FileFormat::Arrow), encoding: None, ..request },
            false => request,
        })
    }

    pub fn check_fits(&self, options: WriteOptions) -> Result<()> {
        use FileFormat::{Arrow, Parquet, Xlsx};
        let is_binary =
            options.compression.is_some() || matches!(options.format, Xlsx | Parquet | Arrow);
        if self.is_terminal() && is_binary {
            bail!("this format is not text; name a file with `-o FILE`");
        }
        Ok(())
    }

    /// Hands `fill` the place where its rows go.
    pub fn write(
        &self,
        headings: &[Heading],
        total_label: Option<usize>,
        options: WriteOptions,
        fill: impl FnOnce(&mut dyn RowSink) -> Result<u64>,
    ) -> Result<u64> {
        if self.is_table() {
            return show_table(headings, fill);
        }
        self.write_bytes(|out| {
            let mut file = FileWriter::new(out, headings, total_label, options)?;
            let rows = fill(&mut file)?;
            Ok(file.finish().map(|()| rows)?)
        })
    }

    /// Takes a file that the server has made, for a request of this [`Destination::shape`].
    pub async fn receive(&self, mut response: reqwest::Response) -> Result<()> {
        let media_type = response.headers().get(reqwest::header::CONTENT_TYPE);
        if self.is_table()
            && media_type.is_some_and(|kind| kind == "application/vnd.apache.arrow.file")
        {
            return show_arrow(&response.bytes().await?);
        }
        let runtime = tokio::runtime::Handle::current();
        tokio::task::block_in_place(|| {
            self.write_bytes(|out| {
                while let Some(chunk) = runtime.block_on(response.chunk())? {
                    out.write_all(&chunk)?;
                }
                Ok(())
            })
        })
    }

    /// A file appears only once it is whole.
    fn write_bytes<T>(&self, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>) -> Result<T> {
        let write_to = |out: &mut (dyn Write + Send)| -> Result<T> {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            let written = fill(&mut out)?;
            Ok(out.flush().map(|()| written)?)
        };
        let Some(path) = &self.output else { return write_to(&mut io::stdout()) };
        // Such as /dev/stdout or a link, which must not be replaced.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return write_to(&mut File::create(path)?);
        }
        // The error's own text would name the temporary file.
        let at_path = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{}: there is no such folder", path.display()),
            kind => anyhow!("{}: {kind}", path.display()),
        };
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut file = tempfile::Builder::new();
        let mut file = file
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)
            .map_err(at_path)?;
        let written = write_to(file.as_file_mut())?;
        file.persist(path).map_err(|failed| at_path(failed.error))?;
        Ok(written)
    }
}

fn show_arrow(file: &[u8]) -> Result<()> {
    let batches = arrow::ipc::reader::FileReader::try_new(io::Cursor::new(file), None)?;
    let headings = Heading::all_of(&batches.schema());
    let fill = |sink: &mut dyn RowSink| {
        batches.into_iter().try_fold(0, |rows, batch| {
            let batch = batch?;
            Ok(sink.rows(batch.columns()).map(|()| rows + batch.num_rows() as u64)?)
        })
    };
    show_table(&headings, fill).map(drop)
}
