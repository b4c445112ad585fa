//! Guesses as a commented `shukei.yaml`.

use std::fmt::Write;

use shukei_expr::identifier;
use shukei_model::{ColumnType, Zone, word};

use super::guess::{Column, Dating, Guess, Role};
use super::vocabulary::CURRENCIES;

pub fn project(guesses: &[Guess], zone: &Zone) -> String {
    let mut text = format!(
        "# Written by `shukei init`. The comments say what was guessed.\ntimezone: {zone}  # of days, and of times that name no zone\n\ntables:\n"
    );
    guesses.iter().for_each(|guess| table(guess, &mut text));
    text += "\ndatasets:\n";
    guesses.iter().for_each(|guess| dataset(guess, &mut text));
    text
}

/// Any text as a YAML string. A header's `${...}` must not read the environment.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " _.()/*".contains(c))
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf"]
            .contains(&&*text.to_lowercase());
    if is_plain {
        text.to_owned()
    } else {
        serde_json::Value::from(text.replace("${", "$ {")).to_string()
    }
}

/// `name: value`, or with more to say, `name: {key: value, ...}`.
fn entry(name: &str, members: &[(&str, Option<String>)]) -> String {
    let given: Vec<_> =
        members.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect();
    match given.as_slice() {
        [(_, only)] => format!("{}: {only}", scalar(name)),
        _ => format!(
            "{}: {{{}}}",
            scalar(name),
            given
                .iter()
                .map(|(key, value)| format!("{key}: {value}"))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    }
}

/// The header, if it says more than the name does.
fn header(column: &Column) -> Option<String> {
    (column.header != column.name).then(|| scalar(&column.header))
}

fn table(guess: &Guess, text: &mut String) {
    let name = |column: usize| scalar(&guess.columns[column].name);
    let mut line = |line: &str| _ = writeln!(text, "  {line}");
    line(&format!("{}:", scalar(&guess.name)));
    line("  columns:");
    for column in &guess.columns {
        let from = header(column)
            .filter(|_| column.header.to_lowercase().replace(' ', "_") != column.name);
        let members = [
            ("type", Some(column.kind.to_string())),
            ("from", from),
            ("format", column.format.as_deref().map(scalar)),
        ];
        column.ambiguity.iter().for_each(|why| line(&format!("    # To settle: the file {why}")));
        line(&format!("    {}", entry(&column.name, &members)));
    }
    match guess.account {
        Some(account) => line(&format!("  account: {}  # guessed from its header", name(account))),
        None => {
            line(
                "  # No account column was found, so all rows count as one account's. For several, add the",
            );
            line(
                "  # column `account: text` and `account: account`, and load with `--set account=NAME`.",
            );
        }
    }
    let periods = "  load: replace_periods  # an export of the same period replaces it; one that overlaps it is refused";
    match guess.dating {
        Dating::Time(time) => {
            line(&format!("  time: {}  # guessed from its header and values", name(time)));
            line(
                "  load: replace_days  # an export replaces the days that it holds, so overlaps never count twice",
            );
            if guess.columns[time].kind == ColumnType::Timestamp {
                line(
                    "  # If a file may hold only part of a day, as an hourly log does, use `load: append` instead.",
                );
            }
        }
        Dating::Period { start, end, .. } if start == end => {
            line(&format!(
                "  period: [{0}, {0}]  # a range takes the rows whose {0} starts within it",
                name(start)
            ));
            line(periods);
        }
        Dating::Period { start, end, .. } => {
            line(&format!(
                "  period: [{}, {}]  # the days that each row covers",
                name(start),
                name(end)
            ));
            line(periods);
        }
        Dating::Title => {
            line(
                "  period: title  # the rows have no day, but a line above the header names their period",
            );
            line(periods);
        }
        Dating::None => line(
            "  load: replace  # no day or period was found, so each load replaces all the rows",
        ),
    }
    let file = &guess.file;
    let settings = [
        ("encoding", file.encoding.as_deref().map(scalar)),
        ("decimal", file.decimal.as_ref().map(word)),
        ("sheet", file.sheet.as_deref().map(scalar)),
        ("totals", file.totals.map(|totals| totals.to_string())),
    ];
    let settings: Vec<String> = settings
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}: {}", value?)))
        .collect();
    if !settings.is_empty() {
        line(&format!("  file: {{{}}}", settings.join(", ")));
    }
}

fn dataset(guess: &Guess, text: &mut String) {
    let mut line = |line: &str| _ = writeln!(text, "  {line}");
    let unit = |wanted| {
        guess
            .find(wanted, |column| column.kind == ColumnType::Text)
            .map(|column| scalar(&guess.columns[column].name))
    };
    let currency = |is_money: bool| unit(CURRENCIES).filter(|_| is_money);
    line(&format!("{}:", scalar(&guess.name)));
    line(&format!("  table: {}", scalar(&guess.name)));

    let mut dimensions: Vec<String> = guess
        .dimensions()
        .map(|column| {
            entry(
                &column.name,
                &[("sql", Some(scalar(&identifier(&column.name)))), ("label", header(column))],
            )
        })
        .collect();
    if let Dating::Period { start, is_daily: true, .. } = guess.dating
        && guess.find("day", |_| true).is_none()
    {
        dimensions.insert(
            0,
            format!("day: {}  # each row covers one day", scalar(&guess.columns[start].name)),
        );
    }
    if !dimensions.is_empty() {
        line("  dimensions:");
        dimensions.iter().for_each(|dimension| line(&format!("    {dimension}")));
    }

    line("  metrics:");
    line(&format!("    {}: count(*)", guess.row_count()));
    let sum = |column: &Column| Some(scalar(&format!("sum({})", identifier(&column.name))));
    for column in &guess.columns {
        if let Role::Sum { is_money } = column.role {
            // Meta's results are clicks in one campaign and purchases in the next.
            let unit = if column.name == "results" {
                unit("result_indicator|result_type")
            } else {
                currency(is_money)
            };
            line(&format!(
                "    {}",
                entry(
                    &column.name,
                    &[("sql", sum(column)), ("unit", unit), ("label", header(column))]
                )
            ));
        }
    }
    for ratio in guess.ratios() {
        let members = [
            ("sql", Some(scalar(&ratio.sql))),
            ("decimals", Some("2".to_owned())),
            ("unit", currency(ratio.is_money)),
            ("label", Some(scalar(ratio.label))),
        ];
        line(&format!("    {}", entry(ratio.name, &members)));
    }
    let with_role = |role| guess.columns.iter().filter(move |column| column.role == role);
    let not_summed: Vec<&str> = with_role(Role::NoSum).map(|column| column.name.as_str()).collect();
    if !not_summed.is_empty() {
        line(&format!(
            "    # Rates, averages, reach and settings do not add up, so these have no sum: {}",
            not_summed.join(", ")
        ));
    }
    if with_role(Role::Unsure).next().is_some() {
        line("    # The headers of these do not say whether they add up. Uncomment those that do:");
        with_role(Role::Unsure).for_each(|column| {
            line(&format!(
                "    # {}",
                entry(&format!("total_{}", column.name), &[("sql", sum(column))])
            ))
        });
    }
}
