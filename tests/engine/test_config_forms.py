from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from returnn_tf.config import load_config
from returnn_tf.config.locate import format_error
from returnn_tf.errors import Place, UserError

FORMS = {
    "python": '#!rnn.py\n# für später\nmodel = "größe//1"\nrates = [0.5, 0.25]\nadam = True\nnet = {"a": {"n": 1}}\n',
    "json": '// für später\n{"model": "größe//1", /* a\n"b" */\n"rates": [0.5, 0.25], # c\n"adam": true,\n'
    '"net": {"a": {"n": 1}}}\n',
    "lines": '# für später\nmodel größe//1\n\nrates\t0.5, 0.25  # c\nadam true\nnet {"a": {"n": 1}}\n',
}


def loaded(text, **overrides):
    Path("c").write_text(text, encoding="utf-8")
    return load_config(["c"], overrides)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_all_forms_give_the_same_settings(form, encoding, newline):
    Path("c").write_text(FORMS[form].rstrip(), encoding=encoding, newline=newline)
    config = load_config(["c"])
    found = [config.get(*read) for read in [("model", str), ("rates", Sequence[float]), ("adam", bool), ("net", dict)]]
    assert found == ["größe//1", [0.5, 0.25], True, {"a": {"n": 1}}]
    assert format_error(UserError("Wrong.", place=Place.setting("adam")), config.files).startswith("c:")


@pytest.mark.parametrize("form", FORMS)
def test_the_command_line_wins(form):
    config = loaded(FORMS[form], model="7", rates="[1.0]", adam="False", new="{1: 0.5}", one="0.5")
    assert (config.get("model", str), config.get("rates", Sequence[float]), config.bool("adam")) == ("7", [1.0], False)
    assert (config.get("new", Mapping[int, float]), config.get("one", Sequence[float])) == ({1: 0.5}, [0.5])


def test_a_config_sees_the_command_line():
    assert loaded('#!rnn.py\ntwice = 2 * config.int("n", 1)', n="-4").typed_value("twice") == -8


def test_an_include_is_looked_for_beside_its_config_too():
    Path("sub").mkdir()
    Path("sub/base.py").write_text("a = b = 1")
    Path("sub/c").write_text("include base.py\nb 2")
    config = load_config(["sub/c"])
    assert (config.int("a"), config.int("b")) == (1, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"import os\nnetwork = {}", r"(?s)^c:2: .*start it with the line #!rnn\.py"),
        (b'{"a": 1,\n/* \n */ "b" 2}', "^c:3: this is not valid JSON"),
        (b"a 1\ninclude c", "^c:2: c includes itself"),
        (b"a 1\nb gr\xf6\xdfe", "^c:2: this is not UTF-8"),
        (b"#!rnn.py\n\nb = 'gr\xf6\xdfe'", "^c:3: .*utf-8"),
        ("#!rnn.py".encode("utf-16"), "^c:1: this is not UTF-8"),
    ],
)
def test_mistakes_name_their_line(content, message):
    Path("c").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(["c"])
