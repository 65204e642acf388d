# /// script
# dependencies = ["zetasql==0.1.5"]
#
# [tool.uv]
# exclude-newer = "2026-12-24T00:00:00Z"
# ///
"""Gives a JSON list of statements to Google's own analyser, in order, and prints its refusals as JSON.

The tables that it knows are the ones that those statements make.
"""

import json
import sys

from zetasql import types
from zetasql.api import Analyzer, TableBuilder
from zetasql.core.exceptions import ZetaSQLError

LANGUAGE = types.LanguageOptions.maximum_features()
LANGUAGE.product_mode = types.ProductMode.PRODUCT_EXTERNAL
LANGUAGE.supported_statement_kinds = []  # all of them
OPTIONS = types.AnalyzerOptions(language_options=LANGUAGE)
FUNCTIONS = types.ZetaSQLBuiltinFunctionOptions(language_options=LANGUAGE)
# BigQuery documents this alias, which dbt's `type_bigint` uses, and the analyser alone lacks.
BIGINT = types.SimpleCatalog.NamedType(
    name="bigint", type=types.Type(type_kind=types.TypeKind.TYPE_INT64)
)

tables = {}  # columns, by dataset and name


def catalog_for(sql):
    datasets = {}
    for (dataset, name), columns in tables.items():
        if dataset in sql:
            table = TableBuilder(name)
            for column, kind in columns:
                table.add_column(column, kind)
            datasets.setdefault(dataset, []).append(table.build())
    inner = [types.SimpleCatalog(name=name, table=held) for name, held in datasets.items()]
    project = types.SimpleCatalog(name="stand-in", catalog=inner)
    return types.SimpleCatalog(
        name="", catalog=[project, *inner], builtin_function_options=FUNCTIONS, named_type=[BIGINT]
    )


def carry_out(statement):
    outputs = [column.column.type for column in getattr(statement, "output_column_list", ())]
    if any(kind.type_kind == types.TypeKind.TYPE_STRUCT for kind in outputs):
        raise ValueError("a table's name was taken for one of its columns")
    name = tuple(getattr(statement, "name_path", ()))[-2:]
    if defined := getattr(statement, "column_definition_list", None):
        tables[name] = [(column.name, column.type) for column in defined]
    elif isinstance(statement, types.ResolvedCreateViewStmt):
        tables[name] = [
            (column.name, column.column.type) for column in statement.output_column_list
        ]
    elif isinstance(statement, types.ResolvedAlterTableStmt):
        added = [action.column_definition for action in statement.alter_action_list]
        tables[name] += [(column.name, column.type) for column in added]


refusals = []
for sql in json.load(sys.stdin):
    try:
        carry_out(Analyzer(OPTIONS, catalog_for(sql)).analyze_statement(sql))
    except (ZetaSQLError, ValueError) as error:
        refusals.append({"sql": sql, "error": str(error)})
print(json.dumps(refusals))
