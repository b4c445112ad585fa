"""The LY Ads report API on the shipped example: through a third party's client, and as raw HTTP."""

import csv
import io
import re
import zipfile
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
import requests
import yahoo_display_test as yahoo

from cluster import Cluster, until

EXAMPLE = Path(__file__).parents[1] / "examples/ly-ads"
DEFINITION = (EXAMPLE / "shukei.yaml").read_text()
TOKYO = ZoneInfo("Asia/Tokyo")
REPORT = {
    "fields": ["CAMPAIGN_NAME", "IMPS"],
    "reportDateRangeType": "CUSTOM_DATE",
    "dateRange": {"startDate": "20260928", "endDate": "20260930"},
    "reportLanguage": "EN",
}
TEXT = "Campaign Name,Impressions\nAutumn sale,9000\n新規獲得,6000\nTotal,15000\n"
MESSAGES = {
    "0001": "Invalid Request.",
    "0004": "URL not found.",
    "0005": "Bad request.",
    "0098": "Permission denied.",
    "0110": "Require access token.",
    "0111": "Authentication failed.",
    "D0001": "Duplicate.",
    "F0001": "Invalid format.",
    "L0001": "Lower list size.",
    "L0002": "Over list size.",
    "LT001": "Over limit.",
    "R0001": "Require.",
    "RL001": "Invalid relation.",
    "S0001": "Invalid Status.",
    "V0001": "Invalid value.",
    "110005": "Not a valid id.",
    "250005": "Invalid field for the filter.",
    "250006": '"GUARANTEED_CAMPAIGN_PERIOD" cannot be selected as the compilation period for the'
    " specified combination of report fields.",
    "250008": "The combination of report condition type and report field is invalid.",
}


class Site:
    def __init__(self, cluster, roles):
        self.cluster = cluster
        for table in ("ads", "stats"):
            cluster.run("load", table, EXAMPLE / f"{table}.csv")
        self.url = f"http://127.0.0.1:{cluster.serve(roles).port}"

    def caller(self, account=1001):
        """With a new key, which has no jobs yet."""
        key = self.cluster.run("keys", "create", "--account", account).strip()
        return Caller(self.url, key, account)


class Caller:
    def __init__(self, url, key, account):
        self.url, self.key, self.account = url, key, account
        self.headers = {"Authorization": f"Bearer {key}", "x-z-base-account-id": str(account)}

    def post(self, operation, version="v19", headers=None, **members):
        return requests.post(
            f"{self.url}/api/{version}/ReportDefinitionService/{operation}",
            json={"accountId": self.account} | members,
            headers=self.headers | (headers or {}),
        )

    def call(self, operation, **members):
        response = self.post(operation, **members)
        body = response.json()
        assert (response.status_code, body["errors"]) == (200, None)
        assert set(body) == {"errors", "rid", "rval"} and re.fullmatch("[0-9a-f]{32}", body["rid"])
        return body["rval"]

    def add(self, *operands):
        return self.call("add", operand=operands)["values"]

    def start(self, **members):
        [value] = self.add(REPORT | members)
        assert (value["errors"], value["operationSucceeded"]) == (None, True)
        return value["reportDefinition"]["reportJobId"]

    def jobs(self, **selector):
        return [value["reportDefinition"] for value in self.call("get", **selector)["values"]]

    def finished(self, job):
        ended = {"reportJobIds": [job], "reportJobStatuses": ["COMPLETED", "FAILED", "CANCELED"]}
        return until(f"job {job}", lambda: self.jobs(**ended), pause=0.02)[0]

    def file(self, **members):
        self.finished(job := self.start(**members))
        response = self.post("download", reportJobId=job)
        assert response.status_code == 200, response.text
        assert response.headers["Content-Type"] == "application/octet-stream"
        return response.content

    def rows(self, **members):
        bare = {"reportSkipColumnHeader": "TRUE", "reportSkipReportSummary": "TRUE"}
        return list(csv.reader(io.StringIO(self.file(**bare | members).decode())))


@contextmanager
def running(binary, folder, roles="api,worker", definition=DEFINITION):
    with Cluster(binary, folder, definition) as cluster:
        yield Site(cluster, roles)


