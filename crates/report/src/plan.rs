//! A request, checked against its dataset. It says what to compute, and nothing of how.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shukei_expr::{Dataset, Field, Kernel};
use shukei_formats::write::{Heading, WriteOptions};
use shukei_lake::{AccountId, Whose};
use shukei_model::{Days, Invalid, ReportRequest, Shift, Zone};

use crate::predicate::Predicate;
use crate::{Audience, Catalog, Pins};

/// What a request leaves to the moment and to the caller.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// `None` is every account.
    pub accounts: Option<Vec<String>>,
    /// Those of them that have clients, and may well have no rows of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agencies: Vec<String>,
    pub days: Days,
    pub zone: Zone,
}

impl Scope {
    pub fn whose(&self) -> Whose<'_> {
        self.accounts.as_deref().map_or(Whose::Everyone, |accounts| Whose::Accounts {
            accounts,
            agencies: &self.agencies,
        })
    }
}

/// A position among a plan's dimensions or its metrics.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Slot {
    Dimension(usize),
    Metric(usize),
}

pub struct Plan {
    pub dataset: Arc<Dataset>,
    pub scope: Scope,
    pub pins: Pins,
    /// The range to compare with, and what moves its days onto the report's.
    pub earlier: Option<(Days, Shift)>,
    pub headings: Vec<Heading>,
    /// The column that labels the total row, if there is one.
    pub total_label: Option<usize>,
    pub output: WriteOptions,
    /// The grouping, as row expressions.
    pub(crate) dimensions: Vec<usize>,
    /// The dataset's metrics that are shown, filtered on or sorted by.
    pub(crate) metrics: Vec<usize>,
    pub(crate) columns: Vec<Slot>,
    /// On row expressions.
    pub(crate) row_filters: Vec<(usize, Predicate)>,
    /// On positions in `metrics`.
    pub(crate) group_filters: Vec<(usize, Predicate)>,
    /// The whole order, each key with whether it descends: the request's, then every dimension.
    pub(crate) order: Vec<(Slot, bool)>,
    pub(crate) limit: Option<usize>,
    /// The dataset's aggregates that the metrics read, in order.
    pub(crate) aggregates: Vec<usize>,
    /// Every row expression that the report reads.
    pub(crate) row_exprs: Vec<usize>,
}

enum Named {
    /// By its row expression.
    Dimension(usize),
    Metric(usize),
}

impl Plan {
    pub fn new(
        catalog: &Catalog,
        audience: Audience,
        request: &ReportRequest,
        scope: Scope,
    ) -> Result<Self, Invalid> {
        request.check()?;
        let dataset = catalog.dataset(&request.dataset, audience, request.compare.is_some())?;
        check_scope(&dataset, &scope, request)?;
        // An earlier version may hold rows that were taken back because they were not this customer's.
        if request.as_of.is_some() && audience == Audience::Customer {
            return Err(Invalid::new("as_of", "it needs an admin key"));
        }
        let true_at = dataset
            .joins
            .iter()
            .any(|join| join.is_historical)
            .then(|| scope.zone.end_of(scope.days.to));
        let mut plan = Self {
            dataset: dataset.clone(),
            pins: Pins { as_of: request.as_of, versions: None, true_at },
            earlier: request.compare.map(|compare| scope.days.earlier(compare)),
            scope,
            headings: Vec::with_capacity(request.fields.len()),
            total_label: None,
            output: WriteOptions::of(request),
            dimensions: Vec::new(),
            metrics: Vec::new(),
            columns: Vec::with_capacity(request.fields.len()),
            row_filters: Vec::new(),
            group_filters: Vec::new(),
            order: Vec::new(),
            aggregates: Vec::new(),
            row_exprs: Vec::new(),
            limit: request.limit.map(|limit| limit as usize),
        };
        plan.add_fields(&dataset, audience, request)?;
        for (position, filter) in request.filters.iter().enumerate() {
            let within = |error: Invalid| error.within(&format!("filters[{position}]"));
            let (named, field) = find(&dataset, audience, &filter.field)
                .map_err(|error| within(error.within("field")))?;
            let predicate =
                Predicate::new(filter, &field.data_type, &plan.scope.zone).map_err(within)?;
            match named {
                Named::Dimension(row_expr) => plan.row_filters.push((row_expr, predicate)),
                Named::Metric(metric) => {
                    plan.group_filters.push((position_in(&mut plan.metrics, metric), predicate))
                }
            }
        }
        for (position, key) in request.sort.iter().enumerate() {
            plan.add_sort_key(&dataset, audience, key)
                .map_err(|error| error.within(&format!("sort[{position}]")))?;
        }
        let unsorted = (0..plan.dimensions.len())
            .map(Slot::Dimension)
            .filter(|slot| plan.order.iter().all(|key| key.0 != *slot));
        plan.order.extend(unsorted.map(|slot| (slot, false)).collect::<Vec<_>>());
        // Without a dimension, the report's one row is its total already.
        plan.total_label = plan
            .columns
            .iter()
            .position(|slot| matches!(slot, Slot::Dimension(_)))
            .filter(|_| request.totals);
        plan.aggregates = sorted(
            plan.metrics
                .iter()
                .flat_map(|&metric| &dataset.metrics[metric].expression.inputs)
                .copied(),
        );
        let aggregated =
            plan.aggregates.iter().flat_map(|&aggregate| dataset.aggregates[aggregate].row_exprs());
        let filtered = plan.row_filters.iter().map(|filter| filter.0);
        plan.row_exprs = sorted(plan.dimensions.iter().copied().chain(filtered).chain(aggregated));
        Ok(plan)
    }

