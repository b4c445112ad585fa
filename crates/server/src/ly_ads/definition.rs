//! A report definition: as a request of Shukei's own, and as replies show it.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shukei_jobs::State;
use shukei_model::{
    Accounts, Compression, Encoding, FileFormat, Filter, Language, NamedRange, Op, ReportRequest,
    Scalar, Zone, from_json, from_word, limits,
};
use shukei_service::{DatasetView, LyReport, ServiceError};

use super::fault::{Code, Fault};
use super::fields;

const MOST_FILTERS: usize = 6;
const MOST_SORT_FIELDS: usize = 5;
/// The dimension, if the dataset has it, that `reportIncludeDeleted` goes by.
const DELETED: &str = "deleted";

pub(super) const STATUSES: [&str; 5] = ["WAIT", "IN_PROGRESS", "COMPLETED", "CANCELED", "FAILED"];

/// Enums stay text until they are used, so that a wrong one is its operand's fault alone.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Definition {
    fields: Option<Vec<String>>,
    report_date_range_type: Option<String>,
    date_range: Option<DateRange>,
    report_name: Option<String>,
    filters: Option<Vec<Condition>>,
    sort_fields: Option<Vec<SortField>>,
    report_download_format: Option<String>,
    report_download_encode: Option<String>,
    report_compress_type: Option<String>,
    report_language: Option<String>,
    report_skip_column_header: Option<String>,
    report_skip_report_summary: Option<String>,
    report_decimal_part_display_type: Option<String>,
    report_include_deleted: Option<String>,
    report_type_condition: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DateRange {
    start_date: Option<String>,
    end_date: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    field: Option<String>,
    filter_operator: Option<String>,
    values: Option<Vec<Scalar>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SortField {
    field: Option<String>,
    report_sort_type: Option<String>,
}

fn required<'a, T>(key: &str, value: &'a Option<T>) -> Result<&'a T, Fault> {
    value.as_ref().ok_or_else(|| Code::Required.at(key, "null"))
}

fn choice<T: Copy>(key: &str, word: &Option<String>, choices: &[(&str, T)]) -> Result<T, Fault> {
    let word = required(key, word)?;
    let chosen = choices.iter().find(|(known, _)| known == word);
    chosen.map(|(_, meaning)| *meaning).ok_or_else(|| Code::InvalidValue.at(key, word))
}

fn flag(key: &str, word: &Option<String>) -> Result<bool, Fault> {
    choice(key, word, &[("TRUE", true), ("FALSE", false)])
}

fn up_to<'a, T>(key: &str, list: &'a Option<Vec<T>>, most: usize) -> Result<&'a [T], Fault> {
    let list = list.as_deref().unwrap_or_default();
    if list.len() > most { Err(Code::TooMany.at(key, list.len())) } else { Ok(list) }
}

fn date(text: &str) -> Option<Date> {
    Date::strptime("%Y%m%d", text).ok().filter(|_| text.len() == 8)
}

impl Definition {
    /// With the defaults filled in.
    pub fn read(operand: &Value) -> Result<Self, Fault> {
        let read = from_json::<Self>(operand.to_string().as_bytes());
        let mut own = read.map_err(|why| Code::InvalidFormat.at(&why.place, why.message))?;
        for (member, default) in [
            (&mut own.report_download_format, "CSV"),
            (&mut own.report_download_encode, "UTF8"),
            (&mut own.report_compress_type, "NONE"),
            (&mut own.report_language, "JA"),
            (&mut own.report_skip_column_header, "FALSE"),
            (&mut own.report_skip_report_summary, "FALSE"),
            (&mut own.report_decimal_part_display_type, "SIMPLE_DISPLAY"),
            (&mut own.report_include_deleted, "TRUE"),
        ] {
            member.get_or_insert_with(|| default.to_owned());
        }
        Ok(own)
    }

    pub fn request(&self, dataset: &DatasetView, account: i64) -> Result<ReportRequest, Fault> {
        let condition =
            self.report_type_condition.as_ref().map(|condition| &condition["reportType"]);
        if let Some(kind) = condition.filter(|kind| !kind.is_null()) {
            let kind = kind.as_str().unwrap_or_default();
            return Err(Code::InvalidCondition.at("reportTypeCondition.reportType", kind));
        }
        if let Some(name) = self.report_name.as_ref().filter(|name| name.chars().count() > 255) {
            return Err(Code::InvalidValue.at("reportName", name));
        }
        let request = ReportRequest {
            dataset: dataset.name.clone(),
            accounts: Some(Accounts::Only(vec![account.to_string()])),
            fields: self.columns(dataset)?,
            filters: self.conditions(dataset)?,
            sort: self.order(dataset)?,
            totals: !flag("reportSkipReportSummary", &self.report_skip_report_summary)?,
            ..self.file()?
        };
        self.over_its_days(request)
    }

