"""The examples in the README and the manual. `test_examples` runs the tutorial in full."""

import functools
import re
import shlex
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tether
from tether.algorithms.onpolicy.algorithm import OnPolicy
from tether.cli import main
from tether.cli.parser import build_parser
from tether.driving.registry import SCENARIOS, load_scenario
from tether.envs.particles import Tag
from tether.hardening.writing import as_guarded
from tether.settings import read_settings
from tether.store.summary import read_summary
from tether.stresstest.own_env.cases import EnvCase
from tether.stresstest.own_env.scenarios import load_scenario as load_env_scenario
from tether.stresstest.own_env.worker import EnvWorker
from tether.stresstest.victims import load_victim
from tether.training.api import defaults
from tether.training.config import Config
from tether.training.config_files import layered
from tether.training.trainer import Trainer

from support.cases import read_cases

ROOT = Path(__file__).parents[1]
PAGES = {x.stem: x.read_text() for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
BLOCKS = {name: re.findall(r"```(\w+)\n(.*?)```", text, re.S) for name, text in PAGES.items()}
# The commands that a reader is assumed to have run before each page.
ASSUMED = {
    "runs": "tether train macpo my_task.py:make --limit 25 --out runs/first\n",
    "cases": "tether stress model.zip --env merge-v0 --out runs/first\n",
}
SLOW_PAGES = "training", "straight-road", "stress-testing", "runs", "repair", "experiments"
COURIER = (ROOT / "examples/courier.py").read_text()
TINY = {"hidden": [4]}
STRESS, CHECK = tether.stress, EnvWorker.check


class Begun(BaseException):
    """All was found in order, and training would now begin."""


def begin(*_, **__):
    raise Begun


@pytest.fixture(scope="module")
def finish_env_run(tmp_path_factory):
    """Fills a folder with a tiny test with --env. One real run serves every page."""

    @functools.cache
    def played():
        home = tmp_path_factory.mktemp("env")
        victim = shutil.copy(ROOT / "tests/data/sb3-dqn.zip", home / "model.zip")
        tiny = {"steps": 10, "episodes": 1, "workers": 0, "quiet": True}
        tiny |= {"simulator": "highway-env"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(EnvWorker, "check", CHECK)
            return STRESS(victim, env="merge-v0", out=home / "runs/first", **tiny).path

    return lambda out: shutil.copytree(played(), Path(out), dirs_exist_ok=True)


@pytest.fixture
def desk(tmp_path, monkeypatch, finish_env_run):
    """A reader's folder, in which every run is a short one."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("model", "next", "better", "old", "new", "my_policy", "my_next_policy"):
        shutil.copy(ROOT / "tests/data/sb3-dqn.zip", tmp_path / f"{name}.zip")
    files = {"config.json": "{}", "my_config.json": "{}", "dense.toml": "starts.background = 4"}
    for name, text in (files | {"my_task.py": COURIER}).items():
        (tmp_path / name).write_text(text)
    sized = Config.sized

    def shortened(config, *arguments):
        if not isinstance(config, OnPolicy):
            return sized(config, *arguments)
        small = layered(config, {"actor": TINY, "critic": {"network": TINY}})
        few = {name: limits[:1] for name, limits in config.sweep.items()}
        small = replace(small, steps=512, envs=8, rollout_steps=32, seeds=1, sweep=few)
        return sized(small, *arguments)

    def stress(victim, **options):
        if "env" not in options:
            return STRESS(victim, **options | {"steps": 512, "episodes": 20})
        with pytest.raises(Begun):
            STRESS(victim, **options)
        return tether.StressResult(path := finish_env_run("runs/python"), read_summary(path))

    # A test with --env stops once it has made its environment, and loaded a victim that fits.
    monkeypatch.setattr(EnvWorker, "check", begin)
    for module in ("pool", "replay"):
        monkeypatch.setattr(f"tether.stresstest.own_env.{module}.default_workers", lambda _: 0)
    monkeypatch.setattr(Config, "sized", shortened)
    monkeypatch.setattr(
        "tether.stresstest.config.sized", lambda x, _, t: x.sized(True, t.spec.horizon)
    )
    monkeypatch.setattr(tether, "stress", stress)
    monkeypatch.setattr("tether.stresstest.time_budget._FEWEST_SHRUNK", 2)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def leave_hardened_files(victim, out):
    out.mkdir()
    shutil.copy("model.zip", out / "hardened.zip")
    shutil.copy(ROOT / "tests/data/q-values.onnx", out / "hardened.onnx")
    named = load_victim(victim, SCENARIOS["default"].victim_spaces)
    (out / "hardened.py").write_bytes(as_guarded(named, out))


def leave_a_grid(out):
    """In place of the page's, which has been found in order."""
    tasks = [{"name": "my_task.py:make", "limit": limit} for limit in (3, 4)]
    tether.grid("ppo-lag", tasks, episodes=4, workers=0, out=out, quiet=True)


def run_command(words, later, finish_env_run):
    options, settings = build_parser().parse_known_args(words)
    if any(getattr(options, name, None) for name in ("ray", "coordinator", "devices")):
        assert not settings
        return
    trains = options.command in ("train", "stress", "campaign", "resume", "gate", "harden", "grid")
    is_read = getattr(options, "out", None) and options.out in later
    is_slow = getattr(options, "env", None) or options.command == "grid"
    if not trains or (is_read and not is_slow):
        few = ["--episodes", "20"] * (options.command in ("stress", "eval"))
        few += ["--steps", "512"] * (options.command == "stress")
        assert main(words + few) in (0, int(options.command == "replay")), words
        return

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Begun):
        patch.setattr(Trainer, "__init__", begin)
        patch.setattr("tether.stresstest.run.StressRun.run", begin)
        patch.setattr("tether.stresstest.gate.api._checks", begin)
        main(words)
    if is_read and options.command == "harden":
        leave_hardened_files(options.victim, Path(options.out))
    elif is_read and options.command == "grid":
        leave_a_grid(options.out)
    elif is_read:
        finish_env_run(options.out)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(k, marks=[pytest.mark.extensive] * (k in SLOW_PAGES))
        for k, v in BLOCKS.items()
        if {"sh", "python"} & dict(v).keys() and k != "tutorial"
    ],
)
def test_a_pages_commands_and_programs_run(page, desk, finish_env_run):
    text = ASSUMED.get(page, "") + "".join(x for sort, x in BLOCKS[page] if sort == "sh")
    lines = [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]
    for number, words in enumerate(lines):
        if words[:1] == ["tether"]:
            run_command(words[1:], " ".join(map(" ".join, lines[number + 1 :])), finish_env_run)
        elif words[:1] == ["python"]:
            assert (ROOT / words[1]).exists()
        elif words:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    exec(COURIER, names := {"tether": tether, "config": {}, "observation": np.zeros(2)})
    names |= {"my_policy": "model.zip", "flee": lambda _: np.ones(5, np.float32)}
    names["make_tag"] = lambda: Tag(continuous=True)
    for program in (x for sort, x in BLOCKS[page] if sort == "python"):
        if "out=" in program:
            shutil.rmtree("runs", ignore_errors=True)
        exec(program, names)


