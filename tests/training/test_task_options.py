"""`--task.NAME VALUE` for a user's function, `gym:ID` and `jaxmarl:ID`."""

import json
import math
import shutil
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import tether
from tether.cli import main
from tether.cli.setting_flags import parse_settings
from tether.envs.point import Gather
from tether.errors import InputError
from tether.training.api import defaults
from tether.training.config_files import layered
from tether.training.tasks.arguments import resolved_options
from tether.training.tasks.opening import HostEnvConfig, open_task

from support import own_tasks
from support.hosting import roll
from support.own_tasks import Wage


def function(
    gravity=10.0,
    count: "int | None" = None,
    label="a",
    mode: Literal["1", "2"] = "1",
    size=(1, 1),
    file: Path | None = None,
    N=1,
    n=1,
    wind=False,
    **others,
):
    """Only its signature is read."""


def flags(line):
    return parse_settings(line.split(), None, [], True)["task_options"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--task.gravity 3 --task.count 1e3", {"gravity": 3.0, "count": 1000}),
        ("--task.Gravity -inf --task.count none", {"gravity": -math.inf, "count": None}),
        ("--task.label 007 --task.mode 2", {"label": "007", "mode": "2"}),
        ("--task.size [2,3] --task.file a/b", {"size": (2, 3), "file": Path("a/b")}),
        ("--task.N 2 --task.n 2.5 --task.wind", {"N": 2, "n": 2.5, "wind": True}),
        ("--task.maxSpeed 2 --task.on-ice False", {"maxSpeed": 2, "on_ice": False}),
        ("--task.a 4x4 --task.b '12' --task.c=1e-3", {"a": "4x4", "b": "12", "c": 0.001}),
        ("--task.c.lanes_count 3 --task.c.d.E x", {"c": {"lanes_count": 3, "d": {"E": "x"}}}),
        ("--task.c {'a':[1,None]}", {"c": {"a": [1, None]}}),
    ],
)
def test_a_flag_takes_its_parameters_type_and_the_record_gives_the_same_again(line, expected):
    record, arguments = resolved_options(function, flags(line))
    assert repr(arguments) == repr(expected)
    stored = json.loads(json.dumps(record, allow_nan=False))
    assert repr(resolved_options(function, stored)) == repr((record, arguments))


def test_values_from_python_and_files_keep_their_meaning():
    given = {"a": "12", "b": "1e-3", "c": np.float32([1, 2]), "gravity": "3", "size": (2, 2)}
    wanted = {"a": "12", "b": 0.001, "c": [1, 2], "gravity": 3, "size": (2, 2)}
    assert resolved_options(function, given)[1] == wanted


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Wage, {"payrat": 2}, "unknown option of the task 'payrat'. Did you mean 'payRate'"),
        (Wage, flags("--task.payRate 3,5"), "task.payRate: expected a number, but got '3,5'"),
        (Wage, {"payRate": 1, "payrate": 2}, "given twice"),
        (Wage, {"config": {"base": object()}}, "task: config: base: .*cannot record"),
        (Wage, {"payRate": math.nan}, "cannot record nan"),
        (lambda: Wage(), {"pay": 1}, "takes no options, but got 'pay'"),
        (lambda level: Wage(), {}, r"needs the argument 'level'. Give it with --task\.level"),
        (lambda **given: Wage(**given), {"pay": 1}, "takes no option 'pay'"),
        ("gym:Pendulum-v1", {"gg": 3}, "Did you mean 'g'"),
        ("gym:Pendulum-v9", {"g": 3}, "Gymnasium cannot make"),
        ("jaxmarl:MPE_simple_spread_v3", {"num_agent": 2}, "Did you mean 'num_agents'"),
    ],
)
def test_a_wrong_option_is_named(task, options, message):
    with pytest.raises(InputError, match=message):
        open_task(task, options, False)


def test_an_option_is_given_whole_or_by_its_keys():
    for line in ("--task.c 1 --task.c.d 2", "--task.c.d 2 --task.c 1"):
        with pytest.raises(InputError, match=r"give --task\.c whole or key by key"):
            flags(line)


def test_registered_tasks_and_native_ones_from_a_function_take_options():
    task = open_task("gym:Pendulum-v1", flags("--task.g 3 --task.max-episode-steps 7"), False)
    assert (task.make(1).instances[0].unwrapped.g, task.spec.horizon) == (3, 7)
    assert len(tether.make("jaxmarl:MPE_simple_spread_v3", num_agents=2).possible_agents) == 2
    assert open_task(lambda T=9: Gather(horizon=T), {"T": 4}, False).spec.horizon == 4


def test_a_flag_overrides_a_native_tasks_option_in_any_letter_case():
    file, given = {"task_options": {"Agents": 4}}, {"task_options": flags("--task.agents 2")}
    options = layered(defaults("mappo"), file, None, given).task_options
    assert len(open_task("mpe/spread", options, False).spec.agent_ids) == 2


def test_workers_get_the_options():
    task = open_task("support.own_tasks:Wage", {"payRate": 4}, False, HostEnvConfig(workers=1))
    assert (roll(task.make(2), 2).reward == 4).all()


def test_options_are_used_recorded_and_used_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(own_tasks.__file__, "mine.py")
    Path("c.yaml").write_text("task_options: {payRate: 9, config: {extra: {a: 1e0}}}")
    words = ["--task.payRate", "2", "--task.config.extra.b", "3", "--json"]
    small = ["--steps", "256", "--envs", "4", "--rollout-steps", "32", "--config", "c.yaml"]

    def printed(*arguments):
        assert main(list(arguments)) == 0
        return json.loads(capsys.readouterr().out)["return"]

    assert printed("check", "mine.py:Wage", "--steps", "25", *words) == 5 * 2 * 4
    assert printed("train", "ppo", "mine.py:Wage", "--out", "run", *small, *words) == 5 * 2 * 5
    recorded = json.loads(Path("run/config.json").read_text())["task_options"]
    assert recorded == {"payRate": 2, "config": {"extra": {"a": 1, "b": 3}}}
    assert printed("eval", "run", "--json") == 50
    Path("mine.py").rename("moved.py")
    assert printed("resume", "run", "--steps", "384", "--task", "moved.py:Wage", "--json") == 50
    assert tether.evaluate("run", task=Wage)["return"] == 50
    assert tether.evaluate("run", options={"config": {"base": 2}})["return"] == 60
    assert tether.evaluate("run", task=lambda: Wage(3))["return"] == 15
