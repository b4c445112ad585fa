use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Int64Type, TimestampMicrosecondType,
};

use crate::Interner;

/// A column as integers that sort as it should, with nulls last in either direction.
pub struct Ordinals {
    values: Vec<u64>,
    largest: u64,
}

impl Ordinals {
    pub fn of(array: &dyn Array, descending: bool) -> Self {
        let offsets = match array.data_type() {
            DataType::Int64 => Self::offsets::<Int64Type>(array, descending),
            DataType::Date32 => Self::offsets::<Date32Type>(array, descending),
            DataType::Timestamp(..) => Self::offsets::<TimestampMicrosecondType>(array, descending),
            _ => None,
        };
        offsets.unwrap_or_else(|| {
            let mut interner = Interner::new(array.data_type());
            let codes = interner.intern(array);
            Self::of_codes(codes.into_iter(), &interner.ranks(), interner.null_code(), descending)
        })
    }

    /// For a column that is interned already.
    pub fn of_codes(
        codes: impl Iterator<Item = u32>,
        ranks: &[u32],
        null_code: Option<u32>,
        descending: bool,
    ) -> Self {
        let valued = (ranks.len() - usize::from(null_code.is_some())) as u64;
        let ordinal = |code: u32| match u64::from(ranks[code as usize]) {
            rank if descending && rank < valued => valued - 1 - rank,
            rank => rank,
        };
        Self { values: codes.map(ordinal).collect(), largest: ranks.len() as u64 }
    }

    /// Distances from the smallest value, which need no hashing.
    fn offsets<T: ArrowPrimitiveType<Native: Into<i64>>>(
        array: &dyn Array,
        descending: bool,
    ) -> Option<Self> {
        let values = || array.as_primitive::<T>().values().iter().map(|&value| value.into());
        let (least, most) = values()
            .fold((i64::MAX, i64::MIN), |(least, most), value| (least.min(value), most.max(value)));
        let largest = most.abs_diff(least).checked_add(1)?;
        let origin = if descending { most } else { least };
        let mut values: Vec<u64> = values().map(|value| value.abs_diff(origin)).collect();
        for (value, _) in
            values.iter_mut().zip(array.nulls().into_iter().flatten()).filter(|(_, valid)| !valid)
        {
            *value = largest;
        }
        Some(Self { values, largest })
    }

    fn bits(&self) -> u32 {
        self.largest.bit_width()
    }
}

/// The row numbers in the order of `keys`. Rows that tie keep their order.
pub fn sorted_order(keys: &[Ordinals], rows: usize) -> Vec<u32> {
    let row_bits = rows.bit_width();
    // Keys packed above the row number sort several times faster than a comparator does.
    macro_rules! sort_packed {
        ($word:ty) => {{
            let mut packed: Vec<$word> = (0..rows as $word).collect();
            let mut shift = row_bits;
            for key in keys.iter().rev() {
                packed
                    .iter_mut()
                    .zip(&key.values)
                    .for_each(|(word, &value)| *word |= <$word>::from(value) << shift);
                shift += key.bits();
            }
            packed.sort_unstable();
            packed.into_iter().map(|word| (word & ((1 << row_bits) - 1)) as u32).collect()
        }};
    }
    match row_bits + keys.iter().map(Ordinals::bits).sum::<u32>() {
        ..64 => sort_packed!(u64),
        64..128 => sort_packed!(u128),
        _ => {
            let of_row = |row: u32| keys.iter().map(move |key| key.values[row as usize]);
            let mut order: Vec<u32> = (0..rows as u32).collect();
            order.sort_by(|&a, &b| of_row(a).cmp(of_row(b)));
            order
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray, UInt32Array};
    use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take};
    use rand::prelude::*;

    use super::*;

    fn column(rng: &mut StdRng, rows: usize) -> ArrayRef {
        fn draw<T: Copy>(rng: &mut StdRng, rows: usize, from: &[T]) -> Vec<Option<T>> {
            (0..rows).map(|_| from.get(rng.random_range(0..=from.len())).copied()).collect()
        }
        match rng.random_range(0..5) {
            0 => Arc::new(Int64Array::from(draw(rng, rows, &[-3, 0, 7]))),
            1 => Arc::new(Int64Array::from(draw(rng, rows, &[-1 << 60, 5, 1 << 60]))),
            2 => Arc::new(Int64Array::from(draw(rng, rows, &[i64::MIN, 0, i64::MAX]))),
            3 => Arc::new(Float64Array::from(draw(rng, rows, &[-1.5, 0.0, 2.25]))),
            _ => Arc::new(StringViewArray::from(draw(
                rng,
                rows,
                &["", "a", "é", "longer than a view", "longer than this"],
            ))),
        }
    }

    #[test]
    fn the_order_is_arrows_own_and_codes_give_their_values_back() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let rows = rng.random_range(0..40);
            let keys: Vec<(ArrayRef, bool)> = (0..rng.random_range(1..5))
                .map(|_| (column(&mut rng, rows), rng.random()))
                .collect();
            let tie_break: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows as u32));
            let by =
                keys.iter().cloned().chain([(tie_break, false)]).map(|(values, descending)| {
                    SortColumn {
                        values,
                        options: Some(SortOptions { descending, nulls_first: false }),
                    }
                });
            let expected = lexsort_to_indices(&by.collect::<Vec<_>>(), None).unwrap();
            let ordinals: Vec<_> =
                keys.iter().map(|(array, descending)| Ordinals::of(array, *descending)).collect();
            assert_eq!(sorted_order(&ordinals, rows), expected.values().to_vec());

            let mut interner = Interner::new(keys[0].0.data_type());
            let codes = UInt32Array::from(interner.intern(&keys[0].0));
            assert_eq!(&take(&interner.values_from(0), &codes, None).unwrap(), &keys[0].0);
        }
    }
}
