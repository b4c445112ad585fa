//! Request → plan → rows.
//!
//! A [`Plan`] is a request checked against its dataset. The [`Engine`] answers many plans with one
//! scan, on the fast path, which spills a large report's sums. Any other large report goes to
//! DataFusion or Trino. All work from the same plan and the same compiled expressions.

mod catalog;
mod engine;
mod error;
mod fast;
mod periods;
mod plan;
mod planned;
mod predicate;
mod tables;
mod trino;

pub use catalog::{Audience, Catalog};
pub use engine::{Answer, Engine, Route, Written};
pub use error::{ReportError, Result};
pub use plan::{Plan, Scope};
pub use planned::{Parameter, Query, QueryResult};
pub use tables::{Pins, Tables, Versions};
pub use trino::Trino;

/// That one report or query computes on.
const MOST_THREADS: usize = 4;
