//! The examples that end each command's `--help`.

const EXAMPLES: &str = "\
demo
demo --accounts 500 --serve
init exports/clicks.csv exports/campaigns.xlsx
check
load clicks logs/*.csv.gz
load stats export.csv --set account_id=1042 --mode replace_days
report ads --fields day,clicks,ctr --account 1042 --range last_7_days --totals
report ads --fields campaign,cost --filter 'device in APP,TV' --sort=-cost -o costs.xlsx
sql 'SELECT day, sum(cost) FROM stats GROUP BY day'
sql 'SELECT * FROM campaigns' --as-of 2026-10-01T06:00:00Z -o campaigns.parquet
datasets --json
close stats 2026-09-30
tables history stats
tables restore stats --version 41
run nightly --date 2026-09-30 --from mart
backfill nightly --from 2026-09-01 --to 2026-09-30
runs list nightly
pipelines list
stream run scores events.jsonl
stream replay scores --from 2026-10-01T06:00:00Z
schedules import schedules.jsonl
schedules run
schedules next daily --count 3
reports list --state dead
reports export out
jobs list --state dead
jobs retry --dead
keys create --account 1042
keys revoke 7
audit --limit 20
bus publish game.plays --message-key arena
bus tail shukei.reports
adopt
serve --listen 0.0.0.0:8080
serve --roles worker
completions bash
schema";

pub fn with_examples(root: clap::Command) -> clap::Command {
    root.mut_subcommands(|command| {
        let own =
            EXAMPLES.lines().filter(|line| line.split(' ').next() == Some(command.get_name()));
        let lines: String = own.map(|line| format!("\n  shukei {line}")).collect();
        command.after_help(format!("Examples:{lines}"))
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let root = crate::Arguments::command();
        for command in root.get_subcommands() {
            assert!(
                EXAMPLES.lines().any(|line| line.split(' ').next() == Some(command.get_name()))
            );
        }
        for line in EXAMPLES.lines() {
            let words = line.split('\'').enumerate().flat_map(|(position, part)| {
                if position % 2 == 0 { part.split_whitespace().collect() } else { vec![part] }
            });
            let parsed = root.clone().try_get_matches_from(std::iter::once("shukei").chain(words));
            assert!(parsed.is_ok(), "{line}: {}", parsed.unwrap_err());
        }
    }
}