    fn add_fields(
        &mut self,
        dataset: &Dataset,
        audience: Audience,
        request: &ReportRequest,
    ) -> Result<(), Invalid> {
        for (position, name) in request.fields.iter().enumerate() {
            let place = || format!("fields[{position}]");
            if request.fields[..position].contains(name) {
                return Err(Invalid::new(place(), format!("`{name}` is named twice")));
            }
            let (named, field) =
                find(dataset, audience, name).map_err(|error| error.within(&place()))?;
            let metric = match named {
                Named::Metric(metric) => metric,
                Named::Dimension(_)
                    if self.earlier.is_some()
                        && matches!(&**name, "period_start" | "period_end") =>
                {
                    return Err(Invalid::new(
                        place(),
                        format!("a comparison cannot be split by `{name}`"),
                    ));
                }
                Named::Dimension(row_expr) => {
                    let slot = Slot::Dimension(position_in(&mut self.dimensions, row_expr));
                    self.add_column(slot, field, request);
                    continue;
                }
            };
            // Naming some of a metric's comparisons shows those alone.
            let comparisons = &dataset.metrics[metric].comparisons;
            let chosen = comparisons
                .iter()
                .any(|&other| request.fields.contains(&dataset.metrics[other].field.name));
            for &metric in std::iter::once(&metric).chain(comparisons.iter().filter(|_| !chosen)) {
                let slot = Slot::Metric(position_in(&mut self.metrics, metric));
                self.add_column(slot, &dataset.metrics[metric].field, request);
            }
        }
        Ok(())
    }

    fn add_column(&mut self, slot: Slot, field: &Field, request: &ReportRequest) {
        let mut name = request
            .language
            .and_then(|language| field.label.get(language))
            .unwrap_or(&field.name)
            .to_owned();
        if request.language.is_some() && self.headings.iter().any(|heading| heading.name == name) {
            name = format!("{name} ({})", field.name);
        }
        self.columns.push(slot);
        self.headings.push(Heading {
            name,
            data_type: field.data_type.clone(),
            is_dimension: matches!(slot, Slot::Dimension(_)),
        });
    }

    fn add_sort_key(
        &mut self,
        dataset: &Dataset,
        audience: Audience,
        key: &str,
    ) -> Result<(), Invalid> {
        let name = key.trim_prefix('-');
        let slot = match find(dataset, audience, name)?.0 {
            Named::Metric(metric) => Slot::Metric(position_in(&mut self.metrics, metric)),
            Named::Dimension(row_expr) => {
                let shown = self.dimensions.iter().position(|&shown| shown == row_expr);
                Slot::Dimension(shown.ok_or_else(|| {
                    Invalid::new(
                        "",
                        format!("to sort by the dimension `{name}`, add it to the fields"),
                    )
                })?)
            }
        };
        if self.order.iter().all(|key| key.0 != slot) {
            self.order.push((slot, key.starts_with('-')));
        }
        Ok(())
    }

