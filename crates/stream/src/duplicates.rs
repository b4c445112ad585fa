//! Drops the events whose key has been seen.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use foldhash::HashSet;
use shukei_model::Table;

use crate::Result;
use crate::bytes::Codec;

/// Keys, as hashes too long to collide, in the order in which they were first seen.
#[derive(Default)]
pub struct SeenKeys {
    hashes: HashSet<[u8; 16]>,
    order: VecDeque<[u8; 16]>,
}

impl SeenKeys {
    /// The rows that are new, and their hashes. An event that lacks part of its key is always new.
    pub fn sift(&mut self, table: &Table, rows: &RecordBatch) -> Result<(RecordBatch, Vec<u8>)> {
        let key: Vec<_> = table.full_key().into_iter().map(|name| rows[name].clone()).collect();
        let Some(keys) =
            Codec::new(key.iter().map(|column| column.data_type().clone()))?.encode(&key)?
        else {
            return Ok((rows.clone(), Vec::new()));
        };
        let mut hashes = Vec::new();
        let is_new = keys.iter().enumerate().map(|(row, bytes)| {
            if key.iter().any(|column| column.is_null(row)) {
                return Some(true);
            }
            let hash = &blake3::hash(bytes.data()).as_bytes()[..16].to_owned();
            let is_new = self.remember(hash) > 0;
            hashes.extend(hash.iter().filter(|_| is_new));
            Some(is_new)
        });
        Ok((filter_record_batch(rows, &is_new.collect())?, hashes))
    }

    /// Takes back hashes that [`SeenKeys::sift`] gave, and says how many were new.
    pub fn remember(&mut self, hashes: &[u8]) -> usize {
        let known = self.order.len();
        self.order.extend(hashes.as_chunks().0.iter().filter(|&&hash| self.hashes.insert(hash)));
        self.order.len() - known
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    pub fn forget_oldest(&mut self, count: usize) {
        self.order.drain(..count).for_each(|hash| _ = self.hashes.remove(&hash));
    }
}
