"""The catalogue, and so docs/settings.md, has exactly the settings that the code reads, with their defaults."""

import ast
import contextlib
import functools
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from returnn_tf.config import Config
from returnn_tf.config.catalogue import KNOWN, REFUSED, REFUSED_BY_TASK, SETTINGS, TOPICS, WITHOUT_EFFECT
from returnn_tf.config.refusals import refuse_unsupported
from returnn_tf.engine import TASKS
from returnn_tf.errors import UserError
from tests.engine.runs import run

ROOT = Path(__file__).parents[2]
READERS = ("get", "count", "has", "typed_value", "value", "int", "float", "bool", "list")


@functools.cache
def code():
    files = [file for folder in ("returnn_tf", "layers", "tools") for file in (ROOT / folder).rglob("*.py")]
    lists = ("catalogue.py", "spelling.py")
    return [node for file in files if file.name not in lists for node in ast.walk(ast.parse(file.read_bytes()))]


@functools.cache
def reads_by_name():
    """The arguments after the key, for each call such as config.get("key", ...)."""
    found = defaultdict(list)
    for node in code():
        match node:
            case ast.Call(ast.Attribute(owner, reader), [ast.Constant(str(key)), *rest]):
                if reader in READERS and ast.unparse(owner).endswith("config"):
                    found[key].append(rest[1:] if reader == "get" else rest)
    return found


def test_every_setting_that_the_code_names_is_listed():
    assert len(reads_by_name()) > 70
    assert reads_by_name().keys() - {*SETTINGS, *REFUSED} == set(), "Add them to returnn_tf/config/catalogue.py"


def test_every_setting_that_the_tasks_read_is_listed(in_empty_folder, monkeypatch):
    """This also finds the keys that the code computes."""
    read = set()

    def spy(method):
        return lambda config, key, *arguments: (read.add(key), method(config, key, *arguments))[1]

    for reader in READERS:
        monkeypatch.setattr(Config, reader, spy(getattr(Config, reader)))
    for task in TASKS:
        outputs = {"output_file": f"{task}.out", "forward_data": "dev", "search_data": "dev"}
        run(task=task, num_epochs=1, learning_rate_control="newbob_abs", **outputs)
    assert {"gradient_clip_norm", "param_dropout", "newbob_error_threshold", "search_data"} <= read
    assert read - {*SETTINGS, *REFUSED} == set(), "Add them to returnn_tf/config/catalogue.py"


def test_every_listed_setting_is_in_the_code():
    words = {node.value for node in code() if isinstance(node, ast.Constant)}
    words |= {node.target.id for node in code() if isinstance(node, ast.AnnAssign) and hasattr(node.target, "id")}
    assert {*SETTINGS, *REFUSED}.difference(words, *REFUSED_BY_TASK.values()) == set()


def test_no_name_is_listed_twice():
    assert sum(map(len, TOPICS.values())) + len(REFUSED) + len(WITHOUT_EFFECT) == len(KNOWN)


def test_the_defaults_are_those_of_the_code():
    constants = {
        node.targets[0].id: node.value
        for node in code()
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name) and node.targets[0].id.isupper()
    }
    compared = 0
    for name, setting in SETTINGS.items():
        defaults = []
        for default in (rest[0] for rest in reads_by_name().get(name, ()) if rest):
            with contextlib.suppress(ValueError):  # it is computed
                defaults.append(ast.literal_eval(constants.get(ast.unparse(default), default)))
        if any(defaults) and name not in ("batch_size", "start_epoch"):  # theirs depend on other settings
            assert setting.default in defaults, name
            compared += 1
        elif defaults and not any(defaults):
            assert not setting.default, name
    assert compared > 25


@pytest.mark.parametrize(("task", "key"), [(task, key) for task, keys in REFUSED_BY_TASK.items() for key in keys])
def test_a_refused_setting_is_named_unless_it_is_off(task, key):
    for off in (None, False, 0, 0.0, "0", "0.0", "False", "auto", "", {}, []):
        refuse_unsupported(Config({key: off}), task)
    for on in (True, 2, "0.5", "name", {"a": 1}, print, np.ones(2)):
        with pytest.raises(UserError, match=f"RETURNN has the setting {key},"):
            refuse_unsupported(Config({key: on}), task)
