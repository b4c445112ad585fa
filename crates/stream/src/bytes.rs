//! Values of any type as bytes that compare as the values do.

use std::borrow::Borrow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::Result;

/// Room for two numbers or a short text, so that most keys need no allocation.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bytes(SmallVec<u8, 24>);

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(from).map(Self::from)
    }
}

pub(crate) struct Codec(RowConverter);

impl Codec {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Ok(Self(RowConverter::new(types.into_iter().map(SortField::new).collect())?))
    }

    /// `None` if there are no columns.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Option<Rows>> {
        Ok((!columns.is_empty()).then(|| self.0.convert_columns(columns)).transpose()?)
    }

    pub fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.0.parser();
        let rows: Vec<_> = rows.into_iter().map(|bytes| parser.parse(bytes)).collect();
        Ok(self.0.convert_rows(rows)?)
    }
}

pub(crate) fn bytes_at(rows: &Option<Rows>, row: usize) -> &[u8] {
    rows.as_ref().map_or(&[], |rows| rows.row(row).data())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewArray,
    };

    use super::*;

    /// Checkpoints hold these bytes, and Arrow does not promise to keep them.
    #[test]
    fn values_have_the_bytes_that_stored_checkpoints_hold() {
        let long_text =
            [&b"\x02"[..], &b"aaaaaaaa\xff".repeat(4), b"a", &[0; 31], b"\x01"].concat();
        let cases: [(ArrayRef, &[u8]); _] = [
            (Arc::new(Int64Array::from(vec![1])), b"\x01\x80\0\0\0\0\0\0\x01"),
            (Arc::new(Int64Array::from(vec![None])), &[0; 9]),
            (Arc::new(Date32Array::from(vec![-1])), b"\x01\x7f\xff\xff\xff"),
            (Arc::new(Float64Array::from(vec![1.0])), b"\x01\xbf\xf0\0\0\0\0\0\0"),
            (Arc::new(Decimal128Array::from(vec![1])), b"\x01\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01"),
            (Arc::new(BooleanArray::from(vec![true])), b"\x01\x01"),
            (Arc::new(StringViewArray::from(vec!["a"])), b"\x02a\0\0\0\0\0\0\0\x01"),
            (Arc::new(StringViewArray::from(vec!["a".repeat(33)])), &long_text),
        ];
        for (value, stored) in cases {
            let codec = Codec::new([value.data_type().clone()]).unwrap();
            assert_eq!(bytes_at(&codec.encode(std::slice::from_ref(&value)).unwrap(), 0), stored);
            assert_eq!(codec.decode([stored]).unwrap(), [value]);
        }
    }
}
