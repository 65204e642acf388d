"""What a source's user may see, and how its connection is secured."""

import secrets
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from servers import mysql_server
from source_under_test import sync_table

from elt import Refused, database, lake, warehouse
from elt.errors import EltError
from elt.project import Project
from elt.project.connection_formats import Connection, as_json


def self_signed():
    """A certificate for `localhost`, followed by its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name in ("ours", "other"):
        (folder / name).write_bytes(self_signed())
    with mysql_server((folder / "ours").read_bytes()) as server:
        server.folder = folder
        yield server


@pytest.fixture
def connect_as(monkeypatch):
    return lambda connection, **changes: monkeypatch.setenv(
        "AIRFLOW_CONN_OPS", as_json(replace(connection, **changes))
    )


def cipher():
    (row,) = database.Rows("ops", "show session status like 'Ssl_cipher'")
    return row["Value"]


@pytest.mark.parametrize(
    ("extra", "host", "outcome"),
    [
        ({}, "127.0.0.1", True),
        ({"ssl-mode": "REQUIRED"}, "127.0.0.1", True),
        ({"sslMode": "disabled"}, "127.0.0.1", False),
        ({"ssl_disabled": "true"}, "127.0.0.1", False),
        ({"ssl-mode": "VERIFY_CA", "ssl-ca": "ours"}, "127.0.0.1", True),
        ({"sslmode": "verify-full", "sslrootcert": "ours"}, "localhost", True),
        ({"ssl_mode": "VERIFY_IDENTITY", "ssl_ca": "ours"}, "127.0.0.1", "mismatch"),
        ({"ssl_ca": "other"}, "localhost", "verify failed"),
        ({"ssl": {"ca": "other"}}, "localhost", "verify failed"),
        ({"ssl_verify_cert": "true"}, "localhost", "verify failed"),
        ({"useSSL": "true", "verifyServerCertificate": "false"}, "localhost", True),
        ({"ssl-crl": "ours"}, "localhost", "'ssl-crl', which cannot be honoured"),
        ({"ssl-mode": "STRICT"}, "localhost", "'STRICT' for sslmode"),
        ({"ssl-ca": "nowhere"}, "localhost", "cannot be used"),
    ],
)
def test_mysql_has_tls_whenever_it_can_and_checks_what_it_is_asked_to(
    secured, connect_as, monkeypatch, extra, host, outcome
):
    monkeypatch.setattr("elt.project._found", Project(secured.folder))
    connect_as(secured.new_database(), host=host, extra=extra)
    if isinstance(outcome, bool):
        assert bool(cipher()) == outcome
    else:
        with pytest.raises(EltError, match=outcome):
            cipher()


def test_a_client_certificate_is_presented(secured, connect_as):
    with closing(secured.connect()) as db:
        db.cursor().execute("create user strict@localhost require x509")
    own = Connection("mysql", "127.0.0.1", secured.port, None, "strict")
    connect_as(own)
    with pytest.raises(EltError, match="denied"):
        cipher()
    connect_as(own, extra={"ssl-cert": str(secured.folder / "ours")})
    assert cipher()


@pytest.mark.parametrize("extra", [{"ssl-mode": "REQUIRED"}, {"ssl": "true"}, {"requireSSL": True}])
def test_a_server_with_no_tls_is_refused_if_the_connection_asks_for_it(source_of, extra):
    source_of("mysql", **extra)
    with pytest.raises(Refused, match="asks for TLS"):
        cipher()


def test_postgres_refuses_a_security_option_that_it_would_ignore(source_of, monkeypatch):
    source = source_of("postgres", ssl_mode="require", cursor="dictcursor")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", source.variable)
    for step in (lambda: list(database.Rows("ops", "select 1")), warehouse.check_lake):
        with pytest.raises(
            Refused, match=r"'ssl_mode', which cannot be honoured. Did you mean sslmode"
        ):
            step()


def test_rows_that_a_policy_hides_are_refused_unless_that_is_meant(source_of, connect_as):
    source, role = source_of("postgres"), f"r{secrets.token_hex(4)}"
    source(
        "create table s as select generate_series(1, 10) as id",
        f"create role {role} login password 'x'; grant select on s to {role}",
        "alter table s enable row level security; create policy few on s using (id < 4)",
    )
    connect_as(source.connection, login=role, password="x")
    for rows in (database.Table("ops", "s"), database.Rows("ops", "select * from s")):
        with pytest.raises(Refused, match=r"BYPASSRLS.*row_security=True"):
            lake.write(rows, table="t")
        assert lake.write(rows, table="t", row_security=True).rows == 3
    how = {"table": "u", "key": ["id"], "cursor": "id"}
    with pytest.raises(Refused, match="BYPASSRLS"):
        sync_table("s", **how, row_security=["another"])
    assert sync_table("s", **how, row_security=["s"]).changed == 3


@pytest.mark.parametrize("kind", ["postgres", "secured"])
def test_a_grant_on_some_columns_is_enough(request, connect_as, store_of, kind):
    server, role = request.getfixturevalue(kind), f"r{secrets.token_hex(4)}"
    connection = server.new_database()
    user = role if kind == "postgres" else f"{role}@localhost"
    with closing(server.connect(connection.schema)) as db:
        execute = db.cursor().execute
        execute("create table s (id int primary key, v int, salary int)")
        execute("insert into s values (1, 2, 3)")
        execute(f"create user {user} {'password' if kind == 'postgres' else 'identified by'} 'x'")
        execute(f"grant select (id, v) on s to {user}")
        connect_as(connection, login=role, password="x")
        how = {"table": "t", "key": ["id"], "cursor": "id", "deletes": True}
        sync_table("s", **how)
        assert store_of("duckdb").rows("select id, v from raw.t") == [(1, 2)]
        assert lake.read(lake.write(database.Table("ops", "s"), table="u")).column_names == [
            "id",
            "v",
        ]
        if kind == "postgres":
            assert lake.write(database.Table("ops", "s"), table="u", drop_columns=["salary"]).rows
            execute(f"revoke select (v) on s from {user}")
            with pytest.raises(Refused, match="may no longer read v"):
                sync_table("s", **how)