    fn columns(&self, dataset: &DatasetView) -> Result<Vec<String>, Fault> {
        required("fields", &self.fields)?;
        let names = up_to("fields", &self.fields, limits::FIELDS)?;
        if names.is_empty() {
            return Err(Code::TooFew.at("fields", 0));
        }
        let column = |(position, name): (usize, &String)| match names[..position].contains(name) {
            true => Err(Code::Duplicate.at("fields", name)),
            false => {
                fields::named(dataset, name).ok_or_else(|| Code::InvalidValue.at("fields", name))
            }
        };
        names.iter().enumerate().map(column).collect()
    }

    fn conditions(&self, dataset: &DatasetView) -> Result<Vec<Filter>, Fault> {
        let filters = up_to("filters", &self.filters, MOST_FILTERS)?.iter();
        let mut filters =
            filters.map(|filter| filter.on(dataset)).collect::<Result<Vec<_>, _>>()?;
        let has_deleted = dataset.dimensions.iter().any(|field| field.name == DELETED);
        if !flag("reportIncludeDeleted", &self.report_include_deleted)? && has_deleted {
            let values = vec![Scalar("true".to_owned())];
            filters.push(Filter { field: DELETED.to_owned(), op: Op::Ne, values });
        }
        Ok(filters)
    }

    fn order(&self, dataset: &DatasetView) -> Result<Vec<String>, Fault> {
        let key = |sort: &SortField| {
            let name = required("sortFields.field", &sort.field)?;
            let field = fields::named(dataset, name);
            let field = field.ok_or_else(|| Code::InvalidValue.at("sortFields.field", name))?;
            let signs = [("ASC", ""), ("DESC", "-")];
            Ok(choice("sortFields.reportSortType", &sort.report_sort_type, &signs)?.to_owned()
                + &field)
        };
        up_to("sortFields", &self.sort_fields, MOST_SORT_FIELDS)?.iter().map(key).collect()
    }

    fn over_its_days(&self, request: ReportRequest) -> Result<ReportRequest, Fault> {
        const KEY: &str = "reportDateRangeType";
        let word = required(KEY, &self.report_date_range_type)?;
        if word == "GUARANTEED_CAMPAIGN_PERIOD" {
            return Err(Code::GuaranteedPeriod.at(KEY, word));
        } else if word != "CUSTOM_DATE" {
            let is_the_apis = |range: &NamedRange| {
                !matches!(range, NamedRange::AllTime | NamedRange::ThisWeek)
                    && *word == word.to_uppercase()
            };
            let range = from_word(&word.to_lowercase()).ok().filter(is_the_apis);
            let range = range.ok_or_else(|| Code::InvalidValue.at(KEY, word))?;
            return Ok(ReportRequest { range: Some(range), ..request });
        }
        let range = required("dateRange", &self.date_range)?;
        let day = |key, text| {
            let text: &String = required(key, text)?;
            date(text).map(|day| (day, text)).ok_or_else(|| Code::InvalidFormat.at(key, text))
        };
        let (from, start) = day("dateRange.startDate", &range.start_date)?;
        let (to, end) = day("dateRange.endDate", &range.end_date)?;
        if to < from {
            return Err(Code::InvalidRelation
                .at("dateRange.startDate", start)
                .and("dateRange.endDate", end));
        }
        Ok(ReportRequest { from: Some(from), to: Some(to), ..request })
    }

