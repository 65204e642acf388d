import pytest

from elt import Refused
from elt.project import Project, env_file


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr("elt.project._found", Project(tmp_path))
    return tmp_path / ".env"


def test_secrets_are_made_once_and_are_private(file):
    file.write_text("MINE='a $b #c'")
    first = env_file.ensure(env_file.SECRETS)
    content = file.read_bytes()
    assert first["MINE"] == "a $b #c"
    assert len(set(first.values())) == len(env_file.SECRETS) + 1
    assert (env_file.ensure(env_file.SECRETS), file.read_bytes()) == (first, content)
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("line", ["A=pa$$word", "A=two words", "A=1 # note", "A", "A='open"])
def test_a_line_that_tools_read_differently_is_refused_without_showing_it(file, line):
    file.write_text(f"# fine\r\n{line}\r\n")
    with pytest.raises(Refused, match="Line 2 of") as caught:
        env_file.read()
    assert "word" not in str(caught.value)
