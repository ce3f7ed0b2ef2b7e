"""Attaching catalogs: logins, keys, faults, secrets and access."""

import json
import re
import ssl
import threading
import time
from dataclasses import replace
from typing import Any

import front
import psycopg
import pytest
import requests
import tables
import trustme
from harness import KEYS, PASSWORD, Drumlin, Relay, Reply, Request, eventually

QUERY = "SELECT sum(id) FROM unity.shapes.inner.deep"


def test_an_attachment_survives_a_restart_and_its_drop_deletes_nothing(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach())
    bare.restart()
    assert bare.value(QUERY) == 10
    assert bare.refusal("SELECT * FROM unity.shapes.absent").startswith("42P01")
    for change in (
        "INSERT INTO unity.shapes.empty VALUES (1)",
        "DROP TABLE unity.shapes.empty",
        "CREATE TABLE unity.t ()",
    ):
        assert bare.refusal(change).startswith("0A000")
    bare("DROP DATABASE unity")
    bare.refusal(QUERY)
    assert {request.method for request in catalog.requests if "token" not in request.path} == {"GET"}


def test_a_silent_catalog_delays_nothing_else_and_its_query_can_be_cancelled(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach())
    released = threading.Event()
    catalog.answer = lambda _: Reply(503 if released.wait() else 500)
    bare.restart()
    bare("CREATE TABLE local AS SELECT 1 AS one")
    assert bare.value("SELECT one FROM local") == 1
    bare("SET statement_timeout = 100")
    assert bare.refusal(QUERY).startswith("57014")
    released.set()


def test_tokens_are_renewed_before_they_expire_and_when_refused(bare: Drumlin, catalog: Relay) -> None:
    statuses = []

    def record(request: Request) -> Reply:
        reply = catalog.forward(request)
        statuses.append(reply.status)
        return reply

    catalog.answer = record
    bare(catalog.attach())
    time.sleep(2.1)  # the life of a token, as run.sh sets it
    assert bare.value(QUERY) == 10 and set(statuses) == {200}
    for status in (401, 419):
        refusals = [Reply(status)]
        catalog.answer = lambda r, left=refusals: left.pop() if left and r.method == "GET" else catalog.forward(r)  # type: ignore[misc]
        assert bare.value(QUERY) == 10 and not refusals


def test_a_bearer_token(bare: Drumlin) -> None:
    form = {"grant_type": "client_credentials", "client_id": "loader", "client_secret": "loader-secret"}
    token = requests.post(front.FRONT + front.TOKEN_PATH, form | {"scope": "all-apis"}, timeout=60).json()[
        "access_token"
    ]
    engine = f"DataLakeCatalog('{front.FRONT}{front.ROOT}')"
    for name, setting in [("a", f"catalog_token = '{token}'"), ("b", f"auth_header = 'Authorization: Bearer {token}'")]:
        bare(f"CREATE DATABASE {name} ENGINE = {engine} SETTINGS warehouse = 'workspace', {setting}")
        assert bare.value(QUERY.replace("unity", name)) == 10
        assert token not in bare.text(f"SHOW CREATE DATABASE {name}") + bare.text("SELECT * FROM system.query_log")


def test_a_busy_catalog_is_asked_again(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach())
    faults = [Reply(429, headers={"Retry-After": "0"}), Reply(503), Reply(502)]
    catalog.answer = lambda request: faults.pop() if faults else catalog.forward(request)
    assert bare.value(QUERY) == 10 and not faults


@pytest.mark.parametrize("status", [303, 401, 403, 500])
def test_a_refusal_is_neither_a_missing_table_nor_an_empty_list(bare: Drumlin, catalog: Relay, status: int) -> None:
    bare(catalog.attach())
    refusal = Reply.of(status, {"error": {"message": "EXTERNAL USE SCHEMA is needed"}})
    refusal.headers["Location"] = f"{catalog.url}/login"
    catalog.answer = lambda request: refusal if "/tables" in request.path else catalog.forward(request)
    for sql in (QUERY, "SHOW TABLES FROM unity"):
        assert f"answered {status}" in bare.refusal(sql) and "EXTERNAL USE SCHEMA" in bare.refusal(sql)
    assert all("login" not in request.path for request in catalog.requests)


@pytest.mark.parametrize("status", [200, 400])
def test_a_catalog_may_ignore_or_refuse_parent(db: Drumlin, catalog: Relay, status: int) -> None:
    everything = front.upstream("GET", "/namespaces")[1]

    def answer(request: Request) -> Reply:
        if request.path.split("?")[0].endswith("/namespaces"):
            return Reply.of(status if "parent=" in request.path else 200, everything)
        return catalog.forward(request)

    catalog.answer = answer
    db(catalog.attach("flat"))
    assert db("SHOW TABLES FROM flat") == db("SHOW TABLES FROM unity")


