//! Columns in the fewest bytes that hold them, which halves what a large sort spills.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, PrimitiveArray, UInt8Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type,
    UInt8Type,
};
use arrow::error::ArrowError;

use crate::Interner;

/// The column in a smaller type, if one holds it.
pub(super) fn narrow(column: &ArrayRef) -> Option<ArrayRef> {
    match column.data_type() {
        DataType::Int64 => narrow_numbers(column.as_primitive::<Int64Type>()),
        DataType::Decimal128(..) => narrow_numbers(column.as_primitive::<Decimal128Type>()),
        DataType::Utf8View => narrow_texts(column),
        _ => None,
    }
}

fn narrow_numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(
    numbers: &PrimitiveArray<T>,
) -> Option<ArrayRef> {
    let magnitudes = numbers
        .values()
        .iter()
        .map(|&number| number.into())
        .fold(0, |bits, number: i128| bits | (number ^ (number >> 127)));
    Some(match magnitudes.cast_unsigned().bit_width() {
        ..8 => Arc::new(numbers.unary::<_, Int8Type>(|number| number.into() as i8)),
        8..16 => Arc::new(numbers.unary::<_, Int16Type>(|number| number.into() as i16)),
        16..32 => Arc::new(numbers.unary::<_, Int32Type>(|number| number.into() as i32)),
        _ => return None,
    })
}

fn narrow_texts(texts: &ArrayRef) -> Option<ArrayRef> {
    const CHUNK_ROWS: usize = 4096;
    let (mut interner, mut codes) =
        (Interner::new(texts.data_type()), Vec::with_capacity(texts.len()));
    for start in (0..texts.len()).step_by(CHUNK_ROWS) {
        let chunk = interner.intern(&texts.slice(start, CHUNK_ROWS.min(texts.len() - start)));
        u8::try_from(interner.len()).ok()?;
        codes.extend(chunk.into_iter().map(|code| code as u8));
    }
    Some(Arc::new(DictionaryArray::new(UInt8Array::from(codes), interner.values_from(0))))
}

/// Pieces of a column as one, which is still narrow if they are all numbers of one width.
pub(super) fn joined(pieces: &[ArrayRef], own_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let first = pieces.first().map(Array::data_type).filter(|first| first.is_integer());
    let shared = first.filter(|&first| pieces.iter().all(|piece| piece.data_type() == first));
    let pieces = pieces.iter().map(|piece| widen(piece, shared.unwrap_or(own_type)));
    concat(&pieces.collect::<Result<Vec<_>, _>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

pub(super) fn widen(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    match (column.data_type(), to) {
        (from, to) if from == to => Ok(column.clone()),
        (DataType::Dictionary(..), _) => {
            let texts = column.as_dictionary::<UInt8Type>();
            take(texts.values(), texts.keys(), None)
        }
        (_, DataType::Decimal128(..)) => Ok(widen_numbers::<Decimal128Type>(column, to)),
        (_, DataType::Int64) => Ok(widen_numbers::<Int64Type>(column, to)),
        (from, _) => Err(ArrowError::CastError(format!("{from} is no narrow {to}"))),
    }
}

/// A cast would take a decimal's units for whole numbers.
fn widen_numbers<T: ArrowPrimitiveType<Native: From<i32>>>(
    column: &ArrayRef,
    to: &DataType,
) -> ArrayRef {
    let wide: PrimitiveArray<T> = match column.data_type() {
        DataType::Int8 => column.as_primitive::<Int8Type>().unary(|it| i32::from(it).into()),
        DataType::Int16 => column.as_primitive::<Int16Type>().unary(|it| i32::from(it).into()),
        _ => column.as_primitive::<Int32Type>().unary(Into::into),
    };
    Arc::new(wide.with_data_type(to.clone()))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn pieces_of_any_widths_join_to_the_same_column() {
        for numbers in [[1, 2], [1, 1 << 9], [1 << 20, 1 << 40]] {
            let whole: ArrayRef = Arc::new(Decimal128Array::from(numbers.to_vec()));
            let pieces = [0, 1].map(|row| whole.slice(row, 1)).map(|it| narrow(&it).unwrap_or(it));
            let joined = joined(&pieces, whole.data_type()).unwrap();
            assert_eq!(&widen(&joined, whole.data_type()).unwrap(), &whole);
        }
    }

    #[test]
    fn narrowing_keeps_every_value_at_the_edges_of_each_width() {
        let edges = [7, 15, 31]
            .into_iter()
            .flat_map(|bits| [(1 << bits) - 1, 1 << bits, -(1 << bits), -(1 << bits) - 1]);
        let numbers = edges.flat_map(|edge: i64| -> [ArrayRef; 2] {
            [
                Arc::new(Int64Array::from(vec![Some(edge), None])),
                Arc::new(Decimal128Array::from(vec![Some(edge.into()), None])),
            ]
        });
        let texts: ArrayRef =
            Arc::new(StringViewArray::from(vec![Some("longer than a view holds"), None, Some("")]));
        let narrowed: Vec<_> =
            numbers.chain([texts]).filter_map(|column| Some((narrow(&column)?, column))).collect();
        assert_eq!(narrowed.len(), 21);
        narrowed.iter().for_each(|(narrow, column)| {
            assert_eq!(&widen(narrow, column.data_type()).unwrap(), column)
        });
    }
}
