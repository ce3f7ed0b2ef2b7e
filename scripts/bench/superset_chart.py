#!/usr/bin/env python3
"""Use Apache Superset in a real browser: connect it to Drumlin, pick the logs table, and draw a time-series chart.

usage: superset_chart.py BINARY LOGS.parquet OUT.png      (make_logs.py writes the logs)
needs: chromium on PATH, and in this Python's environment:
       pip install 'apache-superset==6.1.*' psycopg2-binary rich cachetools flask-caching==2.3.1 playwright psycopg

Drumlin and Superset run on free loopback ports, with their data in a temporary folder.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from launch import Server, launch
from playwright.sync_api import Page, expect, sync_playwright
from psycopg import ClientCursor

WORKLOAD = tomllib.loads((Path(__file__).parent / "logs.toml").read_text())
PASSWORD = secrets.token_hex(12)
WAIT_MS = 120_000
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Superset's pages would otherwise report the visit to a counter on the internet.
BROWSER_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def load_logs(drumlin: Server, logs: Path) -> int:
    """Load the table, make a user who can only read it, and give the number of rows."""
    with drumlin.connect() as conn, ClientCursor(conn) as cursor:
        cursor.execute(WORKLOAD["create"])
        cursor.execute(WORKLOAD["load"].replace("'{}'", "%s"), [str(logs.resolve())])
        rows = cursor.rowcount
        cursor.execute("CREATE USER dashboard PASSWORD %s", [PASSWORD])
        cursor.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO dashboard")
        return int(rows)


@contextmanager
def superset(home: Path) -> Iterator[str]:
    """Set up a new Superset, and yield its address once it has bound it."""
    programs, log = Path(sys.executable).parent, home / "superset.log"
    env = os.environ | {
        "SUPERSET_HOME": str(home),
        "SUPERSET_SECRET_KEY": secrets.token_hex(32),
        "SCARF_ANALYTICS": "false",
    }
    admin = f"--username admin --firstname A --lastname B --email admin@example.com --password {PASSWORD}"
    with log.open("w") as output:
        for step in ["db upgrade", f"fab create-admin {admin}", "init"]:
            subprocess.run([programs / "superset", *step.split()], env=env, stdout=output, stderr=output, check=True)
        command = [f"{programs}/gunicorn", "--bind=127.0.0.1:0", "--threads=8", "-t300", "superset.app:create_app()"]
        with subprocess.Popen(command, env=env, stdout=output, stderr=output) as server:
            try:
                while not (bound := re.search(r"Listening at: (http://127\.0\.0\.1:\d+)", log.read_text())):
                    if server.poll() is not None:
                        raise RuntimeError(log.read_text())
                    time.sleep(0.2)
                yield bound[1]
            finally:
                server.terminate()


def log_in(page: Page) -> None:
    page.goto("/login/")
    page.locator("#username").fill("admin")
    page.locator("#password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url("**/welcome/**")


def connect(page: Page, port: int | None) -> None:
    page.goto("/databaseview/list/")
    page.get_by_role("button", name=re.compile("Database$")).first.click()
    page.get_by_role("dialog").get_by_text("PostgreSQL").first.click()
    page.get_by_role("button", name="SQLAlchemy URI string instead").click()
    page.get_by_placeholder("Name your database").fill("Drumlin")
    page.locator("input[name=sqlalchemy_uri]").fill(f"postgresql://dashboard:{PASSWORD}@127.0.0.1:{port}/postgres")
    page.get_by_role("button", name="Test connection").click()
    page.get_by_text("Connection looks good").wait_for()
    page.get_by_role("button", name="Connect", exact=True).click()
    page.get_by_role("cell", name="Drumlin").wait_for()


def add_dataset(page: Page) -> int:
    page.goto("/dataset/add/")
    for box, choice in [("database", "Drumlin"), ("schema", "public"), ("table", WORKLOAD["table"])]:
        page.get_by_role("combobox", name=re.compile(f"^Select {box}")).first.click(force=True)
        page.locator(".ant-select-item-option").filter(has_text=choice).first.click()
    expect(page.get_by_text("event_time_microseconds")).to_be_visible(timeout=WAIT_MS)
    with page.expect_response(lambda reply: reply.url.endswith("/dataset/") and reply.request.method == "POST") as made:
        page.get_by_role("button", name=re.compile("^Create")).first.click()
    return int(made.value.json()["id"])


def draw(page: Page, dataset: int) -> int:
    """Chart the lines of each level over time, and give the number of lines that the chart counts."""
    all_time = {"subject": "event_time", "operator": "TEMPORAL_RANGE", "comparator": "No filter"}
    chart = {
        "datasource": f"{dataset}__table",
        "viz_type": "echarts_timeseries_line",
        "x_axis": "event_time",
        "time_grain_sqla": "PT30M",
        "metrics": ["count"],
        "groupby": ["level"],
        "adhoc_filters": [all_time | {"clause": "WHERE", "expressionType": "SIMPLE"}],
    }
    # The controls are filled in as a shared link fills them.
    token = page.request.get("/api/v1/security/csrf_token/").json()["result"]
    state = {"datasource_id": dataset, "datasource_type": "table", "form_data": json.dumps(chart)}
    key = page.request.post("/api/v1/explore/form_data", data=state, headers={"X-CSRFToken": token}).json()["key"]
    with page.expect_response(lambda reply: "/api/v1/chart/data" in reply.url) as data:
        page.goto(f"/explore/?form_data_key={key}")
    points = data.value.json()["result"][0]["data"]
    page.locator(".chart-container canvas").first.wait_for()
    page.wait_for_timeout(3000)  # The lines are drawn in an animation.
    return int(sum(count or 0 for point in points for name, count in point.items() if name != "event_time"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("logs", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, launch(args.binary, Path(folder, "data")) as drumlin:
        rows = load_logs(drumlin, args.logs)
        with superset(Path(folder)) as address, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
            page = browser.new_page(base_url=address, viewport={"width": 1500, "height": 850})
            page.set_default_timeout(WAIT_MS)
            try:
                log_in(page)
                connect(page, urlsplit(drumlin.url).port)
                charted = draw(page, add_dataset(page))
            finally:
                page.screenshot(path=args.picture)
    if charted != rows:
        sys.exit(f"the chart counts {charted} lines of {rows}")
    print(f"Superset charted all {rows} lines: {args.picture}")


if __name__ == "__main__":
    main()
