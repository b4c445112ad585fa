use serde::{Deserialize, Serialize};
use shukei_model::Invalid;

const DEFAULT_ITEMS: u32 = 100;
const MOST_ITEMS: u32 = 1000;

/// Which part of a list is wanted. Lists are newest first.
#[derive(Debug, Clone, Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page, or null at the end.
    pub next: Option<String>,
}

/// A list that is short enough to be one page.
impl<T> From<Vec<T>> for Page<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

impl Paging {
    /// The largest page, from `cursor` on.
    pub fn after(cursor: Option<String>) -> Self {
        Self { cursor, limit: Some(MOST_ITEMS) }
    }

    /// The id that items must be below, and how many to fetch: one more than a page, to tell if it is the last.
    pub(crate) fn bounds(&self) -> Result<(Option<i64>, u32), Invalid> {
        let before = self.cursor.as_ref().map(|cursor| {
            cursor.parse().map_err(|_| Invalid::new("cursor", "use the `next` of the page before"))
        });
        match self.limit.unwrap_or(DEFAULT_ITEMS) {
            limit @ 1..=MOST_ITEMS => Ok((before.transpose()?, limit + 1)),
            _ => Err(Invalid::new("limit", format!("a page has 1 to {MOST_ITEMS} items"))),
        }
    }

    pub(crate) fn page<T>(&self, mut items: Vec<T>, id: impl Fn(&T) -> i64) -> Page<T> {
        let limit = self.limit.unwrap_or(DEFAULT_ITEMS) as usize;
        let next = (items.len() > limit).then(|| id(&items[limit - 1]).to_string());
        items.truncate(limit);
        Page { items, next }
    }
}
