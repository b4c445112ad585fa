use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type,
    TimestampMicrosecondType,
};
use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};

/// Gives each distinct value, null included, the next code from 0 as it is first seen.
/// It takes the types that a table's columns have.
pub struct Interner {
    data_type: DataType,
    /// By code: a number's bits, or where a text ends in `text`.
    values: Vec<i128>,
    null_code: Option<u32>,
    narrow: HashMap<i64, u32, RandomState>,
    /// Decimals, and texts short enough to be held in their view.
    wide: HashMap<i128, u32, RandomState>,
    long_texts: HashTable<u32>,
    text: String,
}

impl Interner {
    pub fn new(data_type: &DataType) -> Self {
        let (values, null_code, narrow, wide, long_texts, text) = Default::default();
        Self { data_type: data_type.clone(), values, null_code, narrow, wide, long_texts, text }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn null_code(&self) -> Option<u32> {
        self.null_code
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.values.len() * 48 + self.text.len()
    }

    /// The code of each of `array`'s values.
    pub fn intern(&mut self, array: &dyn Array) -> Vec<u32> {
        match self.data_type {
            DataType::Int64 => self.narrow::<Int64Type>(array, |value| value),
            DataType::Date32 if array.null_count() == 0 => {
                self.days(array.as_primitive::<Date32Type>().values())
            }
            DataType::Date32 => self.narrow::<Date32Type>(array, i64::from),
            DataType::Timestamp(..) => {
                self.narrow::<TimestampMicrosecondType>(array, |value| value)
            }
            // Adding zero makes -0.0 the same value as 0.0.
            DataType::Float64 => {
                self.narrow::<Float64Type>(array, |value| (value + 0.0).to_bits() as i64)
            }
            DataType::Boolean => {
                let values = array.as_boolean().values().iter().map(i64::from);
                self.codes(values, array.nulls(), |this, value| {
                    number_code(&mut this.narrow, &mut this.values, value)
                })
            }
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values().iter().copied();
                self.codes(values, array.nulls(), |this, value| {
                    number_code(&mut this.wide, &mut this.values, value)
                })
            }
            _ => self.texts(array.as_string_view()),
        }
    }

    fn narrow<T: ArrowPrimitiveType>(
        &mut self,
        array: &dyn Array,
        bits: impl Fn(T::Native) -> i64,
    ) -> Vec<u32> {
        let values = array.as_primitive::<T>().values().iter().map(|&value| bits(value));
        self.codes(values, array.nulls(), |this, value| {
            number_code(&mut this.narrow, &mut this.values, value)
        })
    }

    /// Rows are stored in order of their days, so a day is looked up once for all of its rows.
    fn days(&mut self, days: &[i32]) -> Vec<u32> {
        let mut codes = Vec::with_capacity(days.len());
        for same in days.chunk_by(|a, b| a == b) {
            let code = number_code(&mut self.narrow, &mut self.values, i64::from(same[0]));
            codes.resize(codes.len() + same.len(), code);
        }
        codes
    }

    fn texts(&mut self, texts: &StringViewArray) -> Vec<u32> {
        const INLINE_BYTES: u32 = 12;
        self.codes(texts.views().iter().enumerate(), texts.nulls(), |this, (row, &view)| {
            if view as u32 > INLINE_BYTES {
                return this.long_text_code(texts.value(row));
            }
            if let Some(&code) = this.wide.get(&(view as i128)) {
                return code;
            }
            let code = this.push_text(texts.value(row));
            this.wide.insert(view as i128, code);
            code
        })
    }

    #[inline]
    fn codes<V>(
        &mut self,
        values: impl Iterator<Item = V>,
        nulls: Option<&NullBuffer>,
        code: impl Fn(&mut Self, V) -> u32,
    ) -> Vec<u32> {
        match nulls.filter(|nulls| nulls.null_count() > 0) {
            None => values.map(|value| code(self, value)).collect(),
            Some(nulls) => (values.zip(nulls))
                .map(|(value, valid)| if valid { code(self, value) } else { self.intern_null() })
                .collect(),
        }
    }

    fn intern_null(&mut self) -> u32 {
        if self.null_code.is_none() {
            self.null_code = Some(self.push_text(""));
        }
        self.null_code.unwrap_or_default()
    }

