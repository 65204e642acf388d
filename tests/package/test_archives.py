"""The parts of one export, and files that are encrypted with PGP."""

import gzip
import io
import json
import subprocess
import tarfile
import tempfile
import zipfile
from datetime import date

import pytest

from elt import Refused, lake

PARTS = {
    "export/part-10.csv": "id;code;day;n\n4;8;03/04/2024;\n",
    "export/part-2.csv.gz": gzip.compress(b"id;code;day;n\n3;007;25/04/2024;1.5\n"),
    "export/part-1.csv": "Orders\n\nID;Code;Day;N\n1;7;01/02/2024;2\n2;9;02/02/2024;3\n",
    "export/_SUCCESS": "",
    "export/manifest.json": "{}",
    "__MACOSX/export/._part-1.csv": "\0",
}


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(files, mode="w:gz"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return stream.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_the_parts_are_read_as_one_file_would_be(read, pack):
    assert read(pack(PARTS), "export.bin") == {
        "id": [1, 2, 3, 4],
        "code": ["7", "9", "007", "8"],
        "day": [date(2024, 2, 1), date(2024, 2, 2), date(2024, 4, 25), date(2024, 4, 3)],
        "n": [2, 3, 1.5, None],
    }


def test_a_pattern_chooses_among_files_that_are_not_one_table(read):
    files = {
        "a/orders.csv": "id\n1\n",
        "../../customers_1.csv": "id\n2\n",
        "customers_2.csv": "id\n3\n",
    }
    assert read(zipped(files), member="CUSTOMERS*") == {"id": [2, 3]}
    for files, options, cause in [  # noqa: B020
        (files, {}, "not the parts of one"),
        (files, {"member": "x*"}, "no file like x"),
        ({"a_v1.csv": "id\n1\n", "a_v2.csv": "id\n1\n"}, {}, "not the parts of one"),
        ({"a1.csv": "id\n1\n", "a2.csv": "key\n1\n"}, {}, "a2.csv has other columns"),
        ({"a1.csv": "d\n25/04/2024\n", "a2.csv": "d\n04/25/2024\n"}, {}, "not one export"),
    ]:
        with pytest.raises(Refused, match=cause):
            read(zipped(files), **options)
    with pytest.raises(Refused, match="damaged"):
        read(tarred({"a1.csv": "id\n1\n", "a2.csv": "id\n2\n"}, "w")[:1024])


@pytest.fixture(scope="module")
def gpg():
    with tempfile.TemporaryDirectory() as folder:  # a short path, for the agent's socket

        def run(*arguments, given=b""):
            quiet = [
                "--batch",
                "--pinentry-mode=loopback",
                "--passphrase=open sesame",
                "--s2k-count=65536",
            ]
            return subprocess.run(
                ["gpg", f"--homedir={folder}", *quiet, *arguments],
                input=given,
                capture_output=True,
                check=True,
            ).stdout

        for name in ("us", "bank"):
            run(
                "--quick-generate-key",
                f"{name}@example.invalid",
                "future-default",
                "default",
                "never",
            )
        yield run
        subprocess.run(["gpgconf", f"--homedir={folder}", "--kill", "all"], check=True)


def test_a_file_that_gpg_has_encrypted_leaves_no_plain_copy(read, gpg, home, monkeypatch):
    def connect(password="open sesame", **extra):
        monkeypatch.setenv(
            "AIRFLOW_CONN_PGP",
            json.dumps({"conn_type": "pgp", "password": password, "extra": extra}),
        )

    plain, key = b"id,card\n1,4111-plain\n", gpg("--armor", "--export-secret-keys", "us@").decode()
    sealed = gpg("--encrypt", "--recipient=us@", given=plain)
    signed = gpg(
        "--armor",
        "--encrypt",
        "--sign",
        "--recipient=us@",
        "--local-user=bank@",
        given=zipped({"a.csv": plain}),
    )
    connect(private_key=key)
    assert (
        read(sealed, "a.csv.gpg", drop_columns=["card"])
        == read(signed, "a.asc", drop_columns=["card"])
        == {"id": [1]}
    )
    assert not [
        file for file in home.rglob("*") if file.is_file() and b"-plain" in file.read_bytes()
    ]
    with pytest.raises(Refused, match="cannot be decrypted"):
        read(sealed[:-5], "a.pgp")
    connect("wrong", private_key=key)
    with pytest.raises(Refused, match="cannot be decrypted"):
        read(sealed)
    connect(private_key=key, signer=gpg("--armor", "--export", "bank@").decode())
    assert read(signed, drop_columns=["card"]) == {"id": [1]}
    with pytest.raises(Refused, match="is not signed"):
        read(sealed)
    connect()
    assert read(gpg("--symmetric", given=b"id\n2\n")) == {"id": [2]} and len(lake.contents()) == 1
