"""Files that Tether wrote are plain JSON, and anything else in their place is named as damage."""

import shutil
from pathlib import Path

import pytest

from tether.errors import InputError
from tether.settings.input_limits import LINE_BYTES
from tether.store.files import read_stored_json
from tether.store.folder import read_metrics
from tether.training.config_files import read_config, read_config_file

DAMAGE = {
    "cut off": (b'{"steps": 1,\n', "damaged .*line 2 column 1"),
    "empty": (b"", "damaged"),
    "pasted Python": (b"{'steps': 1}", "damaged .*double quotes"),
    "no text": (b'{"\xff": 1}', "damaged .*can't decode"),
    "no object": (b"[1]", "damaged .*no JSON object"),
    "long number": (b'{"a": %s}' % (b"9" * 5000), "damaged .*digits"),
    "deep": (b'{"a": %s}' % (b"[" * 70 + b"]" * 70), "nested too deeply"),
    "endless": (b"[" * 100_000, "nested too deeply"),
    "huge": (b"{}" + b" " * LINE_BYTES, "over the limit of 8 MiB"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_error_names_the_file_and_the_damage(tmp_path, damage):
    content, message = DAMAGE[damage]
    (tmp_path / "summary.json").write_bytes(content)
    with pytest.raises(InputError, match=f"summary.json.*{message}"):
        read_stored_json(tmp_path / "summary.json")


def test_a_comment_is_damage_in_a_runs_config_but_not_in_a_users(tmp_path):
    path = Path(shutil.copy(Path(__file__).parents[1] / "data/run-format-1/config.json", tmp_path))
    steps = read_config(tmp_path).steps
    path.write_text(f"// mine\n{path.read_text()}")
    assert read_config_file(path)["steps"] == steps
    with pytest.raises(InputError, match=r"config\.json: the file is damaged"):
        read_config(tmp_path)


def test_metrics_keep_their_keys_and_lose_only_broken_lines(tmp_path):
    lines = '{"steps": 1, "Cut-In": 2}', "[]", '{"steps": "x"}', "{}", '{"steps": 2, "re'
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    assert read_metrics(tmp_path) == [{"steps": 1, "Cut-In": 2}]
