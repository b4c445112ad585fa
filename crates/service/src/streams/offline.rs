//! Streams over files or a script, which deliver nothing.

use std::io::Write;
use std::sync::Arc;

use shukei_formats::read::Input;
use shukei_model::{Invalid, count};
use shukei_stream::{Files, Flow, JsonLines, Plan, Script, Source};

use crate::{Caller, Download, Result, Service, ServiceError};

/// What a stream is tried on.
pub enum Trial {
    /// Each with its table, which may be left out if the stream reads only one.
    Files(Vec<(Option<String>, Input)>),
    Script {
        name: String,
        text: String,
        closes: bool,
    },
}

impl Trial {
    pub fn source(self, plan: &Plan) -> Result<Box<dyn Source>> {
        let files = match self {
            Self::Files(files) => files,
            Self::Script { name, text, closes } => {
                return Ok(Box::new(Script::parse(plan, &name, &text, closes)?));
            }
        };
        let (tables, mut inputs) = (plan.tables(), Vec::new());
        for (name, input) in files {
            let table = match (name, tables.as_slice()) {
                (Some(name), _) => {
                    tables.iter().find(|table| table.name == name).ok_or_else(|| {
                        Invalid::unknown("", "table", &name, tables.iter().map(|table| &table.name))
                    })?
                }
                (None, [only]) => only,
                (None, _) => {
                    let (stream, table, file) = (&plan.name, &tables[0].name, input.name());
                    let why = format!(
                        "{stream} reads several tables, so say whose each file is, as in {table}={file}"
                    );
                    return Err(Invalid::new("", why).into());
                }
            };
            inputs.push((table.clone(), input));
        }
        Ok(Box::new(Files::read(&inputs)?))
    }
}

impl Service {
    pub fn plan_stream(&self, caller: &Caller, name: &str) -> Result<Arc<Plan>> {
        caller.require_admin()?;
        self.stream_plan(name).map_err(ServiceError::of_input)
    }

    /// Writes the panes as JSON Lines, and says how many events were late. This blocks.
    pub fn try_stream(&self, plan: Arc<Plan>, trial: Trial, out: impl Write + Send) -> Result<u64> {
        let (mut flow, mut lines) = (Flow::new(plan.clone()), JsonLines(out));
        self.refresh_lookups(&plan, &mut flow, &mut Vec::new())?;
        flow.run(&mut *trial.source(&plan)?, &mut lines)?;
        lines.0.flush()?;
        let (late, failed): (Vec<_>, Vec<_>) =
            flow.left_out.iter().partition(|(why, _)| why == Flow::LATE);
        match failed.first() {
            Some((why, _)) => Err(ServiceError::Broken(format!(
                "the panes leave out {}, on which the stream's SQL failed: {why}",
                count(failed.len() as u64, "event")
            ))),
            None => Ok(late.iter().map(|(_, rows)| rows.num_rows() as u64).sum()),
        }
    }

    /// The same, as a file.
    pub async fn panes_file(&self, plan: Arc<Plan>, trial: Trial) -> Result<(Download, u64)> {
        let trying = self.blocking(move |service| {
            let (mut late, file) =
                (0, (format!("{}.jsonl", plan.name), "application/jsonl".into()));
            let write =
                |out: &mut _| service.try_stream(plan, trial, out).map(|count| late = count);
            service.spool(file, write).map(|file| (file, late))
        });
        trying.await.map_err(ServiceError::of_input)
    }
}
