//! Refuses compressed input that unpacks to far more than any real file does.

use std::io::{self, Read};

use shukei_model::limits::{EXPANSION, FREE_EXPANSION_BYTES};

use super::Problem;

#[derive(Debug, thiserror::Error)]
#[error(
    "it unpacks to over {EXPANSION} times its size, which is the limit; if it is meant to, load its rows as an uncompressed file"
)]
pub(super) struct Overexpands;

/// What some compressed bytes unpack to.
pub(super) struct Unpacked<R> {
    reader: R,
    room: u64,
}

impl<R: Read> Unpacked<R> {
    pub fn of(reader: R, packed_bytes: u64) -> Self {
        Self { reader, room: room_of(packed_bytes) }
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.room =
            self.room.checked_sub(count as u64).ok_or_else(|| io::Error::other(Overexpands))?;
        Ok(count)
    }
}

fn room_of(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(EXPANSION) + FREE_EXPANSION_BYTES
}

/// `zip` holds each part to the size that the archive states for it. Damage is left for the
/// workbook's reader to describe.
pub(super) fn check_archive(file: std::fs::File, packed_bytes: u64) -> Result<(), Problem> {
    let Ok(mut archive) = zip::ZipArchive::new(io::BufReader::new(file)) else { return Ok(()) };
    let sizes =
        (0..archive.len()).flat_map(|index| archive.by_index_raw(index).map(|it| it.size()));
    match sizes.fold(0, u64::saturating_add) > room_of(packed_bytes) {
        true => Err(Problem::file(Overexpands)),
        false => Ok(()),
    }
}

pub(super) fn is_overexpansion(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Overexpands>())
}
