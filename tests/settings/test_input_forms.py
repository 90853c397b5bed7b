"""Seeded properties of the readers: each way of writing gives one result, and damage an error."""

import contextlib
import io
import json
import pprint
import random

import gymnasium
import highway_env  # noqa: F401
import numpy as np
import pytest
import yaml

from tether.algorithms.presets import PRESETS
from tether.cli.training_output import show_costs
from tether.driving.registry import load_scenario
from tether.errors import InputError, printable
from tether.settings import read_settings, to_data
from tether.spec import Limit, resolve_limits
from tether.training.api import defaults
from tether.training.config_files import layered
from tether.training.logging.display import Display, console

from support.cases import attacker, case, read_cases, victim

HIGHWAY = {
    "env_id": "highway-v0",
    "lanes_count": 4,
    "policy_frequency": 2.5,
    "initial_lane_id": None,
    "observation": {
        "type": "Kinematics",
        "features": ["x", "cos_h"],
        "features_range": {"x": [-100, 100]},
        "see_behind": True,
    },
    "action": {"type": "DiscreteMetaAction", "target_speeds": [10, 20.5]},
}
SCENARIO = {"base": "published", "starts": {"gap_m": [20, 30]}, "budgets": {"contact": None}}
SETTINGS = {
    "steps": 1_000_000,
    "step": {"type": "trust-region", "max_kl": 0.001},
    "constraint": {"type": "lagrangian", "relative_rate": 0.5},
    "actor": {"hidden": [32, 8], "layer_norm": True},
}
CASE = case(attacker(50.5, 0), victim(70, 1), actions=[[1], [3]], scenario=SCENARIO)
READERS = {
    "highway": (HIGHWAY, lambda source: load_scenario("default", source)),
    "scenario": (SCENARIO, load_scenario),
    "settings": (SETTINGS, lambda source: layered(defaults("ppo"), source)),
}
pytestmark = pytest.mark.filterwarnings("ignore:the highway config")
ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"


def typed(value, language, rng):
    """On one line, with every free choice made at random."""

    def word(text):
        text = rng.choice([str.upper, str.title, str])(text)
        text = rng.choice([text, text.replace("_", "-"), text.replace("-", "_")])
        return repr(text) if language == "python" else json.dumps(text)

    if isinstance(value, dict):
        sign = " = " if language == "toml" else ": "
        pairs = [word(k) + sign + typed(v, language, rng) for k, v in value.items()]
        return "{" + ", ".join(rng.sample(pairs, len(pairs))) + "}"
    if isinstance(value, list | tuple):
        inner = ", ".join(typed(item, language, rng) for item in value)
        return f"({inner},)" if language == "python" and rng.random() < 0.5 else f"[{inner}]"
    if isinstance(value, str):
        return word(value)
    if value is None and language == "toml":
        return '"none"'
    if value is None or isinstance(value, bool):
        return repr(value) if language == "python" else json.dumps(value)
    return rng.choice([f"{value:_}", f"{value:e}", str(value)])


def saved(folder, data, rng):
    language = rng.choice(["json", "python", "yaml", "toml"])
    if language in ("yaml", "toml"):
        lines = (typed({key: value}, language, rng)[1:-1] for key, value in data.items())
        text, ending = "\n\n".join(lines), language
    else:
        text, ending = typed(data, language, rng), rng.choice(["json", "yml", "txt", "py"])
    text = f"\n{text}\n\n".replace("\n", rng.choice(["\n", "\r\n"]))
    path = folder / f"mes réglages.{rng.choice([ending, ending.upper()])}"
    path.write_bytes(text.encode(rng.choice(ENCODINGS)))
    return path


@pytest.mark.parametrize("kind", READERS)
def test_any_way_of_writing_settings_gives_the_same(tmp_path, kind):
    (data, read), rng = READERS[kind], random.Random(0)
    wanted = read(data)
    assert wanted != read({})
    for _ in range(100):
        path = saved(tmp_path, data, rng)
        assert read(path) == wanted, path.read_bytes()


