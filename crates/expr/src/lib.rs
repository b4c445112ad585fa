//! Compiles a dataset's dimensions and metrics, once, for every engine.
//!
//! A dataset is seen as one wide row of [`Input`]s: the columns of its facts, of its joins, and of
//! the calendar. [`RowExpr`]s compute on that row; dimensions are some of them. [`Aggregate`]s
//! reduce row expressions, and metrics compute on aggregates.

mod aggregate;
pub mod calendar;
mod compile;
mod dataset;
mod depth;
mod exact;
mod expression;
pub mod flink;
mod function;
mod inputs;
mod lower;
mod sql;
pub mod trino;
mod unit;

pub use aggregate::{Aggregate, Era, Kernel};
pub use dataset::{Dataset, Dimension, Field, Metric, RowExpr};
pub use depth::check_depth;
pub use expression::{Expression, column};
pub use function::Refusal;
pub use inputs::{Input, Join, Source};
pub use sql::{CheckedIntegers, identifier};
