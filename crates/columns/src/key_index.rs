use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::error::ArrowError;
use arrow::row::{Row, RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Finds rows by a key that none of them share. A key with a null in it matches nothing.
pub struct KeyIndex {
    converter: RowConverter,
    keys: Rows,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl KeyIndex {
    pub fn new(key: &[ArrayRef]) -> Result<Self, ArrowError> {
        let converter = RowConverter::new(
            key.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )?;
        let (keys, hasher) = (converter.convert_columns(key)?, RandomState::default());
        let hash = |row: &u32| hasher.hash_one(keys.row(*row as usize).data());
        let mut index = HashTable::with_capacity(keys.num_rows());
        for row in (0..keys.num_rows() as u32)
            .filter(|&row| key.iter().all(|column| column.is_valid(row as usize)))
        {
            index.insert_unique(hash(&row), row, hash);
        }
        Ok(Self { converter, keys, index, hasher })
    }

    /// The row that has each key, or null.
    pub fn find(&self, key: &[ArrayRef]) -> Result<UInt32Array, ArrowError> {
        let find = |key: Row| {
            self.index
                .find(self.hasher.hash_one(key.data()), |&row| self.keys.row(row as usize) == key)
        };
        Ok(self.converter.convert_columns(key)?.iter().map(|key| find(key).copied()).collect())
    }
}