def test_any_way_of_writing_cases_gives_the_same(tmp_path):
    path, rng = tmp_path / "mes cas.JSONL", random.Random(0)
    path.write_text(json.dumps(CASE))
    (wanted,) = read_cases(path)
    for _ in range(50):
        lines = [typed(CASE, rng.choice(["json", "python"]), rng) for _ in range(2)]
        path.write_bytes("\r\n\r\n".join(lines).encode(rng.choice(ENCODINGS)))
        found = read_cases(path)
        assert [each.line for each in found] == [1, 3]
        for each in found:
            assert each.record(tmp_path) | {"victim": each.victim.lower()} == wanted.record(
                tmp_path
            )
    path.write_text(pprint.pformat(CASE))
    assert read_cases(path) == [wanted]


@pytest.mark.parametrize("kind", [*READERS, "cases"])
def test_damage_gives_a_result_or_one_short_error(tmp_path, kind):
    (data, read), rng, refused = READERS.get(kind, (CASE, read_cases)), random.Random(1), 0
    chunks = [*"{}[](),:='\"-.\n\0#&*!", "1e999", "9" * 400, "null", "[]", "{}", "!!int ", "\x1b"]
    for _ in range(400):
        path = saved(tmp_path, data, rng)
        content = path.read_bytes()
        place = rng.randrange(len(content))
        rest = content[place + rng.randrange(4) :]
        path.write_bytes(content[:place] + rng.choice(chunks).encode() + rest)
        try:
            read(path)
        except InputError as error:
            assert path.name in str(error) and len(str(error)) < 1200
            refused += 1
    assert refused > 200


def paths_in(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from paths_in(value, (*path, key))


@pytest.mark.parametrize("kind", [*READERS, "cases"])
def test_any_value_in_any_place_gives_a_result_or_an_error(tmp_path, kind):
    data, read = READERS.get(kind, (CASE, read_cases))
    if kind in ("highway", "scenario"):
        data = to_data(read(data).highway if kind == "highway" else read(data))
    odd = [None, True, -1, 0, 1e308, 1e-320, 10**400, "", "x", [], [[]], {}, {"type": []}]
    file, refused = tmp_path / "a.json", 0
    for *way, last in paths_in(json.loads(json.dumps(data))):
        for value in odd:
            place = changed = json.loads(json.dumps(data))
            for key in way:
                place = place[key]
            place[last] = value
            file.write_text(json.dumps(changed))
            try:
                read(file)
            except InputError:
                refused += 1
    assert refused > 80


@pytest.mark.parametrize("env_id", ["highway-v0", "highway-fast-v0"])
@pytest.mark.parametrize(
    ("name", "dump"),
    [
        ("a.json", json.dumps),
        ("a.yaml", yaml.dump),
        ("a.yaml", repr),
        ("a.txt", pprint.pformat),
        ("a.py", lambda config: f"# Mine\nconfig = {pprint.pformat(config)}\n"),
    ],
)
def test_a_config_may_be_dumped_whole(tmp_path, env_id, name, dump):
    action = {"type": "DiscreteMetaAction", "target_speeds": (15, 25)}
    config = gymnasium.make(env_id, config={"action": action}).unwrapped.config
    (tmp_path / name).write_text(dump(config))
    highway = load_scenario("default", tmp_path / name).highway
    assert highway.action.target_speeds == (15, 25)
    for key in ("lanes_count", "simulation_frequency", "policy_frequency", "ego_spacing"):
        assert getattr(highway, key) == config[key]


def test_numpy_values_and_plain_arithmetic_may_be_pasted(tmp_path):
    speeds, path = np.linspace(10, 30, 3, dtype=np.float32), tmp_path / "a.json"
    path.write_text(
        f"dict(lanes_count={np.int64(4)!r}, action={{'type': 'ContinuousAction', "
        f"'target_speeds': {speeds!r}, 'steering_range': [-np.pi / 4, math.pi / 8]}})"
    )
    highway = load_scenario("default", path).highway
    assert (highway.lanes_count, highway.action.target_speeds) == (4, (10, 20, 30))
    assert highway.action.steering_range == (-np.pi / 4, np.pi / 8)


def test_yaml_numbers_mean_what_they_seem_to(tmp_path):
    (tmp_path / "a.yaml").write_text("lanes_count: 010\naction:\n  target_speeds: (10, 20)")
    highway = load_scenario("default", tmp_path / "a.yaml").highway
    assert (highway.lanes_count, highway.action.target_speeds) == (10, (10, 20))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"policy_frequency": 2,5}', "Write 2,5 with a decimal point"),
        ("a.json", "{'policy_frequency': 2,5, 'lanes_count': 3}", "Write 2,5 with a decimal"),
        ("a.toml", "policy_frequency = 2,5", "Write 2,5 with a decimal point"),
        ("a.yaml", "{policy_frequency: 2,5}", "write 2,5 with a decimal point"),
        ("a.yaml", "policy_frequency: 1:30", "but got '1:30'"),
        ("a.toml", "lanes_count = 3\nlanes_count = 4\n", "'lanes_count' is given twice"),
        ("a.toml", "lanes_count = 3\nLanes-Count = 4", "'lanes_count' is given twice"),
        ("a.py", "{'lanes_count': int(2.5)}", r"int\(2.5\) is code"),
        ("a.py", "{'action': {'target_speeds': np.linspace(1, 9, 3)}}", "linspace.* is code"),
    ],
)
def test_an_ambiguous_form_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_scenario("default", tmp_path / name)


