//! `ly_api`, which turns on the LY Ads report API.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LyApi {
    /// The dataset whose fields, in upper case, are the API's.
    pub dataset: String,
}

impl LyApi {
    /// A field's name in XML reports: `click_rate` is `clickRate`, and `account_id` is `accountID`.
    pub fn xml_attribute(field: &str) -> String {
        let mut words = field.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| {
            let capitals = if word == "id" { 2 } else { word.ceil_char_boundary(1) };
            name + &word[..capitals].to_uppercase() + &word[capitals..]
        })
    }
}
