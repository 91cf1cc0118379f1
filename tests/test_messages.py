"""What a user sees of a mistake: the command line, the checks of options, and the line that an error is traced to."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
import typeguard
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf import cli
from returnn_tf.errors import Place, UserError, blame, suggest, user_code
from returnn_tf.options import check_value, from_options

HEAD = """\
extern_data = {"data": {"dim": 5}, "classes": {"dim": 4, "sparse": True}}
def linear(source, n_out=3, **options):
    return {"class": "linear", "from": source, "n_out": n_out, "activation": "tanh", **options}
"""
OUTPUT = '"output": {"class": "softmax", "from": "hidden", "loss": "ce"}'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes the configs that keywords name, and gives the exit status and what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **configs):
        for name, text in configs.items():
            Path(f"{name}.py").write_text(text)
        monkeypatch.setattr(sys, "argv", ["rnn.py", *arguments])
        return cli.main(), capsys.readouterr().err

    return run


# The line that the message must name ends in "# <".
MISTAKES = {
    "an option on its own line": f"""
network = {{
    "first": {{"class": "linear", "from": "data", "n_out": 3, "activation": "tanh"}},
    "hidden": {{
        "class": "linear", "from": "first", "n_out": 3,
        "activation": "rellu",  # <
    }},
    "last": {{"class": "linear", "from": "hidden", "n_out": 3, "activation": "tanh"}},
    {OUTPUT},
}}""",
    "a helper": f"""
network = {{
    "hidden": linear("dta"),  # <
    {OUTPUT},
}}""",
    "a keyword of a helper": f"""
network = {{
    "hidden": linear("data",
                     dropuot=0.1),  # <
    {OUTPUT},
}}""",
    "an f-string": f"""
network = {{"hidden": linear("enc1"), {OUTPUT}}}
for i in range(2):
    network[f"enc{{i}}"] = linear("data", -1)  # <
    network[f"dec{{i}}"] = linear("data")""",
    "a percent format": f"""
network = {{"hidden": linear("enc1_ff"), {OUTPUT}}}
for i in range(2):
    network["enc%i_ff" % i] = linear("data", -1)  # <
    network["enc%i_att" % i] = linear("data")""",
    "str.format": f"""
network = {{"hidden": linear("enc01"), {OUTPUT}}}
network["enc{{:02d}}".format(1)] = linear("data", -1)  # <
network["dec{{}}".format(1)] = linear("data")""",
    "a prefix": f"""
network = {{"hidden": linear("block_ff"), {OUTPUT}}}
def add(name):
    network[name + "_ff"] = linear("data", -1)  # <
    network[name + "_att"] = linear("data")
add("block")""",
    "a name that is an argument": f"""
network = {{{OUTPUT}}}
def add(name, source):
    network[name] = linear(source)
add("first", "data")
add("hidden", "frist")  # <
add("last", "hidden")""",
    "a unit whose layer has the name of one outside": f"""
network = {{
    "hidden": {{"class": "rec", "from": "data", "unit": {{
        "output": {{"class": "linear", "from": "prev:outptu", "n_out": 3}},  # <
    }}}},
    {OUTPUT},
}}""",
    "a layer that has the name of one in a unit": """
network = {
    "output": {"class": "softmax", "from": "hiden", "loss": "ce"},  # <
    "hidden": {"class": "rec", "from": "data", "unit": {
        "output": {"class": "linear", "from": "prev:output", "n_out": 3},
    }},
}""",
    "a unit in a variable": f"""
unit = {{
    "output": {{"class": "linear", "from": "prev:outptu", "n_out": 3}},  # <
}}
network = {{
    "hidden": {{"class": "rec", "from": "data", "unit": unit}},
    {OUTPUT},
}}""",
    "a later assignment": f"""
network = {{"hidden": {{"class": "linear", "from": "data", "n_out": 3}}, {OUTPUT}}}
network["hidden"]["n_out"] = "3"  # <""",
    "a later layer": f"""
network = {{"hidden": {{"class": "linear", "from": "data", "n_out": 3}}, {OUTPUT}}}
network["hidden"] = linear("data", "3")  # <""",
    "an update": f"""
network = {{"hidden": {{"class": "linear", "from": "data", "n_out": 3}}, {OUTPUT}}}
network["hidden"].update(n_out="3")  # <""",
    "an option of a loss": """
network = {"output": {"class": "softmax", "from": "data", "loss": "ce",
                      "loss_opts": {"label_smothing": 0.1}}}  # <""",
    "a stream": """
extern_data["classes"] = {"dim": 4, "spars": True}  # <
network = {"output": {"class": "softmax", "from": "data", "loss": "ce", "target": "classes"}}""",
    "a setting": f"""
behavior_version = "new"  # <
network = {{"hidden": linear("data"), {OUTPUT}}}""",
    "an exception": "\nnetwork = {'output': lineer('data')}  # <",
    "a syntax error": "\nnetwork = {'output': linear('data') 'x'}  # <",
}


