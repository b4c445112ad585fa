//! The last steps of every file: its encoding and its compression.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use shukei_model::{Compression, Encoding, word};
use zip::ZipWriter;
use zip::write::{SimpleFileOptions, StreamWriter};

use super::WriteOptions;

type Sink<'a> = &'a mut (dyn Write + Send);

pub(super) enum Output<'a> {
    Plain(Sink<'a>),
    Gzip(Box<GzEncoder<Sink<'a>>>),
    Zip(Box<ZipWriter<StreamWriter<Sink<'a>>>>),
}

/// A fixed date, so that equal data gives equal bytes.
pub(super) fn zip_entry(level: i64) -> SimpleFileOptions {
    SimpleFileOptions::default()
        .last_modified_time(zip::DateTime::default())
        .compression_level(Some(level))
}

impl<'a> Output<'a> {
    pub fn new(out: Sink<'a>, options: WriteOptions) -> io::Result<Self> {
        Ok(match options.compression {
            None => Self::Plain(out),
            Some(Compression::Gzip) => {
                Self::Gzip(Box::new(GzEncoder::new(out, flate2::Compression::new(3))))
            }
            Some(Compression::Zip) => {
                let mut zip = ZipWriter::new_stream(out);
                zip.start_file(format!("report.{}", word(&options.format)), zip_entry(3))?;
                Self::Zip(Box::new(zip))
            }
        })
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Gzip(gzip) => gzip.finish().map(drop),
            Self::Zip(zip) => Ok(zip.finish().map(drop)?),
        }
    }

    /// Writes whole characters of UTF-8 in another encoding. One that Shift_JIS lacks becomes a
    /// reference such as `&#233;`, which shows and can be undone.
    pub fn write_encoded(&mut self, utf8: &[u8], encoding: Encoding) -> io::Result<()> {
        let text = || std::str::from_utf8(utf8).map_err(io::Error::other);
        match encoding {
            Encoding::Utf8 | Encoding::Utf8Bom => self.write_all(utf8),
            Encoding::ShiftJis => self.write_all(&encoding_rs::SHIFT_JIS.encode(text()?).0),
            Encoding::Utf16Le => self
                .write_all(&text()?.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
        }
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(out) => out.write(bytes),
            Self::Gzip(out) => out.write(bytes),
            Self::Zip(out) => out.write(bytes),
        }
    }

    /// Flushing is for the owner of the sink, which may hold many files.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn charset(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Utf8 | Encoding::Utf8Bom => "utf-8",
        Encoding::ShiftJis => "shift_jis",
        Encoding::Utf16Le => "utf-16",
    }
}
