//! A project in a temporary folder, and the binary run on it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

pub const ADS: &str = "
accounts: {table: advertisers, timezone: zone, parent: agency, email: contact}
tables:
  advertisers:
    columns: {id: text, zone: text, agency: text, contact: text}
    key: id
    load: upsert
  stats:
    columns: {day: date, account: text, campaign: int, impressions: int, clicks: int, cost: decimal(2)}
    account: account
    time: day
    load: replace_days
  campaigns:
    columns: {account: text, id: int, name: text}
    account: account
    key: id
    load: upsert
datasets:
  ads:
    table: stats
    joins: {campaigns: campaign}
    dimensions:
      account: account
      campaign: campaign
      name: {sql: campaigns.name, label: {en: Campaign, ja: キャンペーン名}}
    metrics:
      clicks: sum(clicks)
      cost: sum(cost)
      ctr: {sql: 100 * sum(clicks) / sum(impressions), decimals: 2}
      campaigns: count(distinct campaign)
      secret_margin: {sql: sum(cost) * 0.3, internal: true}
  secret_ledger:
    table: stats
    internal: true
    metrics: {cost: sum(cost)}
";
pub const STATS_HEADER: &str = "day,account,campaign,impressions,clicks,cost\n";

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new(definition: &str) -> Self {
        let site = Self::empty();
        site.write("shukei.yaml", definition);
        site
    }

    /// [`ADS`] with two accounts that both have a campaign 7, and `settings` added.
    pub fn with_ads(settings: &str) -> Self {
        let site = Self::new(&format!("{ADS}{settings}"));
        site.load("stats", &format!("{STATS_HEADER}2026-09-29,a,7,10,1,1.50\n2026-09-30,a,7,490,4,2.25\n2026-09-30,a,8,500,5,3.00\n2026-09-30,b,7,100,70,700.00\n"));
        site.load("campaigns", "account,id,name\na,7,Apples\nb,7,Bananas\n");
        site
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn edit(&self, old: &str, new: &str) {
        let definition = std::fs::read_to_string(self.folder().join("shukei.yaml")).unwrap();
        assert!(definition.contains(old));
        self.write("shukei.yaml", definition.replace(old, new));
    }

    /// Words are split at spaces, except between single quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shukei"));
        for (position, part) in line.split('\'').enumerate() {
            if position % 2 == 0 {
                command.args(part.split_whitespace())
            } else {
                command.arg(part)
            };
        }
        command.current_dir(self.folder()).env_remove("SHUKEI_URL").env("NO_PROXY", "127.0.0.1");
        command
    }

    fn output(&self, line: &str, succeeds: bool) -> Output {
        let output = self.command(line).output().unwrap();
        assert_eq!(
            output.status.success(),
            succeeds,
            "shukei {line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output
    }

    /// What a command that must succeed prints as its result.
    pub fn run(&self, line: &str) -> String {
        String::from_utf8(self.output(line, true).stdout).unwrap()
    }

    /// What a command that must succeed says about its work.
    pub fn says(&self, line: &str) -> String {
        String::from_utf8(self.output(line, true).stderr).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, reason: &str) {
        assert_has(&String::from_utf8(self.output(line, false).stderr).unwrap(), reason);
    }

    /// A result's lines after its header.
    pub fn rows(&self, line: &str) -> Vec<String> {
        self.run(line).lines().skip(1).map(str::to_owned).collect()
    }

    pub fn list(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Loads text under a file name of its own.
    pub fn load(&self, table: &str, csv: &str) -> String {
        let name = format!("{}.csv", rand::random::<u32>());
        self.write(&name, csv);
        self.says(&format!("load {table} {name}"))
    }

    pub fn import(&self, schedules: impl IntoIterator<Item = Value>) {
        self.write(
            "schedules.jsonl",
            schedules.into_iter().map(|schedule| format!("{schedule}\n")).collect::<String>(),
        );
        self.run("schedules import schedules.jsonl");
    }

    /// The files of a folder by name, with their content.
    pub fn files(&self, folder: &str) -> Vec<(String, String)> {
        let entries = std::fs::read_dir(self.folder().join(folder))
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().is_file());
        let read = |path| String::from_utf8_lossy_owned(std::fs::read(path).unwrap());
        let mut files: Vec<_> = entries
            .map(|entry| (entry.file_name().into_string().unwrap(), read(entry.path())))
            .collect();
        files.sort();
        files
    }

    /// Every finished report's file, by the name of its schedule.
    pub fn exported(&self) -> Vec<(String, String)> {
        let folder = format!("export{}", rand::random::<u32>());
        self.run(&format!("reports export {folder}"));
        self.files(&folder)
            .into_iter()
            .map(|(name, content)| (name.split('_').next().unwrap().to_owned(), content))
            .collect()
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn terminate(process: &std::process::Child) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", process.id())])
            .status()
            .unwrap()
            .success()
    );
}
