//! Errors that name their place, and the suggestions that go with them.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Input that is wrong, and where: `filters[0].field` or `tables.clicks.time`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Invalid {
    pub place: String,
    pub message: String,
}

impl Invalid {
    pub fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self { place: place.into(), message: message.into() }
    }

    /// `name` is not among the `known` things of its `kind`.
    pub fn unknown<S: AsRef<str>>(
        place: impl Into<String>,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        Self::new(place, format!("there is no {kind} `{name}`{}", suggest(name, known)))
    }

    /// The same error, seen from the object that holds its place.
    pub fn within(mut self, parent: &str) -> Self {
        self.place = match self.place.as_str() {
            "" => parent.to_owned(),
            place => format!("{parent}.{place}"),
        };
        self
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.as_str() {
            "" => f.write_str(&self.message),
            place => write!(f, "{place}: {}", self.message),
        }
    }
}

/// The end of a sentence about a wrong name: the nearest right one, or else the choices.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 30;
    let known: Vec<S> = known.into_iter().collect();
    let name: String = name.to_lowercase().chars().take(100).collect();
    let nearest = known
        .iter()
        .map(|right| {
            let right = right.as_ref();
            (strsim::normalized_damerau_levenshtein(&name, &right.to_lowercase()), right)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        None => String::new(),
        Some((likeness, right)) if likeness >= 0.5 => format!("; did you mean `{right}`?"),
        Some(_) => {
            let listed: Vec<_> = known.iter().take(LISTED).map(AsRef::as_ref).collect();
            let more = if known.len() > LISTED { ", ..." } else { "" };
            format!("; the choices are {}{more}", listed.join(", "))
        }
    }
}

/// Such as "1 row" or "50,000 reports".
pub fn count(number: u64, noun: &str) -> String {
    let mut digits = number.to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
    format!("{digits} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Reads a request, naming the member that is wrong.
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    // Tracking the path is slow, so only input that fails pays for it.
    serde_json::from_slice(json).map_err(|untracked| {
        let mut again = serde_json::Deserializer::from_slice(json);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(error) if error.inner().is_data() => explain(error),
            _ => Invalid::new("", format!("this is not valid JSON: {untracked}")),
        }
    })
}

/// Reads one of an enum's words, such as `last_7_days`.
pub fn from_word<T: DeserializeOwned>(word: &str) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(serde_json::Value::from(word)).map_err(explain)
}

/// How an enum's value is spelled in requests and in `shukei.yaml`.
pub fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`" as a suggestion.
pub(crate) fn explain(error: serde_path_to_error::Error<serde_json::Error>) -> Invalid {
    let place = error.path().to_string();
    let place = if place == "." { String::new() } else { place };
    let message = error.inner().to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(before, _)| before);
    let mut quoted = message.split('`').skip(1).step_by(2);
    let kind = match message.split(" `").next() {
        Some("unknown field") => "key",
        Some("unknown variant") => "choice",
        _ => return Invalid::new(place, message),
    };
    let name = quoted.next().unwrap_or_default();
    Invalid::new(place, format!("unknown {kind} `{name}`{}", suggest(name, quoted)))
}
