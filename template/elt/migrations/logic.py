"""Version 0.3 kept a digest of an incremental model's logic in a table of its own. The published record has it now."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

NAMED = re.compile(r"""\b(var|env_var)\(\s*['"]([\w.-]+)""")
NOT_COUNTED = ("DBT_ENV_SECRET", "ELT_SCHEMA_PREFIX", "ELT_BUILDS")


def table_for(schema: str, name: str) -> str:
    """In `raw`. Its column `digest` starts with the digest."""
    return f"_elt_logic_{_md5(f'{schema}.{name}')[:16]}"


def digest(key: str, manifest: Mapping[str, Any], variables: Mapping[str, Any]) -> str:
    """What that version would make of the model as it is now."""
    nodes, macros = manifest["nodes"], manifest["macros"]
    of_dbt = re.compile(rf"macro\.dbt(_{manifest['metadata']['adapter_type']})?\.")
    texts, waiting = dict[str, str](), [key]
    while waiting:
        if (key := waiting.pop()) in texts:
            continue
        if found := nodes.get(key):
            texts[key] = (
                found["checksum"]["checksum"] if key.startswith("seed.") else found["raw_code"]
            )
        elif (found := macros.get(key)) and not (
            of_dbt.match(key)
            or found["original_file_path"].startswith("macros/elt/")
            or key.endswith(".is_incremental")
        ):
            texts[key] = found["macro_sql"]
        else:
            continue
        waiting += [
            each for kind in ("macros", "nodes") for each in found["depends_on"].get(kind) or ()
        ]
    text = "\n".join(texts[key] for key in sorted(texts, key=str.lower))
    values = [
        (variables if kind == "var" else os.environ).get(name, "")
        for kind, name in NAMED.findall(text)
        if not name.startswith(NOT_COUNTED)
    ]
    return _md5(f"{text}{values}")


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