    fn file(&self) -> Result<ReportRequest, Fault> {
        use {Encoding::*, FileFormat::*};
        let formats = [("CSV", Csv), ("EXCEL_CSV", Csv), ("TSV", Tsv), ("XML", Xml)];
        let format = choice("reportDownloadFormat", &self.report_download_format, &formats)?;
        // Excel takes a file for UTF-8 only if it has the mark.
        let is_for_excel = self.report_download_format.as_deref() == Some("EXCEL_CSV");
        let utf8 = if is_for_excel { Utf8Bom } else { Utf8 };
        let encodings =
            [("UTF8", utf8), ("UTF8_BOM", Utf8Bom), ("SJIS", ShiftJis), ("UTF16LE", Utf16Le)];
        let packings = [("NONE", None), ("ZIP", Some(Compression::Zip))];
        let languages = [("JA", Language::Ja), ("EN", Language::En)];
        let language = choice("reportLanguage", &self.report_language, &languages)?;
        let displays = [("SIMPLE_DISPLAY", ()), ("FULL_DISPLAY", ())];
        choice("reportDecimalPartDisplayType", &self.report_decimal_part_display_type, &displays)?;
        Ok(ReportRequest {
            format: Some(format),
            encoding: Some(choice(
                "reportDownloadEncode",
                &self.report_download_encode,
                &encodings,
            )?),
            compression: choice("reportCompressType", &self.report_compress_type, &packings)?,
            language: (format != Xml).then_some(language),
            header: Some(!flag("reportSkipColumnHeader", &self.report_skip_column_header)?),
            ..Default::default()
        })
    }
}

/// The API's word for why the service refused a definition's request.
pub(super) fn fault_for(error: ServiceError) -> Fault {
    match error {
        ServiceError::TooMany { why, .. } => Code::OverLimit.at("operand", why),
        ServiceError::Invalid(why) if why.place.starts_with("sort") => {
            Code::InvalidValue.at("sortFields.field", why.message)
        }
        ServiceError::Invalid(why) if why.place.starts_with("filters") => {
            Code::InvalidValue.at("filters.values", why.message)
        }
        ServiceError::Invalid(why) if why.place.starts_with("fields") => {
            Code::InvalidFields.at("fields", why.message)
        }
        other => other.into(),
    }
}

impl Condition {
    fn on(&self, dataset: &DatasetView) -> Result<Filter, Fault> {
        let name = required("filters.field", &self.field)?;
        let field = fields::named(dataset, name);
        let operators = [
            ("EQUALS", Op::Eq),
            ("NOT_EQUALS", Op::Ne),
            ("GREATER_THAN", Op::Gt),
            ("GREATER_THAN_EQUALS", Op::Gte),
            ("LESS_THAN", Op::Lt),
            ("LESS_THAN_EQUALS", Op::Lte),
            ("CONTAINS", Op::Contains),
            ("IN", Op::In),
            ("NOT_IN", Op::NotIn),
        ];
        // A day may be spelled as in `dateRange`.
        let is_date = |name: &String| {
            dataset.dimensions.iter().any(|field| field.name == *name && field.kind == "date")
        };
        let respell = |value: &Scalar| match date(&value.0).filter(|_| field.iter().any(is_date)) {
            Some(day) => Scalar(day.to_string()),
            None => value.clone(),
        };
        Ok(Filter {
            values: required("filters.values", &self.values)?.iter().map(respell).collect(),
            field: field.ok_or_else(|| Code::InvalidFilterField.at("filters.field", name))?,
            op: choice("filters.filterOperator", &self.filter_operator, &operators)?,
        })
    }
}

pub(super) fn status(state: State) -> &'static str {
    match state {
        State::Waiting | State::Queued => "WAIT",
        State::Running => "IN_PROGRESS",
        State::Succeeded => "COMPLETED",
        State::Cancelled => "CANCELED",
        State::Dead => "FAILED",
    }
}

/// The definition as it was sent, with how its job stands.
pub(super) fn show(
    LyReport { view, mut definition }: LyReport,
    account: i64,
    zone: &Zone,
) -> Value {
    let time =
        |time: Timestamp| zone.rules().to_datetime(time).strftime("%Y/%m/%d %H:%M:%S").to_string();
    let error = view.error.filter(|_| view.state == State::Dead).map(|why| {
        match why.contains("over the limit of") {
            true => "Over limit of file size.".to_owned(),
            false => why,
        }
    });
    if view.request.range.is_some() {
        definition["dateRange"] = Value::Null;
    }
    for (member, value) in [
        ("accountId", json!(account)),
        ("reportJobId", json!(view.id)),
        ("reportJobStatus", json!(status(view.state))),
        ("reportJobErrorDetail", json!(error)),
        ("requestTime", json!(time(view.created_at))),
        ("completeTime", json!(view.finished_at.map(time))),
    ] {
        definition[member] = value;
    }
    definition
}
