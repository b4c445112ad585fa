use shukei_lake::{Load, LoadOptions};
use shukei_model::LoadStep;

use crate::files::{Pattern, Places};
use crate::{Context, Done, Result, StepError};

impl Context<'_> {
    pub(crate) fn load(&self, step: &LoadStep) -> Result<Done> {
        let (table, zone, parameters) =
            (self.table(&step.into)?, &self.project().timezone, self.parameters);
        let own_file = "{{ file }}".to_owned().try_into().expect("it is a template");
        let files = step.files.as_ref().unwrap_or(&own_file);
        let places =
            Places { project: self.project(), folder: self.folder, scratch: self.lake.scratch() };
        let mut found =
            places.find(&Pattern::new(&parameters.fill(files, zone, Pattern::escape)?)?)?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        if found.is_empty() {
            let why = format!("there is no file {}", parameters.fill(files, zone, str::to_owned)?);
            return if step.optional {
                Ok(Done { note: Some(why), ..Default::default() })
            } else {
                Err(StepError::Unavailable(why))
            };
        }
        let (inputs, _copies) = places.open(&found)?;
        let set = step.set.iter().map(|(column, value)| {
            Ok((column.clone(), parameters.fill(value, zone, str::to_owned)?))
        });
        let options = &LoadOptions {
            mode: step.mode,
            on_change: step.on_change,
            set: set.collect::<Result<_>>()?,
            max_bad_rows: step.max_bad_rows,
            once: true,
            figures: if inputs.len() > 1 {
                self.catalog.figures_of(table)
            } else {
                Default::default()
            },
            parts: false,
        };
        let outcome = self.lake.load(&Load {
            table,
            zone,
            inputs: &inputs,
            options,
            progress: &Default::default(),
        })?;
        let bad_rows: usize = outcome.files.iter().map(|(_, summary)| summary.bad_rows.len()).sum();
        let notes =
            [(outcome.skipped.len(), "files loaded before"), (bad_rows, "bad rows left out")];
        let notes: Vec<_> = notes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{what}: {count}"))
            .collect();
        Ok(Done {
            note: Some(notes.join("; ")).filter(|note| !note.is_empty()),
            ..Done::of(outcome)
        })
    }
}
