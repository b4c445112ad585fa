//! A stream's definition to its compiled form.

use std::sync::Arc;
use std::time::Duration;

use shukei_model::{Column, Invalid, PaneMode, Project, Stream, Table, Window};

use crate::grouping::Grouping;
use crate::panes::Panes;
use crate::prepare::{Preparation, Step};
use crate::{Route, micros};

pub struct Plan {
    pub name: String,
    pub stream: Stream,
    pub routes: Vec<Route>,
    /// The columns of its panes.
    pub output: Table,
    pub(crate) inputs: Vec<Input>,
    /// The inputs' columns, stacked by name.
    pub(crate) input: Table,
    pub(crate) preparation: Preparation,
    pub(crate) grouping: Option<(Grouping, Panes)>,
    /// Its own, or that of a stream it reads if longer, so that no late pane is lost between them.
    pub(crate) lateness: Duration,
    /// Whether it ever takes a row back.
    pub(crate) withdraws: bool,
}

pub(crate) enum Input {
    Events(Arc<Table>),
    Panes(Arc<Plan>),
}

impl Input {
    fn columns(&self) -> &Table {
        match self {
            Self::Events(table) => table,
            Self::Panes(plan) => &plan.output,
        }
    }

    fn plan(&self) -> Option<&Plan> {
        if let Self::Panes(plan) = self { Some(plan) } else { None }
    }

    fn has_time(&self) -> bool {
        match self {
            Self::Events(table) => table.has_timestamps(),
            Self::Panes(plan) if plan.stream.passes_through() => {
                plan.inputs.iter().all(Self::has_time)
            }
            Self::Panes(plan) => plan.stream.window != Window::Global,
        }
    }
}

impl Plan {
    pub fn new(project: &Project, name: &str) -> Result<Self, Invalid> {
        let stream = project
            .streams
            .get(name)
            .ok_or_else(|| Invalid::unknown("", "stream", name, project.streams.keys()))?;
        let inputs = stream.from.iter().map(|input| match project.upstream(name, input) {
            Some(_) => Ok(Input::Panes(Self::new(project, input)?.into())),
            None => Ok(Input::Events(project.table(input)?.clone())),
        });
        Self::over(project, name, stream, inputs.collect::<Result<_, Invalid>>()?)
            .map_err(|error| error.within(&format!("streams.{name}")))
    }

    /// Checks every stream, and gives each table that a stream fills the columns of its rows.
    pub fn declare_tables(project: &mut Project) -> Result<(), Invalid> {
        for name in project.streams.keys().cloned().collect::<Vec<_>>() {
            for table in Self::new(project, &name)?
                .routes
                .into_iter()
                .filter_map(|route| route.table)
                .filter(|table| table.is_open)
            {
                project.tables.insert(table.name.clone(), table);
            }
        }
        Ok(())
    }

    fn over(
        project: &Project,
        name: &str,
        stream: &Stream,
        inputs: Vec<Input>,
    ) -> Result<Self, Invalid> {
        if let Some(input) =
            inputs.iter().find(|input| stream.window != Window::Global && !input.has_time())
        {
            return Err(Invalid::new(
                "window",
                format!(
                    "`{}` has no `time` that is a timestamp, so only a global window fits it",
                    input.columns().name
                ),
            ));
        }
        let must_undo = inputs.iter().filter_map(Input::plan).any(|plan| plan.withdraws);
        if must_undo && !stream.lookup.is_empty() {
            return Err(Invalid::new(
                "lookup",
                "a row might be taken back after the table has changed; look it up in the first stream",
            ));
        }
        let lateness = inputs
            .iter()
            .filter_map(Input::plan)
            .map(|plan| plan.lateness)
            .fold(stream.allowed_lateness, Duration::max);
        let input = stacked(&inputs)?;
        let mut rows = input.clone();
        let preparation = Preparation::new(project, stream, &mut rows)?;
        let (grouping, output, withdraws) = if stream.passes_through() {
            rows.columns.retain(|name, _| !name.contains('.'));
            (None, Table { name: name.to_owned(), ..rows }, must_undo)
        } else {
            let grouping = Grouping::new(project, stream, &rows, must_undo)?;
            let panes = Panes::new(project, name, stream, &grouping, rows.account)?;
            let fires_again = stream.trigger.early != Default::default() || !lateness.is_zero();
            let output = panes.columns.clone();
            (Some((grouping, panes)), output, fires_again && stream.mode != PaneMode::Discarding)
        };
        let mut plan = Self {
            name: name.to_owned(),
            stream: stream.clone(),
            routes: Vec::new(),
            output,
            inputs,
            input,
            preparation,
            grouping,
            lateness,
            withdraws,
        };
        for (position, output) in stream.to.iter().enumerate() {
            plan.routes.push(
                Route::new(project, &plan, output)
                    .map_err(|error| error.within(&format!("to[{position}]")))?,
            );
        }
        Ok(plan)
    }

