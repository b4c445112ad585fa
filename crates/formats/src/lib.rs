//! Bytes to typed rows and back, for every caller.

pub mod read;
mod schema;
pub mod write;

pub use schema::{arrow_type, column_type, table_schema};
