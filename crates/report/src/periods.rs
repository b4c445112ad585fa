//! A row that spans a period cannot be split, so a range must take all of it or none.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Date32Type;
use shukei_lake::Selection;
use shukei_model::{Days, date_of_day};

use crate::{Plan, ReportError, Result, Tables};

pub(crate) fn check(plan: &Plan, tables: &Tables) -> Result<()> {
    let is_by_day = || {
        let mut roots =
            plan.row_exprs.iter().flat_map(|&row_expr| &plan.dataset.row_exprs[row_expr].roots);
        roots.any(|&input| {
            matches!(plan.dataset.inputs[input].source, shukei_expr::Source::Calendar(_))
        })
    };
    for snapshot in &tables.facts {
        let Some(period) =
            snapshot.table.period.as_ref().filter(|_| plan.scope.days != Days::ALL || is_by_day())
        else {
            continue;
        };
        let schema = &snapshot.schema;
        let columns = Arc::new(
            schema.project(&[schema.index_of(&period.start)?, schema.index_of(&period.end)?])?,
        );
        let selection = Selection { accounts: plan.accounts_in(&snapshot.table), ..Selection::ALL };
        snapshot.scan(&selection, &columns, |_, rows| {
            let [starts, ends] = [0, 1].map(|column| rows.column(column).as_primitive::<Date32Type>().values());
            let mut spans: Vec<_> = starts.iter().zip(ends).collect();
            spans.dedup();
            for held in spans.into_iter().map(|(&start, &end)| Days { from: date_of_day(start), to: date_of_day(end) }) {
                if held.from != held.to && plan.eras().any(|(range, _)| range.overlaps(held)) && is_by_day() {
                    return Err(ReportError::Refused(format!("the figures of the period {held} cannot be split by day, week or month")));
                }
                if let Some((range, _)) = plan.eras().find(|(range, _)| range.overlaps(held) && !range.covers(held)) {
                    return Err(ReportError::Refused(format!(
                        "the range {range} cuts the period {held}, whose figures cannot be split; ask for whole periods"
                    )));
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
