use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{BusError, MOST_MESSAGE_BYTES, Result};

/// With a group's name and a suffix, it is still within every broker's limit.
const MOST_NAME_BYTES: usize = 100;
const MOST_HEADER_BYTES: usize = 8192;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    /// An ordered group gets the messages that share a key in the order of their publishing.
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(key: Option<String>, body: impl Into<Vec<u8>>) -> Self {
        Self { key, headers: BTreeMap::new(), body: body.into() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let texts = self.headers.iter().flat_map(|(name, value)| [name, value]).chain(&self.key);
        if self.body.len() > MOST_MESSAGE_BYTES
            || texts.map(String::len).sum::<usize>() > MOST_HEADER_BYTES
            || self.headers.keys().any(|name| name.len() > MOST_NAME_BYTES)
        {
            return Err(BusError::Refused(format!(
                "a message is at most {MOST_MESSAGE_BYTES} bytes, and its key and headers {MOST_HEADER_BYTES}"
            )));
        }
        Ok(())
    }
}

/// A message where the broker keeps it.
#[derive(Debug, Clone)]
pub struct Record {
    /// In the broker's own spelling, for [`Start::Offset`].
    pub offset: String,
    pub at: Option<Timestamp>,
    pub message: Message,
}

/// The first message to read.
#[derive(Debug, Clone, PartialEq)]
pub enum Start {
    First,
    Offset(String),
    Time(Timestamp),
    /// The next that is published.
    Next,
}

pub(crate) fn not_an_offset(offset: &str, example: &str) -> BusError {
    BusError::Refused(format!("`{offset}` is not an offset of this broker, such as {example}"))
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub(crate) name: String,
    pub(crate) is_replayed: bool,
}

impl Destination {
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self { name: checked(name, "._-", 2 * MOST_NAME_BYTES + 5)?, is_replayed: true })
    }

    /// Nobody will replay its messages, so a broker need keep them only for its groups.
    pub fn transient(self) -> Self {
        Self { is_replayed: false, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn group(&self, name: &str) -> Result<Group> {
        checked(&self.name, "._-", MOST_NAME_BYTES)?;
        let name = checked(name, "_-", MOST_NAME_BYTES)?;
        Ok(Group { destination: self.clone(), name, is_ordered: true, prefetch: 100 })
    }
}

#[derive(Debug, Clone)]
pub struct Group {
    pub destination: Destination,
    pub name: String,
    /// Without order, a broker can spread messages over more members. Every member must agree.
    pub is_ordered: bool,
    /// How many unacknowledged messages this member may hold.
    pub prefetch: u16,
}

impl Group {
    /// Unique among all destinations, since a group's name has no dot.
    pub(crate) fn full_name(&self) -> String {
        format!("{}.{}", self.destination.name, self.name)
    }

    pub fn dead_letters(&self) -> Destination {
        Destination { name: format!("{}.dlq", self.full_name()), is_replayed: true }
    }
}

fn checked(name: &str, marks: &str, most_bytes: usize) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if is_plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= most_bytes
    {
        return Ok(name.to_owned());
    }
    Err(BusError::Refused(format!(
        "{name:?} is not a name of up to {most_bytes} ASCII letters, digits and `{marks}`"
    )))
}