    fn long_text_code(&mut self, text: &str) -> u32 {
        let hash = self.wide.hasher().hash_one(text);
        if let Some(&code) =
            self.long_texts.find(hash, |&code| text_of(&self.text, &self.values, code) == text)
        {
            return code;
        }
        let code = self.push_text(text);
        let rehash =
            |&code: &u32| self.wide.hasher().hash_one(text_of(&self.text, &self.values, code));
        self.long_texts.insert_unique(hash, code, rehash);
        code
    }

    fn push_text(&mut self, text: &str) -> u32 {
        self.text.push_str(text);
        self.values.push(self.text.len() as i128);
        self.values.len() as u32 - 1
    }

    /// The values of the codes from `first` on.
    pub fn values_from(&self, first: usize) -> ArrayRef {
        let null = self.null_code.map(|code| code as usize).filter(|&code| code >= first);
        let nulls =
            null.map(|null| (first..self.len()).map(|code| code != null).collect::<NullBuffer>());
        let values = self.values[first..].iter().copied();
        match self.data_type {
            DataType::Int64 => self.array::<Int64Type>(values.map(|bits| bits as i64), nulls),
            DataType::Date32 => self.array::<Date32Type>(values.map(|bits| bits as i32), nulls),
            DataType::Timestamp(..) => {
                self.array::<TimestampMicrosecondType>(values.map(|bits| bits as i64), nulls)
            }
            DataType::Float64 => {
                self.array::<Float64Type>(values.map(|bits| f64::from_bits(bits as u64)), nulls)
            }
            DataType::Decimal128(..) => self.array::<Decimal128Type>(values, nulls),
            DataType::Boolean => {
                Arc::new(BooleanArray::new(values.map(|bits| bits != 0).collect(), nulls))
            }
            _ => {
                let room = self.text.len().clamp(1, 1 << 24) as u32;
                let mut texts = arrow::array::StringViewBuilder::with_capacity(self.len() - first)
                    .with_fixed_block_size(room);
                for code in first..self.len() {
                    texts.append_option(
                        (Some(code) != null)
                            .then(|| text_of(&self.text, &self.values, code as u32)),
                    );
                }
                Arc::new(texts.finish())
            }
        }
    }

    fn array<T: ArrowPrimitiveType>(
        &self,
        values: impl Iterator<Item = T::Native>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(
            PrimitiveArray::<T>::new(values.collect(), nulls)
                .with_data_type(self.data_type.clone()),
        )
    }

    /// By code, each value's place in ascending order: text by code point, null last.
    pub fn ranks(&self) -> Vec<u32> {
        let mut codes: Vec<u32> =
            (0..self.len() as u32).filter(|&code| Some(code) != self.null_code).collect();
        let value = |code: &u32| self.values[*code as usize];
        match self.data_type {
            DataType::Utf8View => {
                codes.sort_unstable_by_key(|&code| text_of(&self.text, &self.values, code))
            }
            DataType::Float64 => {
                let float = |code| f64::from_bits(value(&code) as u64);
                codes.sort_unstable_by(|a, b| float(*a).total_cmp(&float(*b)));
            }
            _ => codes.sort_unstable_by_key(value),
        }
        let mut ranks = vec![codes.len() as u32; self.len()];
        for (code, rank) in codes.into_iter().zip(0..) {
            ranks[code as usize] = rank;
        }
        ranks
    }
}

#[inline(always)]
fn number_code<K: Copy + Hash + Eq + Into<i128>>(
    codes: &mut HashMap<K, u32, RandomState>,
    values: &mut Vec<i128>,
    value: K,
) -> u32 {
    match codes.get(&value) {
        Some(&code) => code,
        None => new_code(codes, values, value),
    }
}

#[inline(never)]
fn new_code<K: Copy + Hash + Eq + Into<i128>>(
    codes: &mut HashMap<K, u32, RandomState>,
    values: &mut Vec<i128>,
    value: K,
) -> u32 {
    values.push(value.into());
    *codes.entry(value).or_insert(values.len() as u32 - 1)
}

fn text_of<'a>(text: &'a str, ends: &[i128], code: u32) -> &'a str {
    let start = code.checked_sub(1).map_or(0, |before| ends[before as usize]);
    &text[start as usize..ends[code as usize] as usize]
}
