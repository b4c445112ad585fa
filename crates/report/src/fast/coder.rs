//! A row expression as codes, shared by a cohort's reports.

use std::cell::OnceCell;
use std::ops::Range;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use shukei_columns::Interner;
use shukei_expr::Dataset;

use super::frame::Frame;
use super::groups::Combinations;

pub(super) struct Coder {
    pub interner: Interner,
    /// The rows of the frame that some report needs, and their codes.
    wanted: Range<usize>,
    codes: Vec<u32>,
    /// For an expression that is computed once for each combination of its roots: the combinations,
    /// and for each the stamp of the account that it was computed for, and its code.
    combinations: Combinations,
    memo: Vec<(u32, u32)>,
    finished: OnceCell<(ArrayRef, Vec<u32>)>,
}

impl Coder {
    pub fn codes(&self, rows: &Range<usize>) -> &[u32] {
        &self.codes[rows.start - self.wanted.start..rows.end - self.wanted.start]
    }

    /// Once every row is in: by code, the values and their ranks.
    pub fn values_and_ranks(&self) -> &(ArrayRef, Vec<u32>) {
        self.finished.get_or_init(|| (self.interner.values_from(0), self.interner.ranks()))
    }
}

/// By row expression.
#[derive(Default)]
pub(super) struct Coders(Vec<Option<Box<Coder>>>);

impl std::ops::Index<usize> for Coders {
    type Output = Coder;

    fn index(&self, row_expr: usize) -> &Coder {
        self.0[row_expr].as_ref().expect("added with the report that uses it")
    }
}

impl Coders {
    pub fn new(dataset: &Dataset, row_exprs: impl Iterator<Item = usize>) -> Self {
        let mut coders: Vec<_> = dataset.row_exprs.iter().map(|_| None).collect();
        for row_expr in row_exprs {
            let definition = &dataset.row_exprs[row_expr];
            coders[row_expr].get_or_insert_with(|| {
                let interner = Interner::new(&definition.expression.data_type);
                let combinations = Combinations::new(definition.memoised_by.len());
                Box::new(Coder {
                    interner,
                    wanted: 0..0,
                    codes: Vec::new(),
                    combinations,
                    memo: Vec::new(),
                    finished: OnceCell::new(),
                })
            });
        }
        Self(coders)
    }

    /// By row expression, its own code for each of `other`'s.
    pub fn absorb(&mut self, other: &Self) -> Vec<Vec<u32>> {
        let codes = |(own, other): (&mut Option<Box<Coder>>, &Option<Box<Coder>>)| {
            Some(own.as_mut()?.interner.intern(&other.as_ref()?.interner.values_from(0)))
        };
        self.0.iter_mut().zip(&other.0).map(codes).map(Option::unwrap_or_default).collect()
    }

    /// Asks for the codes of `rows` in the coming frame.
    pub fn want(&mut self, row_expr: usize, rows: &Range<usize>) {
        if let Some(Coder { wanted, .. }) = self.0[row_expr].as_deref_mut() {
            *wanted = if Range::is_empty(wanted) {
                rows.clone()
            } else {
                wanted.start.min(rows.start)..wanted.end.max(rows.end)
            };
        }
    }

    /// `account_stamp` is above zero, and changes whenever the account does.
    pub fn code(&mut self, frame: &mut Frame, account_stamp: u32) -> Result<()> {
        for row_expr in 0..self.0.len() {
            let (earlier, rest) = self.0.split_at_mut(row_expr);
            let Some(coder) = rest[0].as_deref_mut().filter(|coder| !coder.wanted.is_empty())
            else {
                continue;
            };
            let (definition, rows) = (&frame.dataset().row_exprs[row_expr], coder.wanted.clone());
            if definition.memoised_by.is_empty() {
                coder.codes =
                    coder.interner.intern(&frame.value(row_expr)?.slice(rows.start, rows.len()));
                continue;
            }
            let root = |&root: &usize| {
                earlier[root].as_ref().map(|root| (root.codes(&rows), root.interner.len()))
            };
            let mut numbers = Vec::new();
            let (keys, distinct) = match definition.memoised_by.as_slice() {
                [only] => root(only).unwrap_or_default(),
                several => {
                    numbers.resize(rows.len(), 1);
                    coder.combinations.number(&mut numbers, several.iter().filter_map(root));
                    (&numbers[..], numbers.iter().max().map_or(0, |&most| most as usize + 1))
                }
            };
            let stamp = if definition.per_account { account_stamp } else { 1 };
            coder.memo.resize(coder.memo.len().max(distinct), (0, 0));
            let mut new_rows = Vec::new();
            for (&key, row) in keys.iter().zip(rows.start as u32..) {
                if coder.memo[key as usize].0 != stamp {
                    coder.memo[key as usize].0 = stamp;
                    new_rows.push(row);
                }
            }
            if !new_rows.is_empty() {
                let codes = coder.interner.intern(frame.only(new_rows.clone()).value(row_expr)?);
                for (row, code) in new_rows.into_iter().zip(codes) {
                    coder.memo[keys[row as usize - rows.start] as usize].1 = code;
                }
            }
            coder.codes = keys.iter().map(|&key| coder.memo[key as usize].1).collect();
        }
        Ok(())
    }

    /// Lets go of the frame's codes, and says how much memory remains in use.
    pub fn end_frame(&mut self) -> usize {
        let end = |coder: &mut Box<Coder>| {
            (coder.wanted, coder.codes) = (0..0, Vec::new());
            coder.interner.bytes() + coder.combinations.bytes() + coder.memo.len() * 8
        };
        self.0.iter_mut().flatten().map(end).sum()
    }
}