    /// The tables whose days must be complete for the report to be: its facts, and what it joins by day.
    pub fn dated_tables(&self) -> impl Iterator<Item = &Arc<shukei_model::Table>> {
        let joined = self.dataset.joins.iter().map(|join| &join.table);
        let by_day = joined.filter(|table| {
            table
                .time
                .as_ref()
                .is_some_and(|time| table.key.contains(time) && !table.has_timestamps())
        });
        self.dataset.facts.iter().filter(|table| table.range_column().is_some()).chain(by_day)
    }

    /// How each of its aggregates is computed.
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.aggregates.iter().map(|&aggregate| &self.dataset.aggregates[aggregate].kernel)
    }

    /// The report's range, then any that it is compared with.
    pub(crate) fn eras(&self) -> impl Iterator<Item = (Days, Shift)> {
        std::iter::once((self.scope.days, Shift::NONE)).chain(self.earlier)
    }

    /// The report's days, with any that it is compared with, as `table` stores them.
    pub(crate) fn times_in(&self, table: &shukei_model::Table) -> std::ops::RangeInclusive<i64> {
        let days = self.eras().map(|(days, _)| days).fold(self.scope.days, Days::span);
        shukei_lake::time_bounds(table, days, &self.scope.zone)
    }

    pub(crate) fn selection_in(&self, table: &shukei_model::Table) -> shukei_lake::Selection {
        shukei_lake::Selection { accounts: self.accounts_in(table), times: self.times_in(table) }
    }

    /// The report's accounts as `table` stores them, sorted. `None` is all of its rows.
    pub(crate) fn accounts_in(&self, table: &shukei_model::Table) -> Option<Vec<AccountId>> {
        let accounts = self.scope.accounts.as_ref().filter(|_| table.account.is_some())?;
        Some(sorted(accounts.iter().filter_map(|account| AccountId::parse(account, table))))
    }
}

pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_unstable();
    items.dedup();
    items
}

fn position_in(list: &mut Vec<usize>, item: usize) -> usize {
    list.iter().position(|&known| known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn find<'a>(
    dataset: &'a Dataset,
    audience: Audience,
    name: &str,
) -> Result<(Named, &'a Field), Invalid> {
    let dimension =
        dataset.dimensions.get(name).map(|found| (Named::Dimension(found.row_expr), &found.field));
    let metric = || {
        dataset
            .metrics
            .get_full(name)
            .map(|(position, _, found)| (Named::Metric(position), &found.field))
    };
    dimension.or_else(metric).filter(|(_, field)| audience.sees(field)).ok_or_else(|| {
        let fields = dataset
            .dimensions
            .values()
            .map(|known| &known.field)
            .chain(dataset.metrics.values().map(|known| &known.field));
        Invalid::unknown(
            "",
            "field",
            name,
            fields.filter(|field| audience.sees(field)).map(|field| &field.name),
        )
    })
}

fn check_scope(dataset: &Dataset, scope: &Scope, request: &ReportRequest) -> Result<(), Invalid> {
    let name = &dataset.name;
    if scope.days != Days::ALL && !dataset.has_time() {
        return Err(Invalid::new(
            "range",
            format!("`{name}` has no `time`, so it can be reported on only for all time"),
        ));
    }
    if scope.accounts.is_some() && !dataset.has_accounts() {
        return Err(Invalid::new("accounts", format!("the rows of `{name}` belong to no account")));
    }
    if let Some(shukei_model::Accounts::Only(accounts)) = &request.accounts
        && let Some(odd) = accounts.iter().find(|account| {
            dataset.facts.iter().all(|table| AccountId::parse(account, table).is_none())
        })
    {
        return Err(Invalid::new(
            "accounts",
            format!("the accounts of `{name}` are whole numbers, which {odd:?} is not"),
        ));
    }
    Ok(())
}
