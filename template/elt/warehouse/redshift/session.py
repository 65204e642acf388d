"""Redshift: `COPY` from S3 fills a temporary table, and one transaction does all the rest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
import redshift_connector
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from elt.errors import EltError, Refused
from elt.project import settings
from elt.tables import names, schema
from elt.tables.schema import Plan, Type
from elt.warehouse.cloud import ROW_NUMBER, CloudSession
from elt.warehouse.contract import would_lose
from elt.warehouse.dialect import Dialect

HIDDEN_COLUMNS = ("oid", "insertxid", "deletexid")
# Connection, conflicting transaction, resources, shutdown, and error 1023, which has no class of its own.
TRANSIENT = re.compile(r"^(08|40|53|57)|serializable isolation", re.IGNORECASE)


def _decimal(precision: int, scale: int) -> str:
    return f"numeric({20 if precision == 19 else precision},{scale})"  # 19 digits stop at 2**63


DIALECT = Dialect(
    types={
        schema.BOOLEAN: "boolean",
        schema.INTEGER: "bigint",
        schema.DOUBLE: "double precision",
        schema.TEXT: "character varying(65535)",
        schema.BINARY: "varbyte(16777216)",
        schema.DATE: "date",
        schema.TIME: "time without time zone",
        schema.TIMESTAMP: "timestamp without time zone",
        schema.TIMESTAMPTZ: "timestamp with time zone",
        schema.JSON: "super",
    },
    described_types={"binary varying(16777216)": schema.BINARY},
    decimal_type=_decimal,
    transactional_ddl=True,
    backslash_escapes=True,
    legal_name=lambda name: f"{name}_" if name in HIDDEN_COLUMNS else name,
    ignores_trailing_spaces=True,
    aliases_in_delete=False,
    gives_binary_as_hex=True,
    not_cast_to_text=(schema.BINARY, schema.BOOLEAN, schema.JSON),
    json_as_text="json_serialize({})",
    max_scale=37,
    max_bytes={schema.TEXT: 65_535, schema.JSON: 65_535, schema.BINARY: 2**24},
    max_row_bytes=4 * 2**20,
    row_number_column=ROW_NUMBER,
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except redshift_connector.Error as error:
        said = error.args[0] if error.args else ""
        if not isinstance(said, dict):  # the driver's own, and not the server's
            raise EltError(f"Redshift: {error}. Check the connection `warehouse`.") from None
        text = " ".join(filter(None, map(said.get, "MD")))
        kind = EltError if TRANSIENT.search(f"{said.get('C')} {text}") else Refused
        raise kind(f"Redshift: {text}") from None


class RedshiftSession(CloudSession):
    dialect = DIALECT
    parse_json = "json_parse({})"
    can_lock = True
    staged_as_text = (schema.JSON, schema.TIME)

    def __init__(self, db: Any, extra: dict[str, Any]) -> None:
        super().__init__()
        self.db, self.extra = db, extra

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        with explained():
            cursor = self.db.cursor().execute(sql)
            return list(map(tuple, cursor.fetchall())) if cursor.description else []

    def describe(self, table: str) -> list[tuple[str, str]]:
        return self.execute(
            "select attname, format_type(atttypid, atttypmod) from pg_attribute "
            "join pg_class on pg_class.oid = attrelid "
            "join pg_namespace on pg_namespace.oid = relnamespace "
            f"where nspname = '{settings.raw_schema()}' and relname = {DIALECT.literal(table)} "
            "and attnum > 0 and not attisdropped order by attnum"
        )

    @contextmanager
    def transaction(self, *, roll_back: bool = False) -> Iterator[None]:
        self.execute("begin")
        try:
            if not roll_back:  # first, so that the transaction sees all that others did
                self.execute(f"lock {DIALECT.raw(names.LEDGER)}")
            yield
        except BaseException:
            with suppress(EltError):
                self.execute("rollback")
            raise
        self.execute("rollback" if roll_back else "commit")

    def create_schema(self) -> None:
        # Asking first spares a user who may not create schemas.
        if not self.execute(
            f"select 1 from pg_namespace where nspname = '{settings.raw_schema()}'"
        ):
            self.execute(f"create schema if not exists {DIALECT.quote(settings.raw_schema())}")

    def upload(self, file: Path, name: str, types: dict[str, Type]) -> str:
        bucket, _, folder = self.extra["staging_path"].removeprefix("s3://").partition("/")
        key = f"{folder.strip('/')}/{file.name}".lstrip("/")
        try:
            aws = boto3.Session(
                profile_name=self.extra.get("profile"), region_name=self.extra.get("region")
            )
            store = aws.client("s3")
            store.upload_file(str(file), bucket, key)
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise EltError(f"Cannot write to s3://{bucket}: {error}. Check staging_path.") from None
        try:
            columns = ", ".join(
                f"{column} {DIALECT.sql_type(kind)}" for column, kind in types.items()
            )
            self.execute(f"create temporary table {name} ({columns})")
            role = (
                DIALECT.literal(self.extra["iam_role"]) if "iam_role" in self.extra else "default"
            )
            source = DIALECT.literal(f"s3://{bucket}/{key}")
            self.execute(f"copy {name} from {source} iam_role {role} format as parquet")
        finally:
            with suppress(BotoCoreError, ClientError):
                store.delete_object(Bucket=bucket, Key=key)
        return name

    def evolve(self, table: str, plan: Plan) -> None:
        name = DIALECT.raw(table)
        if plan.create:
            columns = self.definitions(plan.types)
            # Never the key: a sort key cannot be dropped, and so could not change its type.
            self.execute(f"create table {name} ({columns}) sortkey ({DIALECT.partition_column})")
            return
        if (plan.widen or plan.retype) and (protection := self._protection(table, plan)):
            raise would_lose(table, plan, protection)
        for column in plan.add + plan.widen + plan.retype:
            old, kind = DIALECT.quote(column), plan.types[column]
            new = old if column in plan.add else "_elt_widened"  # no type can be altered
            self.execute(f"alter table {name} add column {new} {DIALECT.sql_type(kind)}")
            if column in plan.widen:
                self.execute(f"update {name} set {new} = {self.cast(old, kind)}")
            if new != old:
                self.execute(f"alter table {name} drop column {old}")
                self.execute(f"alter table {name} rename column {new} to {old}")

    def _protection(self, table: str, plan: Plan) -> str:
        """A new column takes the old one's place. It would have no grants, and no values in hidden rows."""
        if any(
            "RLS SecureScan" in line
            for (line,) in self.execute(f"explain select 1 from {DIALECT.raw(table)}")
        ):
            return "the rows that a policy hides from this user"
        granted = self.execute(
            f"select attname from pg_attribute_info where attrelid = {DIALECT.literal(DIALECT.raw(table))}::regclass "
            "and attacl is not null"
        )
        return next(
            (f"the grants on {name}" for (name,) in granted if name in plan.widen + plan.retype), ""
        )