@pytest.mark.parametrize("text", MISTAKES.values(), ids=MISTAKES)
def test_the_message_starts_with_the_line_of_the_mistake(run, text):
    number, line = next(pair for pair in enumerate((HEAD + text).split("\n"), 1) if pair[1].endswith("# <"))
    status, message = run("check", "a.py", a=HEAD + text)
    assert status == 1 and message.startswith(f"a.py:{number}:") and line.strip() in message
    assert len(message.splitlines()) < 15


def test_the_later_config_gets_the_blame(run):
    base = f'{HEAD}network = {{"hidden": {{"class": "linear", "from": "data", "n_out": 3}}, {OUTPUT}}}'
    assert run("check", "a.py", "b.py", a=base, b='network["hidden"]["n_out"] = -1')[1].startswith("b.py:1: layer")


@pytest.mark.parametrize("text", ['{\n// a note\n"task": "trian"\n}', "# a note\nlog_verbosity 3\ntask trian\n"])
def test_configs_that_are_no_python_have_lines_too(run, text):
    Path("a.config").write_text(text)
    assert run("a.config")[1].startswith("a.config:3: setting task")


def test_a_setting_from_the_command_line_has_no_line(run):
    assert run("a.py", "--task", "trian", a=HEAD) == (
        1,
        "a.py: setting task\nThere is no task 'trian'. Did you mean 'train'?\n",
    )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ((), 2, "usage:"),
        (("--help",), 0, ""),
        (("check",), 1, "No config file was given"),
        (("missing.py",), 1, "Cannot read the config missing.py"),
        (("chek", "a.py"), 1, "Did you mean the command 'check'?"),
        (("a.py", "++task"), 1, "++task needs a value"),
        (("a.py", "--taks=eval"), 1, "Did you mean '--task'?"),
    ],
)
def test_the_command_line(run, arguments, status, words):
    found, message = run(*arguments, a=HEAD)
    assert found == status and words in message


def test_overrides_reach_the_config(run):
    Path("a.py").write_text("size = 1\nseen = config.int('offset')")
    config = cli.open_config(["a.py", "++size", "2 * 3", "++offset=+-4", "--verbose", "0"])
    assert [config.typed_value(key) for key in ("size", "seen", "log_verbosity")] == [6, -4, "0"]


def test_an_interrupt_ends_quietly(capsys):
    def interrupted():
        raise KeyboardInterrupt

    assert cli.guarded(interrupted) == 130 and capsys.readouterr().err == "Interrupted.\n"


def test_the_innermost_place_and_option_stay():
    outer, inner = blame(Place("outer", ()), option="unit"), blame(Place("inner", ()))
    with pytest.raises(UserError) as raised, outer, inner, blame(option="n_out"):
        raise UserError("Too small.")
    assert str(raised.value) == "inner, option n_out: Too small."


def test_an_exception_in_user_code_shows_only_the_users_frames():
    with pytest.raises(UserError) as raised, user_code():
        Path("/no/such/file").read_text()
    message = str(raised.value)
    assert "test_messages.py" in message and "FileNotFoundError" in message and "pathlib" not in message


def test_suggestions():
    assert suggest("LSTM", ["lstm", "gru"]) == "Did you mean 'lstm'?"
    assert suggest("x", ["lstm", "gru"]) == "Choose from: gru, lstm."
    assert suggest("x", map(str, range(100))).endswith(", ...")


@dataclass(frozen=True, kw_only=True)
class Options:
    size: int
    rate: float = 0.0
    flag: bool = False
    mode: Literal["a", "b"] = "a"
    names: Sequence[str] | None = None

    unsupported = ("old",)


def test_numpy_numbers_and_flags_are_converted():
    options = from_options(Options, {"size": np.int64(3), "flag": 1, "rate": 2})
    assert options == Options(size=3, flag=True, rate=2) and type(options.size) is int and options.flag is True


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "The option size is missing. It takes int"),
        ({"size": 1, "sise": 2}, "Did you mean 'size'"),
        ({"size": 1, "old": 2}, "RETURNN has the option old"),
        ({"size": 1.5}, "Got 1.5, but size takes int"),
        ({"size": 1, "flag": 2}, "flag takes bool"),
        ({"size": 1, "mode": "c"}, "takes 'a', 'b'"),
        ({"size": 1, "names": ["x", 2]}, "takes a list of str or None"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(UserError, match=words):
        from_options(Options, options)


ATOMS = st.sampled_from([None, True, 2, 1.5, "a", "c", len])
HINTS = [float, int | None, Literal["a"], str | Sequence[str], Sequence[int | None], Mapping[str, Any], Callable, Any]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(ATOMS | st.lists(ATOMS) | st.tuples(ATOMS) | st.dictionaries(ATOMS, ATOMS), st.sampled_from(HINTS))
def test_the_shortcut_agrees_with_the_full_check(value, hint):
    try:
        typeguard.check_type(value, hint, collection_check_strategy=typeguard.CollectionCheckStrategy.ALL_ITEMS)
    except typeguard.TypeCheckError:
        with pytest.raises(UserError):
            check_value("x", value, hint)
    else:
        assert check_value("x", value, hint) == value