@pytest.mark.parametrize(
    "page", [k for k, v in BLOCKS.items() if {"toml", "json"} & dict(v).keys()]
)
def test_a_pages_files_are_read(page, tmp_path):
    for sort, text in BLOCKS[page]:
        (path := tmp_path / f"example.{sort}").write_text(text)
        if sort == "json":
            (case,) = read_cases(path)
            assert case.attack.commands if isinstance(case, EnvCase) else case.actions
        elif sort == "toml" and "[starts]" in text:
            assert load_scenario(path) == SCENARIOS["default"]
        elif sort == "toml" and page == "stress-testing":
            assert load_env_scenario(path) != load_env_scenario("default")
        elif sort == "toml" and page == "experiments":
            assert text == (ROOT / "examples/grid.toml").read_text()  # Which the page runs.
        elif sort == "toml":
            usual = defaults(tomllib.loads(text).get("algorithm", "macpo"))
            assert layered(usual, path) != usual


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("examples/settings/velocity/*")), ids=lambda x: x.stem
)
def test_a_published_results_settings_are_read(file):
    given = read_settings(file)
    assert file.stem == f"{given['task'].removeprefix('velocity/')}-{given['algorithm']}"
    assert layered(defaults(given["algorithm"]), file).steps <= 10_000_000


def test_the_guide_shows_the_example_environment_and_every_key_of_its_scenario():
    assert ("python", (ROOT / "examples/noisy_merge.py").read_text()) in BLOCKS["stress-testing"]
    keys = vars(load_env_scenario("default"))
    assert [key for key in keys if f"\n| `{key}` |" not in PAGES["stress-testing"]] == []


def test_the_references_name_every_command_and_function():
    (commands,) = (x.choices for x in build_parser()._actions if x.dest == "command")
    assert all(f"`{name}`" in PAGES["commands"] for name in commands)
    described = {name.rpartition(".")[2] for name in re.findall(r"::: (\S+)", PAGES["api"])}
    assert set(tether.__all__) - described == {"__version__"}


def test_the_source_files_that_the_manual_names_exist():
    paths = re.findall(r"`((?:\w+/)+\w+\.py)`", PAGES["architecture"] + PAGES["extending"])
    assert len(paths) > 20
    assert [
        x for x in paths if not (ROOT / "src/tether" / x).exists() and not (ROOT / x).exists()
    ] == []