@pytest.mark.parametrize("switch", ["normalize", "clip", "see_behind", "absolute"])
def test_none_sets_a_switch_as_it_does_in_highway_env(switch):
    config = {"observation": {"type": "Kinematics", switch: None}}
    theirs = gymnasium.make("highway-fast-v0", config=config).unwrapped.observation_type
    ours = load_scenario("default", config).highway.observation
    assert getattr(ours, switch) is bool(getattr(theirs, switch))


@pytest.mark.parametrize("algorithm", ["macpo", "masac-lag"])
def test_every_key_with_a_letter_missing_gets_the_right_one(algorithm):
    for key in (key for key in to_data(PRESETS[algorithm]) if len(key) > 5):
        with pytest.raises(InputError, match=f"Did you mean '{key}'"):
            layered(defaults(algorithm), {key[:2] + key[3:]: 1})


def test_a_slip_in_a_case_is_not_passed_over(tmp_path):
    for right, wrong in (("actions", "action"), ("format", "formt")):
        (tmp_path / "a").write_text(json.dumps(CASE).replace(right, wrong))
        with pytest.raises(InputError, match=f"'{right}' is missing. Is '{wrong}' meant"):
            read_cases(tmp_path / "a")
    (tmp_path / "a").write_text(json.dumps(CASE | {"shufle": 3}))
    with pytest.warns(UserWarning, match="'shufle'. Did you mean 'shuffle'"):
        read_cases(tmp_path / "a")


def test_a_cost_may_be_named_in_any_case_unless_that_is_ambiguous():
    assert resolve_limits(["cut_in"], (), {"Cut-In": 2}) == (Limit("cut_in", 2),)
    assert resolve_limits(["a", "A"], (), {"A": 2}) == (Limit("A", 2),)
    with pytest.raises(InputError, match="given twice"):
        resolve_limits(["cut_in"], (), {"Cut-In": 2, "cut_in": 1})


def test_a_name_cannot_drive_the_terminal_or_turn_its_line_round():
    name, out = "é[b]\x1b[2J\u202egpj", io.StringIO()
    assert printable(name + "\n") == "é[b]?[2J?gpj?"
    cost = {"mean": 1, "interval": None, "limit": None}
    show_costs(console(out), {name: cost})
    with contextlib.redirect_stderr(out), Display(1, [Limit(name, 1)], True, False) as display:
        display.show({"steps": 1, "seconds": 1, f"cost/{name}": 1})
    assert (out.getvalue().count("é[b]?[2J?gpj"), "\x1b" in out.getvalue()) == (3, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{\n// one\n"a": {"b": 4 // lanes\n}, /* it\'s\ntwo */ "c": "x//y\xa0/*z*/",}'),
        ("a.json", '{"a":\xa0{"b":\xa04},\n\xa0\xa0"c": "x//y\xa0/*z*/"}'),
        ("a.yaml", 'a:\n\xa0\xa0b:\xa04 # it\'s\nc: "x//y\xa0/*z*/"'),
        ("a.toml", 'c\xa0=\xa0"x//y\xa0/*z*/"\n[a]\nb = 4\xa0'),
    ],
)
def test_comments_and_non_breaking_spaces_count_only_inside_text(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_settings(tmp_path / name) == {"a": {"b": 4}, "c": "x//y\xa0/*z*/"}


def test_pasted_floor_division_is_no_comment(tmp_path):
    (tmp_path / "a.py").write_text("config = {'a': 15 // 2\n}")
    with pytest.raises(InputError, match="15 // 2 is code"):
        read_settings(tmp_path / "a.py")
