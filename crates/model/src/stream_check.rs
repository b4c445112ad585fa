//! What can be checked of streams without their SQL.

use std::sync::Arc;

use crate::table::check_name;
use crate::{Invalid, PaneMode, Project, Stream, Window, limits};

const DAY_SECONDS: u64 = 86_400;

impl Project {
    /// What `name` means in the `from` of `reader`: another stream if there is one, or else a table.
    pub fn upstream(&self, reader: &str, name: &str) -> Option<&Stream> {
        self.streams.get(name).filter(|_| name != reader)
    }

    /// Whether the table's events reach the stream.
    pub fn stream_reads(&self, stream: &str, table: &str) -> bool {
        let reaches = |input: &String| {
            self.upstream(stream, input).map_or(input == table, |_| self.stream_reads(input, table))
        };
        self.streams[stream].from.iter().any(reaches)
    }

    /// Why the table cannot take events, if it cannot.
    pub fn check_takes_events(&self, name: &str) -> Result<(), Invalid> {
        let table = self.table(name)?;
        let joins = self.datasets.values().flat_map(|dataset| &dataset.joins);
        let mut joins = joins.chain(self.streams.values().flat_map(|stream| &stream.lookup));
        let why = if table.is_open || table.is_history || self.writers_of(name).next().is_some() {
            "Shukei fills it itself"
        } else if table.history || joins.any(|join| join.table == name) {
            "it is joined or has a history, and so needs one row for each key; use `load`"
        } else {
            return Ok(());
        };
        Err(Invalid::new("", format!("`{name}` takes no events: {why}")))
    }

    fn writers_of(&self, table: &str) -> impl Iterator<Item = &Stream> {
        let outputs = self
            .streams
            .values()
            .flat_map(|stream| stream.to.iter().map(move |output| (stream, output)));
        outputs
            .filter(move |(_, output)| output.table.as_deref() == Some(table))
            .map(|(stream, _)| stream)
    }

    pub(crate) fn declare_streams_tables(&mut self) {
        for name in self
            .streams
            .values()
            .flat_map(|stream| &stream.to)
            .filter_map(|output| output.table.as_ref())
        {
            let table = Arc::make_mut(self.tables.entry(name.clone()).or_default());
            table.is_open = table.columns.is_empty();
        }
    }

    pub(crate) fn check_streams(&self) -> Result<(), Invalid> {
        for (name, stream) in &self.streams {
            (check_name(name).and_then(|()| self.check_stream(name, stream)))
                .map_err(|error| error.within(&format!("streams.{name}")))?;
        }
        for table in self.tables.values().filter(|table| table.events.from.is_some()) {
            self.check_takes_events(&table.name)
                .map_err(|error| error.within(&format!("tables.{}.events", table.name)))?;
        }
        Ok(())
    }

    fn check_inputs(&self, name: &str, depth: usize) -> Result<(), Invalid> {
        if depth > limits::STREAM_DEPTH {
            return Err(Invalid::new(
                "",
                format!(
                    "streams read each other in a circle, or more than {} deep",
                    limits::STREAM_DEPTH
                ),
            ));
        }
        let from = &self.streams[name].from;
        if from.is_empty()
            || from.iter().enumerate().any(|(position, input)| from[..position].contains(input))
        {
            return Err(Invalid::new("", "name one or more tables or streams, each once"));
        }
        from.iter().try_for_each(|input| match self.upstream(name, input) {
            Some(_) => self.check_inputs(input, depth + 1),
            None if self.tables.contains_key(input) => self.check_takes_events(input),
            None => Err(Invalid::unknown(
                "",
                "table or stream",
                input,
                self.tables.keys().chain(self.streams.keys()),
            )),
        })
    }

    fn check_stream(&self, name: &str, stream: &Stream) -> Result<(), Invalid> {
        self.check_inputs(name, 0).map_err(|error| error.within("from"))?;
        let refuse = |place: &str, why: &str| Err(Invalid::new(place, why));
        for (place, names) in [("unnest", &stream.unnest), ("columns", &stream.columns)] {
            names.keys().try_for_each(|name| {
                check_name(name).map_err(|error| error.within(&format!("{place}.{name}")))
            })?;
        }
        if stream.passes_through()
            && (stream.window != Window::Global
                || stream.having.is_some()
                || stream.top.is_some()
                || stream.partitions.is_some())
        {
            return refuse("", "`window`, `having`, `top` and `partitions` need `metrics` or `by`");
        }
        if let Window::Sliding { size, every } = stream.window
            && !(every..=every * limits::OVERLAPPING_WINDOWS).contains(&size)
        {
            return refuse(
                "window",
                &format!(
                    "`sliding` is 1 to {} times as long as `every`",
                    limits::OVERLAPPING_WINDOWS
                ),
            );
        }
        let start_of_day =
            |month| self.timezone.start_of(jiff::civil::date(2026, month, 1)).as_second();
        if let Window::Sliding { size, every } = stream.window
            && size == every
            && every.as_secs() % DAY_SECONDS == 0
            && every.subsec_nanos() == 0
            && [1, 7].into_iter().any(|month| start_of_day(month) % DAY_SECONDS as i64 != 0)
            && stream.to.iter().any(|output| output.table.is_some())
        {
            let zone = &self.timezone;
            return refuse(
                "window",
                &format!(
                    "its days would be UTC's, but reports on its table would take them for those of {zone}; use `fixed: 15m` or `1h`, and report by day"
                ),
            );
        }
        if stream.top.is_some()
            && (matches!(stream.window, Window::Session { .. })
                || stream.partitions.is_some()
                || stream.mode == PaneMode::Discarding)
        {
            return refuse(
                "top",
                "it ranks all of a window, so it cannot go with sessions, `partitions` or `mode: discarding`",
            );
        }
        if stream.partitions.is_some_and(|partitions| partitions.get() > limits::STREAM_PARTITIONS)
        {
            return refuse("partitions", &format!("at most {}", limits::STREAM_PARTITIONS));
        }
        for (position, output) in stream.to.iter().enumerate() {
            let place = format!("to[{position}]");
            if [&output.table, &output.topic, &output.webhook].into_iter().flatten().count() != 1 {
                return refuse(&place, "an output has one of table, topic and webhook");
            }
            let Some(table) = &output.table else { continue };
            let mut steps = self.pipelines.values().flat_map(|pipeline| &pipeline.steps);
            if self.writers_of(table).count() > 1
                || steps.any(|step| step.action().writes() == Some(table))
            {
                return refuse(
                    &place,
                    &format!("`{table}` has another writer, whose rows a replay would remove"),
                );
            }
        }
        Ok(())
    }
}
