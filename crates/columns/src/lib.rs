//! Dense codes and sorting for Arrow columns. Loading and reporting both turn values into
//! small integers first, and then group and sort those.

mod interner;
mod key_index;
mod order;
pub mod sorter;
mod texts;

pub use interner::Interner;
pub use key_index::KeyIndex;
pub use order::{Ordinals, sorted_order};
pub use texts::compacted;