@pytest.fixture(scope="module")
def site(binary, tmp_path_factory):
    with running(binary, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def caller(site):
    return site.caller()


@pytest.fixture
def idle_site(binary, tmp_path):
    with running(binary, tmp_path, "api") as site:
        yield site


def only_error(errors):
    """Its code and its details."""
    [error] = errors
    assert set(error) == {"code", "message", "details"}
    assert error["message"] == MESSAGES[error["code"]]
    details = {detail["requestKey"]: detail["requestValue"] for detail in error["details"]}
    assert all(isinstance(value, str) for value in details.values())
    return error["code"], details


def refusal(response):
    """The status, code and details of a call that failed as a whole."""
    assert set(response.json()) == {"errors", "rid"}
    return response.status_code, *only_error(response.json()["errors"])


def fault(value):
    assert value["operationSucceeded"] is False and value["reportDefinition"] is None
    return only_error(value["errors"])


# A client that somebody else wrote


def their_client(caller, folder):
    # Its default host is the live service.
    configuration = yahoo.Configuration(host=f"{caller.url}/api/v12")
    configuration.access_token = caller.key
    configuration.temp_folder_path = str(folder)
    return yahoo.ReportDefinitionServiceApi(yahoo.ApiClient(configuration))


def test_a_third_partys_client_runs_all_five_operations(site, tmp_path):
    api = their_client(site.caller(), tmp_path)

    def get():
        selector = yahoo.ReportDefinitionServiceSelector(account_id=1001)
        return api.report_definition_service_get_post(
            1001, report_definition_service_selector=selector
        ).rval

    def download():
        selector = yahoo.ReportDefinitionServiceDownloadSelector(1001, job)
        return api.report_definition_service_download_post(
            1001, report_definition_service_download_selector=selector
        )

    def operation(**members):
        given = yahoo.ReportDefinitionServiceOperation(1001, [yahoo.ReportDefinition(**members)])
        return {"report_definition_service_operation": given}

    asked = yahoo.ReportDefinitionServiceGetReportFields(report_type="AD")
    listed = api.report_definition_service_get_report_fields_post(
        report_definition_service_get_report_fields=asked
    ).rval
    [imps] = [field for field in listed.fields if field.field_name == "IMPS"]
    assert listed.operation_succeeded is True
    assert (imps.display_field_name_en, imps.field_type) == ("Impressions", "LONG")
    assert (imps.display_field_name_ja, imps.filterable) == ("インプレッション数", True)

    definition = operation(
        report_name="週次 report",
        fields=["AD_NAME", "IMPS", "CLICKS", "CLICK_RATE", "COST", "AVG_CPC"],
        report_date_range_type="CUSTOM_DATE",
        date_range=yahoo.ReportDefinitionServiceDateRange(
            start_date="20260929", end_date="20260930"
        ),
        filters=[yahoo.ReportDefinitionServiceFilter("DEVICE", "IN", ["PC", "Tablet"])],
        sort_fields=[yahoo.ReportDefinitionServiceReportSortField("COST", "DESC")],
        report_language="EN",
    )
    [added] = api.report_definition_service_add_post(1001, **definition).rval.values
    job = added.report_definition.report_job_id
    assert (added.operation_succeeded, added.report_definition.report_job_status) == (True, "WAIT")

    until("the job", lambda: get().values[0].report_definition.report_job_status == "COMPLETED")
    found = get().values[0].report_definition
    assert (get().total_num_entries, found.report_job_id, found.account_id) == (1, job, 1001)
    assert (found.report_name, found.date_range.start_date) == ("週次 report", "20260929")

    assert Path(download()).read_text().splitlines() == [
        "Ad Name,Impressions,Clicks,CTR,Cost,Avg. CPC",
        "初回半額,1500,20,1.33,1400.00,70.00",
        "House blend,1200,30,2.50,1050.50,35.02",
        '"Kettles, mills",1000,10,1.00,450.00,45.00',
        "Total,3700,60,1.62,2900.50,48.34",
    ]

    removal = operation(report_job_id=job)
    [removed] = api.report_definition_service_remove_post(1001, **removal).rval.values
    assert (removed.operation_succeeded, removed.report_definition.report_job_id) == (True, job)
    assert (get().total_num_entries, get().values) == (0, [])
    with pytest.raises(yahoo.ApiException) as caught:
        download()
    assert caught.value.status == 404


# Definitions and fields


def test_add_answers_with_every_member_and_its_defaults(caller):
    ignored = {"accountId": 1002, "reportJobId": -1, "reportJobStatus": "COMPLETED"}
    start = datetime.now(TOKYO).replace(microsecond=0, tzinfo=None)
    [value] = caller.add({"fields": ["IMPS"], "reportDateRangeType": "YESTERDAY"} | ignored)
    added = value["reportDefinition"]
    done = caller.finished(added["reportJobId"])

    assert added == {
        "accountId": 1001,
        "completeTime": None,
        "dateRange": None,
        "fields": ["IMPS"],
        "filters": None,
        "reportCompressType": "NONE",
        "reportDateRangeType": "YESTERDAY",
        "reportDecimalPartDisplayType": "SIMPLE_DISPLAY",
        "reportDownloadEncode": "UTF8",
        "reportDownloadFormat": "CSV",
        "reportIncludeDeleted": "TRUE",
        "reportJobErrorDetail": None,
        "reportJobId": done["reportJobId"],
        "reportJobStatus": "WAIT",
        "reportLanguage": "JA",
        "reportName": None,
        "reportSkipColumnHeader": "FALSE",
        "reportSkipReportSummary": "FALSE",
        "reportTypeCondition": None,
        "requestTime": done["requestTime"],
        "sortFields": None,
    }
    assert done == added | {"reportJobStatus": "COMPLETED", "completeTime": done["completeTime"]}
    asked, completed = (
        datetime.strptime(done[name], "%Y/%m/%d %H:%M:%S")
        for name in ("requestTime", "completeTime")
    )
    assert start <= asked <= completed <= datetime.now(TOKYO).replace(tzinfo=None)


def report_fields(caller, **selector):
    return caller.call("getReportFields", headers={"x-z-base-account-id": None}, **selector)


@pytest.mark.parametrize(("lang", "column"), [("JA", 1), ("EN", 2)])
def test_fields_are_named_and_typed_as_in_the_published_list(caller, data, lang, column):
    with (data / "ly-ads-fields/AD.csv").open(encoding="utf-8-sig", newline="") as file:
        published = {row[0]: (row[column], row[4]) for row in csv.reader(file)}

    fields = report_fields(caller, reportType="AD", lang=lang)["fields"]

    ours = {field["fieldName"]: (field["displayFieldName"], field["fieldType"]) for field in fields}
    assert {"ACCOUNT_ID", "ADGROUP_ID", "DAY", "DEVICE", "IMPS", "AVG_CPC"} <= set(ours)
    assert ours == {name: published[name] for name in ours}
    text = caller.file(fields=list(ours), reportLanguage=lang).decode()
    assert text.splitlines()[0].split(",") == [heading for heading, _ in ours.values()]


@pytest.mark.parametrize("kind", ["LABEL", "REACH", "UNKNOWN"])
def test_other_report_types_have_no_fields(caller, kind):
    answer = report_fields(caller, reportType=kind, lang="EN")

    assert (answer["operationSucceeded"], answer["fields"]) == (False, None)
    assert only_error(answer["errors"]) == ("V0001", {"reportType": kind})


def test_internal_fields_do_not_exist(binary, tmp_path):
    definition = DEFINITION + "      margin: {sql: sum(cost), internal: true}\n"
    with running(binary, tmp_path, "api", definition) as site:
        caller = site.caller()

        assert "MARGIN" not in str(report_fields(caller, reportType="AD", lang="EN"))
        assert fault(*caller.add(REPORT | {"fields": ["MARGIN"]}))[0] == "V0001"
        assert fault(*caller.add(REPORT | where("MARGIN", "GREATER_THAN", "0")))[0] == "250005"


# The three levels of errors


@pytest.mark.parametrize("operation", ["add", "get", "remove", "download", "getReportFields"])
def test_a_missing_or_wrong_token_is_a_401(caller, operation):
    def answer(token):
        return refusal(caller.post(operation, headers={"Authorization": token}))

    assert answer(None) == (401, "0110", {})
    assert answer("Bearer shk_wrong") == (401, "0111", {})


def test_bad_syntax_and_addresses_are_not_200(caller):
    url = f"{caller.url}/api/v19/ReportDefinitionService/get"

    for body in (b"", b"{", b'{"accountId": "one"}'):
        assert refusal(requests.post(url, body, headers=caller.headers))[:2] == (400, "0005")
    assert refusal(caller.post("get", headers={"x-z-base-account-id": None}))[:2] == (400, "0005")
    assert refusal(caller.post("set")) == (404, "0004", {})
    assert refusal(caller.post("get", version="latest")) == (404, "0004", {})


def test_the_api_is_off_unless_the_project_turns_it_on(binary, tmp_path):
    with running(binary, tmp_path, "api", DEFINITION.replace("ly_api:", "#")) as site:
        assert site.caller().post("get").status_code == 404


@pytest.mark.parametrize(
    ("operation", "members", "key"),
    [
        ("get", {"accountId": None}, "accountId"),
        ("get", {"startIndex": 0}, "startIndex"),
        ("get", {"numberResults": 501}, "numberResults"),
        ("get", {"reportJobIds": list(range(501))}, "reportJobIds"),
        ("get", {"reportJobStatuses": ["DONE"]}, "reportJobStatuses"),
        ("add", {}, "operand"),
        ("add", {"operand": []}, "operand"),
        ("add", {"operand": [REPORT] * 31}, "operand"),
        ("remove", {"operand": [{"reportJobId": 1}] * 31}, "operand"),
    ],
)
def test_a_broken_constraint_refuses_the_whole_call_with_200(site, operation, members, key):
    caller = site.caller()

    status, code, details = refusal(caller.post(operation, **members))

    assert (status, code, list(details)) == (200, "0001", [key])
    assert caller.jobs() == []


def test_the_guides_own_case_has_its_words(caller):
    details = {"numberResults": "must be greater than or equal to 1"}

    assert refusal(caller.post("get", numberResults=0)) == (200, "0001", details)


def where(field, operator, *values):
    return {"filters": [{"field": field, "filterOperator": operator, "values": values}]}


def by(*keys):
    return {"sortFields": [{"field": field, "reportSortType": way} for field, way in keys]}


def between(start, end):
    return {"dateRange": {"startDate": start, "endDate": end}}


@pytest.mark.parametrize(
    ("members", "code"),
    [
        ({"fields": None}, "R0001"),
        ({"fields": []}, "L0001"),
        ({"fields": "IMPS"}, "F0001"),
        ({"fields": ["imps"]}, "V0001"),
        ({"fields": ["GENDER"]}, "V0001"),
        ({"fields": ["IMPS", "IMPS"]}, "D0001"),
        ({"reportDateRangeType": None}, "R0001"),
        ({"reportDateRangeType": "ALL_TIME"}, "V0001"),
        ({"reportDateRangeType": "UNKNOWN"}, "V0001"),
        ({"reportDateRangeType": "GUARANTEED_CAMPAIGN_PERIOD"}, "250006"),
        ({"dateRange": None}, "R0001"),
        (between("2026-09-28", "20260930"), "F0001"),
        (between("20260928", "20260931"), "F0001"),
        (between("20260930", "20260928"), "RL001"),
        ({"reportDownloadFormat": "XLSX"}, "V0001"),
        ({"reportDownloadEncode": "EUC"}, "V0001"),
        ({"reportSkipColumnHeader": True}, "F0001"),
        ({"reportTypeCondition": {"reportType": "REACH"}}, "250008"),
        (where("GENDER", "EQUALS", "Male"), "250005"),
        (where("IMPS", "EQUALS", "many"), "V0001"),
        (where("IMPS", "EQUALS"), "V0001"),
        (where("DEVICE", "CONTAINS_ANY", "PC"), "V0001"),
        ({"filters": where("IMPS", "GREATER_THAN", "0")["filters"] * 7}, "L0002"),
        (by(("IMPS", "UP")), "V0001"),
        (by(("DEVICE", "ASC")), "V0001"),
        (by(*[("IMPS", "ASC")] * 6), "L0002"),
    ],
    ids=str,
)
def test_a_bad_operand_fails_alone(caller, members, code):
    before, bad, after = caller.add(REPORT, REPORT | members, REPORT)

    assert fault(bad)[0] == code
    assert before["operationSucceeded"] is after["operationSucceeded"] is True
    caller.finished(after["reportDefinition"]["reportJobId"])


def test_a_start_after_the_end_names_both_dates(caller):
    details = {"dateRange.startDate": "20260930", "dateRange.endDate": "20260928"}

    assert fault(*caller.add(REPORT | between("20260930", "20260928")))[1] == details


# Jobs


def test_an_account_has_at_most_sixty_unfinished_jobs(idle_site):
    caller = idle_site.caller()
    first = caller.start()
    added = caller.add(*[REPORT] * 30) + caller.add(*[REPORT] * 30)

    assert [value["operationSucceeded"] for value in added] == [True] * 59 + [False]
    assert fault(added[-1])[0] == "LT001"
    assert fault(*idle_site.caller().add(REPORT))[0] == "LT001"
    idle_site.caller(1002).start()

    caller.call("remove", operand=[{"reportJobId": first}])
    caller.start()
    assert fault(*caller.add(REPORT))[0] == "LT001"

    idle_site.cluster.serve("worker")
    until("every job", lambda: len(caller.jobs(reportJobStatuses=["COMPLETED"])) == 60)
    caller.start()


def test_get_selects_and_pages_newest_first(idle_site):
    caller = idle_site.caller()
    ids = [caller.start() for _ in range(5)][::-1]

    def page(**selector):
        found = caller.call("get", **selector)
        jobs = [value["reportDefinition"]["reportJobId"] for value in found["values"]]
        return found["totalNumEntries"], jobs

    assert page() == page(reportJobStatuses=["WAIT", "FAILED"]) == (5, ids)
    assert page(numberResults=2) == (5, ids[:2])
    assert page(startIndex=3, numberResults=2) == (5, ids[2:4])
    assert page(startIndex=5, numberResults=2) == (5, ids[4:])
    assert page(startIndex=6) == (5, [])
    assert page(reportJobIds=[ids[3], 9999, ids[1]]) == (2, [ids[1], ids[3]])
    assert page(reportJobStatuses=["COMPLETED"]) == (0, [])


def test_remove_answers_for_each_operand(idle_site):
    caller = idle_site.caller()
    gone, kept = caller.start(), caller.start()

    operands = [{"reportJobId": gone}, {"reportJobId": gone}, {}]
    removed, again, nameless = caller.call("remove", operand=operands)["values"]

    assert removed["reportDefinition"]["reportJobId"] == gone
    assert fault(again) == ("110005", {"reportJobId": str(gone)})
    assert fault(nameless)[0] == "R0001"
    assert [job["reportJobId"] for job in caller.jobs()] == [kept]


def test_another_accounts_jobs_are_out_of_reach(site, caller):
    caller.finished(job := caller.start())
    other = site.caller(1002)

    assert other.jobs() == other.jobs(reportJobIds=[job]) == []
    assert refusal(other.post("download", reportJobId=job))[:2] == (404, "110005")
    assert fault(*other.call("remove", operand=[{"reportJobId": job}])["values"])[0] == "110005"
    for operation in ("add", "get", "remove", "download"):
        members = {"reportJobId": job, "operand": [REPORT | {"reportJobId": job}]}
        for account, base in [(1001, "1002"), (1001, "1001"), (1002, "1001")]:
            headers = {"x-z-base-account-id": base}
            response = other.post(operation, headers=headers, accountId=account, **members)
            assert refusal(response) == (403, "0098", {})
    assert other.rows(fields=["ACCOUNT_ID", "IMPS"], accountId=1001) == [["1002", "3400"]]
    assert other.rows(**where("ACCOUNT_ID", "EQUALS", "1001")) == []
    assert caller.post("download", reportJobId=job).content.decode() == TEXT


def test_an_admins_job_covers_only_the_account_that_it_names(site):
    key = site.cluster.admin_key()
    first, second = Caller(site.url, key, 1001), Caller(site.url, key, 1002)

    assert first.file().decode() == TEXT
    assert second.jobs(reportJobIds=[first.jobs()[0]["reportJobId"]]) == []


def test_a_download_without_a_file_is_never_200(binary, tmp_path):
    # No report can add up the cost of several devices, so one that tries fails.
    definition = DEFINITION + "      by_device: {sql: sum(cost), unit: device}\n"
    with running(binary, tmp_path, "api", definition) as site:
        caller = site.caller()
        failing, cancelled = caller.start(fields=["BY_DEVICE"]), caller.start()

        def answer(**selector):
            return refusal(caller.post("download", **selector))[:2]

        assert answer(reportJobId=failing) == (409, "S0001")
        site.cluster.run("jobs", "cancel", cancelled)
        site.cluster.serve("worker")
        assert caller.finished(cancelled)["reportJobStatus"] == "CANCELED"
        assert caller.finished(failing)["reportJobStatus"] == "FAILED"
        assert caller.finished(failing)["reportJobErrorDetail"]
        assert answer(reportJobId=failing) == answer(reportJobId=cancelled) == (409, "S0001")
        assert answer(reportJobId=9999) == (404, "110005")
        assert answer() == (400, "R0001")
        assert answer(accountId=None, reportJobId=failing) == (400, "0001")


# Rows


def days_of(kind, today):
    def ago(days):
        return today - timedelta(days)

    last_monday, first = today.weekday() + 7, today.replace(day=1)
    start, end = {
        "TODAY": (today, today),
        "YESTERDAY": (ago(1), ago(1)),
        "LAST_7_DAYS": (ago(7), ago(1)),
        "LAST_14_DAYS": (ago(14), ago(1)),
        "LAST_30_DAYS": (ago(30), ago(1)),
        "LAST_WEEK": (ago(last_monday), ago(last_monday - 6)),
        "LAST_BUSINESS_WEEK": (ago(last_monday), ago(last_monday - 4)),
        "THIS_MONTH": (first, today),
        "THIS_MONTH_EXCEPT_TODAY": (first, ago(1)),
        "LAST_MONTH": (ago(today.day).replace(day=1), ago(today.day)),
    }[kind]
    return [[str(start + timedelta(days))] for days in range((end - start).days + 1)]


@pytest.fixture(scope="module")
def busy_caller(site):
    """Its account has a row for every day around today."""
    header = (EXAMPLE / "stats.csv").read_text().splitlines()[0]
    days = (date.today() + timedelta(days) for days in range(-70, 4))
    rows = [f"{day},1003,1,PC,1,1,1,1,1,1" for day in days]
    site.cluster.run("load", "stats", "-", stdin="\n".join([header, *rows, ""]))
    return site.caller(1003)


RANGES = """TODAY YESTERDAY LAST_7_DAYS LAST_14_DAYS LAST_30_DAYS LAST_WEEK LAST_BUSINESS_WEEK
    THIS_MONTH THIS_MONTH_EXCEPT_TODAY LAST_MONTH"""


@pytest.mark.parametrize("kind", RANGES.split())
def test_named_ranges_are_days_in_tokyo(busy_caller, kind):
    before = datetime.now(TOKYO).date()
    rows = busy_caller.rows(fields=["DAY"], reportDateRangeType=kind, dateRange=None)

    # Midnight may pass meanwhile.
    assert rows in [days_of(kind, today) for today in (before, datetime.now(TOKYO).date())]


def test_custom_dates_include_both_ends(caller):
    rows = caller.rows(fields=["DAY", "WEEK", "MONTH", "IMPS"], **between("20260928", "20260929"))

    assert rows == [
        ["2026-09-28", "2026-09-28", "2026-09", "6000"],
        ["2026-09-29", "2026-09-28", "2026-09", "4100"],
    ]


# The ads 1111, 1121 and 1211 have 210, 10 and 130 clicks.
@pytest.mark.parametrize(
    ("members", "ads"),
    [
        (where("CLICKS", "EQUALS", "130"), [1211]),
        (where("CLICKS", "NOT_EQUALS", "130"), [1111, 1121]),
        (where("CLICKS", "GREATER_THAN", "130"), [1111]),
        (where("CLICKS", "GREATER_THAN_EQUALS", "130"), [1111, 1211]),
        (where("CLICKS", "LESS_THAN", "130"), [1121]),
        (where("CLICKS", "LESS_THAN_EQUALS", "130"), [1121, 1211]),
        (where("AD_NAME", "CONTAINS", "半額"), [1211]),
        (where("ADGROUP_ID", "IN", "111", "112"), [1111, 1121]),
        (where("ADGROUP_ID", "NOT_IN", "111", "112"), [1211]),
        (where("DAY", "EQUALS", "20260928"), [1111, 1211]),
        (
            {
                "filters": where("DEVICE", "EQUALS", "PC")["filters"]
                + where("COST", "GREATER_THAN", "1400.00")["filters"]
            },
            [1111],
        ),
        (by(("CLICKS", "ASC")), [1121, 1211, 1111]),
        (by(("CLICKS", "DESC")), [1111, 1211, 1121]),
        (by(("CAMPAIGN_ID", "DESC"), ("CLICKS", "ASC")), [1211, 1121, 1111]),
    ],
    ids=str,
)
def test_filters_and_sorts(caller, members, ads):
    rows = caller.rows(fields=["AD_ID", "CAMPAIGN_ID", "CLICKS"], **members)

    assert [int(row[0]) for row in rows] == ads


# Files


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({}, TEXT.encode()),
        ({"reportDownloadFormat": "TSV"}, TEXT.replace(",", "\t").encode()),
        ({"reportDownloadFormat": "EXCEL_CSV"}, TEXT.encode("utf-8-sig")),
        ({"reportDownloadEncode": "UTF8_BOM"}, TEXT.encode("utf-8-sig")),
        ({"reportDownloadEncode": "SJIS"}, TEXT.encode("shift_jis")),
        ({"reportDownloadEncode": "UTF16LE"}, f"\ufeff{TEXT}".encode("utf-16le")),
        ({"reportSkipColumnHeader": "TRUE"}, TEXT.partition("\n")[2].encode()),
        ({"reportSkipReportSummary": "TRUE"}, TEXT.partition("Total")[0].encode()),
        ({"reportIncludeDeleted": "FALSE"}, TEXT.encode()),
    ],
    ids=lambda given: str(given) if isinstance(given, dict) else "",
)
def test_formats_and_encodings_plain_and_zipped(caller, members, expected):
    assert caller.file(**members) == expected
    with zipfile.ZipFile(io.BytesIO(caller.file(**members, reportCompressType="ZIP"))) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [expected]


@pytest.mark.parametrize(
    ("encoding", "codec"), [("UTF8", "utf-8"), ("SJIS", "shift_jis"), ("UTF16LE", "utf-16")]
)
def test_xml_has_the_attributes_that_the_fields_name(caller, encoding, codec):
    fields = report_fields(caller, reportType="AD", lang="EN")["fields"]
    attributes = {field["fieldName"]: field["xmlAttributeName"] for field in fields}

    file = caller.file(reportDownloadFormat="XML", reportDownloadEncode=encoding)

    rows = ElementTree.fromstring(file.decode(codec)).iter("row")
    cells = [[row.get(attributes[field]) for field in REPORT["fields"]] for row in rows]
    assert cells == [line.split(",") for line in TEXT.splitlines()[1:]]


def test_the_total_has_dashes_for_names_even_with_no_rows(caller):
    fields = ["ACCOUNT_ID", "CAMPAIGN_NAME", "DEVICE"]

    assert caller.file(fields=[*fields, "IMPS"]).endswith(b"\nTotal,--,--,15000\n")
    empty = caller.file(fields=fields, **between("20200101", "20200101"))
    assert empty == b"Account ID,Campaign Name,Device\nTotal,--,--\n"
