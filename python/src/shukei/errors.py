"""What can go wrong, split by what the caller does next."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shukei.report import Report


class ShukeiError(Exception):
    """The base of every error below."""


class ApiError(ShukeiError):
    """The server refused. `detail` is its message, and `field` the member that is at fault."""

    def __init__(
        self, status: int, detail: str, field: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(status, detail, field, retry_after)
        self.status = status
        self.detail = detail
        self.field = field
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"


class Unreachable(ShukeiError):
    """No whole answer came, so what was asked may or may not have been done."""


class _ReportError(ShukeiError):
    def __init__(self, report: "Report") -> None:
        super().__init__(report)
        self.report = report


class ReportFailed(_ReportError):
    """The report is dead or was cancelled."""

    def __str__(self) -> str:
        reason = f": {self.report.error}" if self.report.error else ""
        return f"report {self.report.id} is {self.report.state}{reason}"


class StillRunning(_ReportError):
    """The wait ran out. The server goes on, and `report.wait()` resumes waiting."""

    def __str__(self) -> str:
        return f"report {self.report.id} is still {self.report.state}"


class DataChangedWarning(UserWarning):
    """A report was built again in another format, from newer versions of its tables."""
