"""The members of requests, as Python spells them and as the API does."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
Scalar = str | int | float | bool | Decimal | date
Op = Literal[
    "eq", "ne", "gt", "gte", "lt", "lte", "in", "not_in", "contains", "is_null", "not_null"
]
Range = Literal[
    "today",
    "yesterday",
    "last_7_days",
    "last_14_days",
    "last_30_days",
    "this_week",
    "last_week",
    "last_business_week",
    "this_month",
    "this_month_except_today",
    "last_month",
    "all_time",
]
Format = Literal["csv", "tsv", "xlsx", "xml", "json", "jsonl", "parquet", "arrow"]
State = Literal["waiting", "queued", "running", "succeeded", "dead", "cancelled"]


class Filter(TypedDict):
    field: str
    op: Op
    values: NotRequired[Iterable[Scalar]]


ShortFilter = tuple[str, Op] | tuple[str, Op, Scalar | Iterable[Scalar]]


class Deliver(TypedDict, total=False):
    email: Sequence[str]
    email_column: str
    webhook: str


class FileOptions(TypedDict, total=False):
    format: Format
    encoding: Literal["utf-8", "utf-8-bom", "shift_jis", "utf-16le"]
    compression: Literal["gzip", "zip"]
    escape_formulas: bool


class ReportOptions(FileOptions, total=False):
    """`from_` is the API's `from`, which Python reserves."""

    accounts: Iterable[str | int] | Literal["all"]
    range: Range
    from_: date | str
    to: date | str
    timezone: str
    filters: Sequence[Filter | ShortFilter]
    sort: Sequence[str]
    limit: int
    totals: bool
    compare: Literal["previous_period", "last_year"]
    as_of: datetime | str
    language: Literal["en", "ja"]
    header: bool
    deliver: Deliver


class ReportRequest(ReportOptions):
    dataset: str
    fields: Sequence[str]


class ScheduleOptions(TypedDict, total=False):
    timezone: str
    deliver: Deliver
    for_each: Literal["account"]
    catch_up: Literal["latest", "all", "none"]
    skip_when_empty: bool


def report_json(members: Mapping[str, Any]) -> Json:
    """Members that are unknown here pass through, for the server to take or to name."""
    request = {name.removesuffix("_"): value for name, value in members.items()}
    if request.get("filters") is not None:
        request["filters"] = [_filter_json(each) for each in request["filters"]]
    return plain(request)


def plain(members: Mapping[str, Any]) -> Json:
    """Leaves out what is `None`, and spells the rest in JSON's own types."""
    given = {name: value for name, value in members.items() if value is not None}
    return dict(json.loads(json.dumps(given, default=_spell, allow_nan=False)))


def _filter_json(given: object) -> object:
    match given:
        case (field, op):
            return {"field": field, "op": op}
        case (field, op, value):
            is_many = isinstance(value, Iterable) and not isinstance(value, str)
            return {"field": field, "op": op, "values": value if is_many else [value]}
        case _:
            return given


def _spell(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    # NumPy's numbers and arrays, and pandas' series.
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"{value!r} cannot be sent as JSON")
