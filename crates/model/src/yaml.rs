//! YAML as a JSON value, with the line of every key and `${NAME}` filled in.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{ConfigError, Invalid};

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The line on which each place (`tables.clicks.time`) is written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lines(HashMap<String, u64>);

impl Lines {
    /// A place that is not written, such as a missing key, takes its parent's line.
    pub fn locate(&self, error: Invalid) -> ConfigError {
        let mut place = error.place.as_str();
        while !self.0.contains_key(place) && !place.is_empty() {
            place = &place[..place.rfind(['.', '[']).unwrap_or(0)];
        }
        ConfigError { line: self.0.get(place).copied().unwrap_or(1), error }
    }
}

pub(crate) fn parse(text: &str, environment: Environment) -> Result<(Value, Lines), ConfigError> {
    let mut options = serde_saphyr::Options::default();
    // A column may well be called `no` or `y`.
    options.strict_booleans = true;
    let root: Node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        ConfigError { line, error: Invalid::new("", error.without_snippet().to_string()) }
    })?;
    let mut lines = Lines::default();
    match root.into_value("", &mut lines, environment) {
        Ok(value) => Ok((value, lines)),
        Err(error) => Err(lines.locate(error)),
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(
        self,
        place: &str,
        lines: &mut Lines,
        env: Environment,
    ) -> Result<Value, Invalid> {
        let mut child = |node: Node, place: String, line: u64| {
            lines.0.insert(place.clone(), line);
            node.into_value(&place, lines, env)
        };
        match self {
            Node::Scalar(Value::String(text)) => {
                substitute(&text, env).map(Value::String).map_err(|why| Invalid::new(place, why))
            }
            Node::Scalar(value) => Ok(value),
            Node::List(items) => (items.into_iter().enumerate())
                .map(|(i, item)| child(item.value, format!("{place}[{i}]"), item.referenced.line()))
                .collect(),
            Node::Map(entries) => (entries.into_iter())
                .map(|(key, node)| {
                    let place = format!("{place}.{}", key.value).trim_start_matches('.').to_owned();
                    if key.value.matches(')').count() > key.value.matches('(').count() {
                        let why = "a comma ends a value inside `{...}`; put the SQL in quotes";
                        child(node, place.clone(), key.referenced.line())?;
                        return Err(Invalid::new(place, why));
                    }
                    Ok((key.value, child(node, place, key.referenced.line())?))
                })
                .collect(),
        }
    }
}

/// Fills in `${NAME}` after parsing, so that a variable's value is never read as YAML.
fn substitute(mut text: &str, environment: Environment) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or("`${` has no closing `}`")?;
        filled += before;
        filled += &environment(name).ok_or(format!("the environment has no variable `{name}`"))?;
        text = after;
    }
    Ok(filled + text)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