def test_the_catalogs_own_token_address_and_separator_are_used(bare: Drumlin, catalog: Relay) -> None:
    def answer(request: Request) -> Reply:
        if "/v1/config" in request.path:
            defaults = {"prefix": "overridden", "namespace-separator": "%7C"}
            return Reply.of(200, {"defaults": defaults, "overrides": {"prefix": front.PREFIX}})
        assert "%1F" not in request.path
        return catalog.forward(replace(request, path=request.path.replace("%7C", "%1F")))

    catalog.answer = answer
    bare(re.sub("oauth_server_uri = '.*?',", "", catalog.attach()))
    assert bare.value(QUERY) == 10 and ("shapes.inner.deep",) in bare("SHOW TABLES FROM unity")
    assert catalog.requests[0].path.endswith("/v1/oauth/tokens")


def test_tools_see_the_tables_and_a_silent_catalog_does_not_hold_them_up(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach())
    names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'unity' ORDER BY 1"
    eventually(lambda: bare(names) == bare("SHOW TABLES FROM unity"))
    columns = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 'unity."deletes.position"'::regclass AND attnum > 0 ORDER BY attnum"""
    assert bare(columns) == [("id", "bigint"), ("name", "text")]
    assert bare.value('SELECT sum(id) FROM "unity"."shapes.inner.deep"') == 10
    released = threading.Event()
    catalog.answer = lambda _: Reply(503 if released.wait() else 500)
    bare.restart()
    assert bare(names) == []
    released.set()


def test_a_view_shares_one_table_and_a_bare_name_follows_the_search_path(db: Drumlin) -> None:
    db(f"CREATE ROLE analyst LOGIN PASSWORD '{PASSWORD}'; GRANT pg_write_all_data TO analyst")
    db("CREATE VIEW deep AS SELECT * FROM unity.shapes.inner.deep; GRANT SELECT ON deep TO analyst")
    with db.connect("analyst") as analyst:
        assert analyst.execute("SELECT sum(id) FROM deep").fetchall() == [(10,)]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            analyst.execute("SELECT * FROM deep, unity.shapes.inner.deep AS direct")
    db("SET search_path = public, unity")
    assert db.value("SELECT sum(id) FROM `shapes.inner.deep`") == 10


def test_static_keys_serve_a_catalog_that_vends_none(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach("keyless", ", vended_credentials = 0"))
    assert bare.refusal(QUERY.replace("unity", "keyless")).startswith("42501")
    keys = "aws_access_key_id = '{}', aws_secret_access_key = '{}'".format(*front.ADMIN)
    bare(catalog.attach(more=f", vended_credentials = 0, {keys}, storage_endpoint = '{front.S3}/lake'"))
    assert bare.value(QUERY) == 10


def test_the_keys_of_the_longest_prefix_are_used(bare: Drumlin, catalog: Relay) -> None:
    def add_wrong_keys(reply: dict[str, Any]) -> None:
        wrong = {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong"}
        reply["config"] |= wrong
        reply["storage-credentials"] += [{"prefix": prefix, "config": wrong} for prefix in ("s3://lake", "s3://other")]

    catalog.edit_tables(add_wrong_keys)
    bare(catalog.attach())
    assert bare.value(QUERY) == 10


def test_keys_that_expire_in_a_query_are_renewed(bare: Drumlin, catalog: Relay, s3: Relay) -> None:
    catalog.edit_tables(lambda reply: reply["config"].update({"s3.endpoint": s3.url}))
    bare(catalog.attach())

    def expire_first_keys(request: Request) -> Reply:
        first_token = s3.requests[0].headers["x-amz-security-token"]
        if request.path.endswith(".parquet") and request.headers["x-amz-security-token"] == first_token:
            return Reply(400, b"<Error><Code>ExpiredToken</Code></Error>")
        return s3.forward(request)

    s3.answer = expire_first_keys
    assert bare.value(QUERY) == 10
    assert len({request.headers["x-amz-security-token"] for request in s3.requests}) == 2


def test_a_count_opens_no_data_file(bare: Drumlin, catalog: Relay, s3: Relay) -> None:
    bare(catalog.attach(more=f", storage_endpoint = '{s3.url}'"))
    assert bare.value("SELECT count() FROM unity.shapes.inner.deep") == 5
    assert s3.requests and not any(request.path.endswith(".parquet") for request in s3.requests)


def test_https_needs_a_trusted_certificate(bare: Drumlin) -> None:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    catalog, s3 = Relay(front.FRONT, context), Relay(front.S3, context)
    catalog.edit_tables(lambda reply: reply["config"].update({"s3.endpoint": s3.url}))
    assert "certificate" in bare.refusal(catalog.attach())
    assert "certificate" in bare.refusal(f"SELECT * FROM s3('{s3.url}/lake/imported/plain.parquet', {KEYS})")
    assert not catalog.requests and not s3.requests

    authority.cert_pem.write_to_path(bare.folder / "authority.pem")
    bare.environment["SSL_CERT_FILE"] = str(bare.folder / "authority.pem")
    bare.restart()
    bare(catalog.attach())
    assert bare.value(QUERY) == 10 and s3.requests
    catalog.stop()
    s3.stop()


def test_secrets_never_show(db: Drumlin, catalog: Relay, s3: Relay) -> None:
    catalog.answer = s3.answer = lambda request: Reply.of(400, {"error": f"bad: {request.body!r} {request.headers}"})
    seen = [
        db.text("SHOW CREATE DATABASE unity"),
        db.refusal(catalog.attach("echo")),
        db.refusal(front.statement("drumlin", "wrong").replace("drumlin-secret", "wrong-secret")),
        db.refusal(f"SELECT * FROM s3('{s3.url}/lake/a.csv', 'id', 'key-secret', 'token-secret')"),
        db.text(f"EXPLAIN SELECT * FROM s3('{front.S3}/lake/imported/plain.parquet', {KEYS})"),
    ]
    seen += [db.refusal(f"CREATE VIEW outside AS SELECT * FROM s3('{front.S3}/lake/imported/plain.parquet', {KEYS})")]
    seen += [db.log.read_text()]
    seen += [db.text(f"SELECT * FROM system.{name}") for (name,) in db("SHOW TABLES FROM system")]
    assert "catalog_credential = '[HIDDEN]'" in seen[0]
    assert "-secret" not in json.dumps(seen)


def test_a_catalog_cannot_point_at_the_servers_files(bare: Drumlin, catalog: Relay) -> None:
    bare(catalog.attach())
    catalog.edit_tables(lambda reply: reply["metadata"]["snapshots"][0].update({"manifest-list": str(bare.log)}))
    assert bare.refusal(QUERY).startswith("42501")


def test_others_need_a_grant(db: Drumlin) -> None:
    db(f"CREATE ROLE analyst LOGIN CREATEDB PASSWORD '{PASSWORD}'; COPY (SELECT 1 AS one) TO 'one.parquet'")
    needs = [
        (QUERY, "USAGE ON SCHEMA unity"),
        ("SELECT * FROM file('one.parquet')", "pg_read_server_files"),
        ("COPY (SELECT 1) TO 'two.csv'", "pg_write_server_files"),
        (f"SELECT * FROM s3('{front.S3}/lake/imported/plain.parquet', {KEYS})", "pg_read_network"),
    ]
    with db.connect("analyst") as analyst:
        for sql, grant in needs:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                analyst.execute(sql.encode())
            db(f"GRANT {grant} TO analyst")
            analyst.execute(sql.encode())
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            analyst.execute(front.statement("drumlin", "own").encode())


def test_a_long_load_reports_progress_and_can_be_cancelled(bare: Drumlin, catalog: Relay, s3: Relay) -> None:
    bare(catalog.attach(more=f", storage_endpoint = '{s3.url}'"))
    bare("CREATE TABLE copy (message text)")
    released, notices, refusals = threading.Event(), [], []

    last_file = max(tables.catalog.load_table("icebench.single_day_log").inspect.files()["file_path"].to_pylist())

    def hold_one_file(request: Request) -> Reply:
        if last_file.endswith(request.path):
            released.wait()
        return s3.forward(request)

    s3.answer = hold_one_file
    bare.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    load = "INSERT INTO copy SELECT message FROM unity.icebench.single_day_log"
    loader = threading.Thread(target=lambda: refusals.append(bare.refusal(load)))
    loader.start()
    eventually(lambda: bool(notices))
    with bare.connect() as other:
        [(table, percent)] = other.execute('SELECT "table", percent FROM system.loads').fetchall()
        assert table == "copy" and 0 <= percent < 100 and "%" in str(notices[0])
    bare.connection.cancel()
    loader.join()
    released.set()
    assert refusals[0].startswith("57014") and bare.value("SELECT count() FROM copy") == 0
    eventually(lambda: bare("SELECT * FROM system.loads") == [])