    /// It and every stream above it.
    fn lineage(&self) -> Vec<&Self> {
        std::iter::once(self)
            .chain(self.inputs.iter().filter_map(Input::plan).flat_map(Self::lineage))
            .collect()
    }

    fn distinct<'a>(tables: impl Iterator<Item = &'a Arc<Table>>) -> Vec<Arc<Table>> {
        tables
            .map(|table| (&table.name, table.clone()))
            .collect::<indexmap::IndexMap<_, _>>()
            .into_values()
            .collect()
    }

    /// The tables whose events reach it.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let inputs = self.lineage().into_iter().flat_map(|plan| &plan.inputs);
        Self::distinct(
            inputs.filter_map(
                |input| if let Input::Events(table) = input { Some(table) } else { None },
            ),
        )
    }

    pub fn lookup_tables(&self) -> Vec<Arc<Table>> {
        let steps = self.lineage().into_iter().flat_map(|plan| &plan.preparation.steps);
        Self::distinct(steps.filter_map(|(step, _)| {
            if let Step::Lookup(table, _) = step { Some(table) } else { None }
        }))
    }

    /// The most patient of those that it and the streams above it set.
    pub fn watermark(&self) -> shukei_model::Watermark {
        let set = self.lineage().into_iter().filter_map(|plan| plan.stream.watermark);
        set.max_by_key(|watermark| watermark.delay).unwrap_or_default()
    }

    /// How long before the watermark the first event of an open window can be.
    /// `None` if there is no bound.
    pub fn reach(&self) -> Option<i64> {
        let own = match self.stream.window {
            Window::Global => self.stream.passes_through().then_some(0)?,
            Window::Sliding { size, .. } => micros(size + self.lateness),
            Window::Session { .. } => return None,
        };
        self.inputs
            .iter()
            .filter_map(Input::plan)
            .try_fold(own, |most, plan| Some(most.max(own + plan.reach()?)))
    }

    pub fn has_state(&self) -> bool {
        self.lineage().iter().any(|plan| plan.grouping.is_some())
    }

    pub fn partitions(&self) -> u32 {
        self.stream.partitions.map_or(1, u32::from)
    }

    /// It stays the same through the edits that leave stored state valid: of triggers, of the
    /// watermark, and of topics and webhooks. Stored keys are in Arrow's row format, which may
    /// change with its version.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        let tables: Vec<_> = self
            .routes
            .iter()
            .filter_map(|route| Some((&route.table.as_ref()?.name, &route.output.filter)))
            .collect();
        let version = arrow::ARROW_VERSION.split('.').next();
        hasher.update(format!("{version:?} {} {tables:?}", self.partitions()).as_bytes());
        for plan in self.lineage() {
            let Stream {
                from, unnest, lookup, columns, filter, by, window, having, top, mode, ..
            } = &plan.stream;
            let metrics: Vec<_> = plan
                .stream
                .metrics
                .iter()
                .map(|(name, metric)| (name, &metric.sql, metric.decimals))
                .collect();
            let times: Vec<_> = plan.inputs.iter().map(|input| &input.columns().time).collect();
            let kinds: Vec<_> = plan.output.columns.values().map(|column| column.kind).collect();
            let panes = (
                plan.lateness,
                *mode == PaneMode::Discarding,
                plan.inputs.iter().filter_map(Input::plan).any(|plan| plan.withdraws),
            );
            hasher.update(
                format!(
                    "{:?}",
                    (
                        (from, times, unnest, lookup, columns, filter),
                        (by, window, metrics, having, top, kinds, panes)
                    )
                )
                .as_bytes(),
            );
        }
        hasher.finalize().to_hex()[..32].to_owned()
    }
}

fn stacked(inputs: &[Input]) -> Result<Table, Invalid> {
    let first = inputs[0].columns();
    let account = first
        .account
        .clone()
        .filter(|_| inputs.iter().all(|input| input.columns().account == first.account));
    let mut rows = Table { name: first.name.clone(), account, ..Default::default() };
    for (name, column) in inputs.iter().flat_map(|input| &input.columns().columns) {
        let known = rows.columns.entry(name.clone()).or_insert(Column::of(column.kind)).kind;
        if known != column.kind {
            return Err(Invalid::new(
                "from",
                format!("`{name}` is {known} in one input and {} in another", column.kind),
            ));
        }
    }
    Ok(rows)
}
