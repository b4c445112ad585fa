//! Writes a `shukei.yaml` from sample files.

mod guess;
mod vocabulary;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use guess::{Guess, Sample};
use shukei_formats::read::{Input, profile};
use shukei_model::count;
use shukei_model::{DecimalMark, FileOptions, Project, Zone, from_word};

#[derive(clap::Args)]
pub struct Init {
    /// Exports or logs. Files with the same header share a table
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Of text files that are not Unicode, such as shift_jis
    #[arg(long)]
    encoding: Option<String>,
    /// How dates such as 01/02/2025 are meant: %d/%m/%Y or %m/%d/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// What separates the fraction in numbers such as 1.234: point or comma
    #[arg(long, value_parser = from_word::<DecimalMark>)]
    decimal: Option<DecimalMark>,
    /// The sheet of a workbook that has several
    #[arg(long)]
    sheet: Option<String>,
    /// Whether a row labelled as a total is the export's own, where the file does not show it
    #[arg(long, value_name = "BOOL")]
    totals: Option<bool>,
    /// Of the project's days
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    timezone: Zone,
    /// Replace a shukei.yaml that is already there
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self, folder: &Path) -> Result<()> {
        let path = folder.join(Project::FILE_NAME);
        if path.exists() && !self.force {
            bail!("{} is already there; pass `--force` to replace it", path.display());
        }
        let file = FileOptions {
            encoding: self.encoding,
            decimal: self.decimal,
            sheet: self.sheet,
            totals: self.totals,
            ..Default::default()
        };
        file.check()?;
        let mut samples = Vec::new();
        for path in self.files {
            let profile = profile(&Input::open(&path)?, &file)
                .map_err(|error| anyhow::anyhow!(with_flags(&error.to_string())))?;
            samples.push(Sample { path, profile });
        }
        let guesses = Guess::from_samples(samples, &file, self.date_format.as_deref())?;
        let text = yaml::project(&guesses, &self.timezone);
        Project::parse(&text, &|_| None)?;
        std::fs::create_dir_all(folder)?;
        std::fs::write(&path, text)?;

        eprintln!(
            "Wrote {} with {}. Its comments say what was guessed.",
            path.display(),
            count(guesses.len() as u64, "table")
        );
        let shukei = if folder == Path::new(".") {
            "shukei".to_owned()
        } else {
            format!("shukei -C {}", for_shell(folder))
        };
        for guess in &guesses {
            for (column, why) in
                guess.columns.iter().filter_map(|column| Some((column, column.ambiguity.as_ref()?)))
            {
                eprintln!(
                    "\nwarning: `{}.{}` {why}. Until then `load` refuses the file.",
                    guess.name, column.name
                );
            }
            let files: Vec<String> = guess.files.iter().map(|file| for_shell(file)).collect();
            eprintln!("\n  {shukei} load {} {}", guess.name, files.join(" "));
            eprintln!(
                "  {shukei} report {} --fields {} --totals",
                guess.name,
                guess.example_fields().join(",")
            );
        }
        Ok(())
    }
}

/// There is no `shukei.yaml` yet, so advice to set `file: {sheet: NAME}` becomes `--sheet NAME`.
fn with_flags(advice: &str) -> String {
    let mut parts = advice.split("`file: {");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, rest| text + "`--" + &rest.replacen(':', "", 1).replacen("}`", "`", 1))
}

fn for_shell(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
