"""The console in real Chromium, as the binary serves it. It needs `chromium` on the PATH."""

import gzip
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from cluster import until
from conftest import Project
from console import launch_chromium
from console_site import HOSTILE, REPORT, TODAY, Receiver, Visitor, days_ago, serving

PAGES = ["overview", "jobs", "pipelines", "tables", "streams", "keys"]
PAGES += ["build", "schedules", "reports"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(Project(tmp_path_factory.mktemp("console"))) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def visitor(browser, site):
    watched = Visitor(browser, site)
    yield watched
    for context in watched.contexts:
        context.close()
    assert watched.faults == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def choice(within, name):
    return within.get_by_role("combobox", name=name, exact=True)


def row(page, text):
    return page.locator("tbody tr").filter(has_text=text)


def confirm(page, name):
    dialog = page.get_by_role("dialog", name=re.compile(r"\?$"))
    button(dialog, name).click()
    expect(dialog).to_have_count(0)


def expect_preview(page, *rows):
    expect(page.locator(".preview td")).to_have_text([cell for cells in rows for cell in cells])


def schedule(name, **more):
    return {"name": name, "cron": "0 6 1 1 *", "report": REPORT, **more}


# Signing in


def test_a_customer_signs_in_and_out_by_keyboard(visitor, site):
    key, page = site.new_key(accounts=["a"], name=HOSTILE), visitor.open()
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type("shk_wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.keyboard.type(f"{key}\n")

    links = page.get_by_role("navigation").get_by_role("link")
    expect(links).to_have_text(["Report builder", "Schedules", "Past reports"])
    expect(page.locator(".identity strong")).to_have_text(HOSTILE)
    expect(page.locator(".chip")).to_contain_text(["Campaign", "Clicks", "Cost"])
    expect(page.get_by_label("margin")).to_have_count(0)
    assert page.evaluate("document.cookie") == ""
    assert key not in page.evaluate("JSON.stringify([localStorage, sessionStorage, location])")

    page.goto(f"{site.url}/#/keys")
    expect(page.get_by_role("heading", level=1)).to_have_text("Page not found")
    button(page, "Sign out").press("Enter")
    expect(button(page, "Sign in")).to_be_visible()
    assert page.request.get(f"{site.url}/v1/reports").status == 401


def test_a_key_in_the_address_is_dropped_and_a_revoked_one_ends_the_session(visitor, site):
    made = site.call("POST", "keys", {"admin": True})
    page = visitor.open(page=f"#key={made['key']}")
    expect(page).to_have_url(f"{site.url}/#/overview")
    site.call("DELETE", f"keys/{made['id']}")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")


def test_the_cookie_changes_nothing_without_the_header_and_inline_scripts_do_not_run(visitor, site):
    visitor.expected.add(403)
    page = visitor.open(site.new_key(), "#/reports")
    expect(page.get_by_text("No reports yet")).to_be_visible()
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    submit = """([body, headers]) =>
        fetch("/v1/reports", {method: "POST", body, headers}).then(answer => answer.status)"""
    assert page.evaluate(submit, [json.dumps(REPORT), {}]) == 403
    assert page.evaluate(submit, [json.dumps(REPORT), {"X-Shukei-Console": "1"}]) == 202

    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate("""() => document.body.append(
            Object.assign(document.createElement("script"), {text: "window.hasRun = true"}))""")
    assert page.evaluate("window.hasRun") is None
    assert len(visitor.faults) == 1
    visitor.faults.clear()


# The builder


def test_the_preview_follows_the_choices_and_keeps_every_digit(visitor, site):
    page = visitor.build(site.new_key())
    expect_preview(page, [HOSTILE, "500"], ["Autumn", "1,500"])

    page.get_by_role("checkbox", name="Cost").check()
    page.get_by_label("Total row").check()
    choice(page, "Sort by").select_option("clicks")
    autumn = ["Autumn", "1,500", "9,007,199,254,740,993.30"]
    total = ["Total", "2,000", "9,007,199,254,740,998.30"]
    expect_preview(page, autumn, [HOSTILE, "500", "5.00"], total)
    expect(page.locator(".tile strong")).to_have_text(total[1:])

    button(page, "Add a filter").click()
    page.get_by_label("Value").press_sequentially("600")
    expect_preview(page, autumn, ["Total", *autumn[1:]])
    expect(page.get_by_label("Value")).to_be_focused()

    page.get_by_role("checkbox", name="Cost").uncheck()
    choice(page, "Compare with").select_option("previous_period")
    compared = ["1,500", "1,000", "500", "50.00"]
    expect_preview(page, ["Autumn", *compared], ["Total", *compared])
    expect(page.locator(".tile small")).to_have_text("▲ 50.00%")
    page.reload()
    expect_preview(page, ["Autumn", *compared], ["Total", *compared])


def test_the_preview_says_why_it_has_nothing_to_show(visitor, site):
    visitor.expected.add(422)
    page = visitor.build(site.new_key(), filters=[{"field": "clicks", "op": "gt", "values": ["x"]}])
    expect(page.get_by_role("alert")).to_contain_text("No preview")
    page.get_by_label("Value").fill("999999")
    expect(page.get_by_text("No rows match")).to_be_visible()
    for name in ["Campaign", "Clicks"]:
        page.get_by_role("checkbox", name=name).uncheck()
    expect(page.get_by_text("Choose a field to begin")).to_be_visible()
    expect(button(page, "Download")).to_be_disabled()


def test_charts_plot_the_rows_and_show_markup_as_text(visitor, site):
    page = visitor.build(site.new_key())
    expect(page.locator(".ytick")).to_have_text(["Autumn", f"{HOSTILE[:19]}…{HOSTILE[-12:]}"])
    plot = page.locator(".js-plotly-plot")
    assert plot.evaluate("plot => plot.data.map(trace => trace.x)") == [[1500, 500]]

    page.get_by_role("checkbox", name="Day").check()
    expect(page.locator(".legend li")).to_have_text(["Autumn", HOSTILE])
    expect(page.locator(".scatterlayer .trace")).to_have_count(2)
    days = [days_ago(3), days_ago(2)]
    lines = plot.evaluate("plot => plot.data.map(trace => [trace.x, trace.y])")
    assert lines == [[days, [1200, 300]], [days, [None, 500]]]
    page.locator(".scatterlayer .point").last.hover(force=True)
    expect(page.locator(".hoverlayer")).to_contain_text(f"{HOSTILE}: 500")
    expect(page.locator(".preview :is(img, a), .modebar")).to_have_count(0)


def test_a_download_is_the_chosen_file_and_stays_among_past_reports(visitor, site):
    over_600 = {"field": "clicks", "op": "gt", "values": ["600"]}
    page = visitor.build(site.new_key(), filters=[over_600])
    button(page, "Download").click()
    dialog = page.get_by_role("dialog")
    chosen = {"Format": "tsv", "Encoding": "shift_jis", "Headings": "ja", "Compression": "gzip"}
    for name, value in chosen.items():
        choice(dialog, name).select_option(value)
    with page.expect_download() as first:
        button(dialog, "Download").click()
    content = Path(first.value.path()).read_bytes()
    assert first.value.suggested_filename.endswith(".tsv.gz")
    lines = gzip.decompress(content).decode("shift_jis").splitlines()
    assert lines == ["キャンペーン\tクリック数", "Autumn\t1500"]

    page.get_by_role("link", name="Past reports").click()
    with page.expect_download() as again:
        row(page, "Succeeded").get_by_role("link", name="Download").click()
    assert Path(again.value.path()).read_bytes() == content
    button(page, "Delete").click()
    confirm(page, "Delete")
    expect(page.get_by_text("No reports yet")).to_be_visible()


# Schedules


def test_a_schedule_is_saved_paused_run_and_deleted(visitor, site):
    visitor.expected |= {404, 422}
    key = site.new_key()
    page = visitor.build(key)
    button(page, "Save as schedule").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill(HOSTILE)
    choice(dialog, "Repeat").select_option("custom")
    dialog.get_by_role("textbox", name="Cron").fill("soon")
    expect(dialog.locator(".coming")).to_contain_text("not a five-field cron")
    choice(dialog, "Repeat").select_option("weekly")
    choice(dialog, "Day of the week").select_option("Friday")
    dialog.get_by_label("At", exact=True).fill("07:30")
    choice(dialog, "Time zone").select_option("Asia/Tokyo")
    dialog.get_by_label("Mail it to").fill("a@example.com, b@example.com")
    expect(dialog.locator(".coming")).to_contain_text("Every Friday at 07:30Times in Asia/Tokyo")
    expect(dialog.locator(".runs time")).to_have_text([re.compile("^Fri.*07:30$")] * 5)
    button(dialog, "Save").click()

    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    [saved] = site.call("GET", "schedules", key=key)["items"]
    assert (saved["cron"], saved["timezone"]) == ("30 7 * * 5", "Asia/Tokyo")
    assert saved["deliver"] == {"email": ["a@example.com", "b@example.com"]}
    button(page, "Run now").click()
    confirm(page, "Run now")
    expect(row(page, HOSTILE)).to_contain_text("Succeeded")

    page.get_by_role("navigation").get_by_role("link", name="Schedules").click()
    listed = row(page, "Every Friday at 07:30")
    button(listed, "Pause").press("Enter")
    expect(listed).to_contain_text("Paused")
    assert site.call("GET", "schedules", key=key)["items"][0]["paused"]
    page.keyboard.press("Enter")
    expect(listed).to_contain_text("Active")
    button(listed, "Delete").click()
    page.keyboard.press("Escape")
    expect(button(listed, "Delete")).to_be_focused()
    page.keyboard.press("Enter")
    confirm(page, "Delete")
    expect(page.get_by_text("No schedules yet")).to_be_visible()


def test_an_edit_keeps_what_the_form_lacks_and_a_taken_name_is_pointed_out(visitor, site):
    key = site.new_key()
    site.call("POST", "schedules", schedule("daily", catch_up="none"), key=key)
    page = visitor.open(key, "#/schedules/daily")
    page.get_by_role("link", name="Edit").click()
    page.get_by_role("checkbox", name="Cost").check()
    button(page, "Update schedule").click()
    button(page, "Save").click()
    expect(page.get_by_text("campaign, clicks, cost")).to_be_visible()
    saved = site.call("GET", "schedules/daily", key=key)
    assert (saved["cron"], saved["catch_up"]) == ("0 6 1 1 *", "none")

    page.get_by_role("link", name="Report builder").click()
    button(page, "Save as schedule").click()
    page.keyboard.type("daily\n")
    expect(page.get_by_text("Save again to replace it")).to_be_visible()
    assert site.call("GET", "schedules/daily", key=key) == saved


def test_a_schedule_shows_its_runs_in_its_accounts_zone(visitor, site):
    key = site.new_key(accounts=["tokyo"])
    site.call("POST", "schedules", schedule("new year"), key=key)
    runs = visitor.open(key, "#/schedules/new%20year").get_by_role("region", name="Next runs")
    expect(runs).to_contain_text("Times in Asia/Tokyo")
    expect(runs.locator("time")).to_have_text([re.compile("January 1, .* 06:00$")] * 5)


def test_a_long_list_is_paged_and_searched(visitor, site):
    key = site.new_key()
    lines = "\n".join(json.dumps(schedule(f"s{n:02}")) for n in range(60))
    site.call("PUT", "schedules", lines.encode(), key=key)
    page = visitor.open(key, "#/schedules")
    names = page.locator("tbody a")
    expect(names).to_have_text([f"s{n:02}" for n in range(59, 9, -1)])
    button(page, "Older").click()
    expect(names).to_have_text([f"s{n:02}" for n in range(9, -1, -1)])
    expect(button(page, "Older")).to_be_disabled()
    page.get_by_role("searchbox").fill("s42")
    expect(names).to_have_text(["s42"])


# Operations


def test_the_overview_follows_a_burst(visitor, project):
    # A burst fires every schedule, so this one has a service to itself.
    with serving(project) as site:
        visitor.site = site
        page = visitor.open(site.admin_key)
        expect(page.get_by_text("No burst in the last 24 hours")).to_be_visible()
        for name, days in [("ready", {"from": days_ago(3), "to": days_ago(2)}), ("early", REPORT)]:
            report = {"dataset": "ads", "fields": ["clicks"], **days}
            site.call("POST", "schedules", schedule(name, report=report))
        year = TODAY.year + 2
        site.call("POST", "bursts", {"at": f"{year}-01-01T06:00:00Z", "no_wait": True})

        burst, queues = (page.get_by_role("region", name=n) for n in ["Latest burst", "Queues"])
        expect(burst).to_contain_text("1 of 2 reports50%")
        expect(queues.locator("td")).to_contain_text(["Scheduled report", "1", "0", "0"])
        site.call("POST", "tables/stats/close", {"date": f"{year - 1}-12-31"})
        expect(burst).to_contain_text("Complete2 of 2 reports100%")
        expect(queues).to_contain_text("Every queue is empty")
        expect(page.locator(".tile strong").first).to_have_text("2")
        expect(page.get_by_role("region", name="Workers").locator("tbody tr")).not_to_have_count(0)
        expect(page.locator(".js-plotly-plot")).to_have_count(2)
        # Each column is the mean of five seconds.
        jobs = "plot => plot.data.flatMap(trace => trace.y).reduce((sum, y) => sum + y, 0)"
        assert page.locator(".js-plotly-plot").first.evaluate(jobs) == pytest.approx(2 / 5)
        page.close()


def test_dead_jobs_are_resent_and_a_refresh_leaves_the_reader_alone(visitor, site):
    with Receiver() as receiver:
        request = REPORT | {"accounts": ["a"], "deliver": {"webhook": receiver.url}}

        def doomed():
            return site.call("POST", "reports", request)["id"]

        reports = [doomed(), doomed()]
        page = visitor.open(site.admin_key, "#/jobs", viewport={"width": 1000, "height": 240})
        dead = row(page, "410")
        expect(dead).to_have_count(2)
        expect(dead.filter(has_text=f"of report #{reports[0]}")).to_have_count(1)
        dead.last.get_by_text("Payload").click()
        button(dead.last, "Resend").focus()
        reports.append(doomed())
        expect(dead).to_have_count(3)
        expect(button(dead.last, "Resend")).to_be_focused()
        expect(dead.last.locator("pre")).to_be_visible()
        assert page.evaluate("scrollY") > 0

        receiver.status = 200
        page.keyboard.press("Enter")
        expect(dead).to_have_count(2)
        button(page, "Resend all").click()
        confirm(page, "Resend all")
        expect(dead).to_have_count(0)
        until("each webhook has come", lambda: sorted(receiver.accepted) == reports or None)
        receiver.shutdown()


def test_a_failed_run_is_rerun_from_its_step_once_its_table_is_restored(visitor, site):
    site.note("good")
    site.note("bad")
    page = visitor.open(site.admin_key, "#/pipelines")
    button(page, "Run").click()
    button(page.get_by_role("dialog"), "Run").click()
    steps = page.locator(".steps li")
    expect(steps).to_contain_text(["firstSucceeded", "saneFailed", "lastNot run"])
    expect(steps.nth(1).locator(".error-text")).to_contain_text("bad")
    failed = page.url
    page.get_by_role("link", name="Dead jobs").click()
    page.get_by_role("link", name="of run #").click()
    expect(page).to_have_url(failed)

    page.get_by_role("link", name="Tables").click()
    expect(row(page, "stats")).to_contain_text(re.compile("Up to date|behind"))
    expect(row(page, "spend").or_(row(page, "hits")).first).to_be_visible()
    page.get_by_role("link", name="notes").click()
    button(row(page, "good.csv"), "Restore").click()
    confirm(page, "Restore")
    expect(page.locator("tbody tr")).to_have_count(3)
    assert site.project.rows("sql", "SELECT note FROM notes") == [["good"]]

    page.goto(failed)
    button(steps.nth(1), "Rerun from here").click()
    confirm(page, "Rerun")
    expect(steps).to_contain_text(["firstNot run", "saneSucceeded", "lastSucceeded"])


def test_panes_appear_as_events_arrive(visitor, site):
    page = visitor.open(site.admin_key, "#/streams")
    expect(page.get_by_text("No panes yet")).to_be_visible()
    event = {"at": datetime.now(UTC).isoformat(), "account": "a", "page": HOSTILE}
    newest = page.locator(".grid tbody tr").first.locator("td")
    for cost, total in [("9.60", "9.60"), ("9007199254740993.00", "9,007,199,254,741,002.60")]:
        site.call("POST", "tables/hits/events", json.dumps(event | {"cost": cost}).encode())
        expect(newest).to_contain_text([HOSTILE, total, "Early"])


def test_a_key_is_created_rotated_and_revoked(visitor, site):
    page = visitor.open(site.admin_key, "#/keys")

    def shown_secret():
        secret = page.get_by_role("textbox", name="Key").input_value()
        button(page, "Done").click()
        return secret

    def status_of(key):
        headers = {"Authorization": f"Bearer {key}"}
        return visitor.open().request.get(f"{site.url}/v1/session", headers=headers).status

    button(page, "Create key").click()
    page.get_by_role("textbox", name="Name").fill("Agency")
    page.get_by_role("textbox", name="Accounts").fill("a, b")
    page.keyboard.press("Enter")
    first = shown_secret()
    assert site.call("GET", "session", key=first)["accounts"] == ["a", "b"]

    button(row(page, "Agency"), "Rotate").click()
    confirm(page, "Rotate")
    second = shown_secret()
    assert (status_of(first), status_of(second)) == (401, 200)
    button(row(page, "Agency"), "Revoke").click()
    confirm(page, "Revoke")
    expect(row(page, "Agency")).to_contain_text("Revoked")
    assert status_of(second) == 401


# Every page


def test_a_lost_server_is_noted_and_a_hidden_tab_asks_nothing(visitor, site):
    page = visitor.open(site.admin_key, "#/build")
    page.clock.install()
    page.get_by_role("link", name="Tables").click()
    expect(row(page, "stats")).to_be_visible()
    page.route("**/v1/tables", lambda route: route.abort())
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("This may be out of date")).to_be_visible()
    expect(row(page, "stats")).to_be_visible()

    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        const real = fetch;
        window.calls = 0;
        window.fetch = (...request) => (calls++, real(...request));
    }""")
    page.clock.run_for(60_000)
    assert page.evaluate("calls") == 0
    page.unroute("**/v1/tables")
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_text("This may be out of date")).to_have_count(0)


def test_language_and_theme_follow_the_system_until_they_are_chosen(visitor, site):
    page = visitor.open(site.new_key(), "#/schedules", locale="ja-JP", color_scheme="dark")
    heading, body = page.get_by_role("heading", level=1), page.locator("body")
    expect(heading).to_have_text("スケジュール")
    expect(body).to_have_css("background-color", "rgb(15, 17, 24)")
    button(page, "ライト").click()
    button(page, "EN").click()
    expect(heading).to_have_text("Schedules")
    page.reload()
    expect(heading).to_have_text("Schedules")
    expect(body).to_have_css("background-color", "rgb(246, 246, 243)")


@pytest.mark.parametrize("locale", ["en-US", "ja-JP"])
def test_every_page_fits_a_phone_and_names_its_controls(visitor, site, locale):
    site.call("POST", "schedules", schedule(HOSTILE * 3))
    page = visitor.open(site.admin_key, locale=locale, viewport={"width": 360, "height": 740})
    for name in PAGES:
        link = page.locator(f"nav a[href='#/{name}']")
        link.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(link.inner_text())
        expect(page.locator(".skeleton, [role=alert], main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name
        for role in ["button", "link", "textbox", "combobox", "checkbox"]:
            expect(page.get_by_role(role, name=re.compile("^$"))).to_have_count(0)
