"""Reports from a Shukei server as pandas, Polars or Arrow. Start with `Client`."""

from shukei.client import Client
from shukei.errors import (
    ApiError,
    DataChangedWarning,
    ReportFailed,
    ShukeiError,
    StillRunning,
    Unreachable,
)
from shukei.members import Deliver, Filter, ReportRequest
from shukei.query import Query
from shukei.report import Report
from shukei.result import Result
from shukei.schedules import Schedule, Schedules
from shukei.upload import Load

__all__ = [
    "ApiError",
    "Client",
    "DataChangedWarning",
    "Deliver",
    "Filter",
    "Load",
    "Query",
    "Report",
    "ReportFailed",
    "ReportRequest",
    "Result",
    "Schedule",
    "Schedules",
    "ShukeiError",
    "StillRunning",
    "Unreachable",
]
