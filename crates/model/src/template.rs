//! Text with `{{ name }}` in it, where a run's values go.

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    /// Each name with the text before it.
    parts: Vec<(String, String)>,
    rest: String,
}

impl TryFrom<String> for Template {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, inside)) = rest.split_once("{{") {
            let (name, after) = inside.split_once("}}").ok_or("`{{` has no closing `}}`")?;
            parts.push((before.to_owned(), name.trim().to_owned()));
            rest = after;
        }
        Ok(Self { parts, rest: rest.to_owned() })
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.fill(|name| Ok::<_, std::fmt::Error>(format!("{{{{ {name} }}}}")))?)
    }
}

impl Template {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(_, name)| name.as_str())
    }

    /// Whether it depends on the run's date.
    pub fn is_dated(&self) -> bool {
        self.names().any(|name| crate::pipeline::DATE_VALUES.contains(&name))
    }

    pub fn fill<E>(&self, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        let mut filled = String::new();
        for (before, name) in &self.parts {
            filled.extend([before, &value(name)?].map(String::as_str));
        }
        Ok(filled + &self.rest)
    }

    /// SQL with what `placeholder` gives for each value. Quotes that people put around a value by
    /// habit are dropped, but one within a longer text is refused, since it could not be bound.
    pub fn to_sql(
        &self,
        mut placeholder: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<String, String> {
        let texts = self.parts.iter().map(|(before, _)| before).chain([&self.rest]);
        let (mut sql, mut texts) = (String::new(), texts.map(String::as_str));
        let mut before = texts.next().unwrap_or_default();
        for (name, mut after) in self.names().zip(texts) {
            if let Some((text, rest)) = before.strip_suffix('\'').zip(after.strip_prefix('\''))
                && !text.ends_with('\'')
                && !ends_in_quotes(&format!("{sql}{text}"))
            {
                let typed =
                    text.trim_end().len().checked_sub(4).and_then(|at| text.split_at_checked(at));
                let typed = typed.filter(|(head, word)| {
                    word.trim_end().eq_ignore_ascii_case("date")
                        && !head.ends_with(|c: char| c.is_alphanumeric() || c == '_')
                });
                (before, after) = (typed.map_or(text, |(head, _)| head), rest);
            }
            sql += before;
            if ends_in_quotes(&sql) {
                return Err(format!(
                    "`{{{{ {name} }}}}` is bound, not pasted, so it cannot be part of a quoted text; write 'text ' || {{{{ {name} }}}}"
                ));
            }
            sql += &placeholder(name)?;
            before = after;
        }
        Ok(sql + before)
    }
}

fn ends_in_quotes(mut sql: &str) -> bool {
    let openings = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
    while let Some((at, opening, closing)) = openings
        .iter()
        .filter_map(|&(opening, closing)| Some((sql.find(opening)?, opening, closing)))
        .min()
    {
        match sql[at + opening.len()..].split_once(closing) {
            Some((_, rest)) => sql = rest,
            None => return opening == closing,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_placeholders_with_or_without_quotes() {
        let sql = |text: &str| {
            Template::try_from(text.to_owned()).unwrap().to_sql(|name| Ok(format!("${name}")))
        };
        let text =
            "-- it's\nselect 'a''b', {{a}}, '{{ b }}', DATE '{{ c }}' where to_date='{{ d }}'";
        assert_eq!(sql(text).unwrap(), "-- it's\nselect 'a''b', $a, $b, $c where to_date=$d");
        for wrong in ["select 'in/{{ a }}'", "select \"{{ a }}\"", "select 'x''{{ a }}''y'"] {
            assert!(sql(wrong).unwrap_err().contains("bound, not pasted"), "{wrong}");
        }
    }
}
