"""Several seeds and limits, the best policy, plots and videos."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import tether
from tether.cli import main
from tether.errors import InputError
from tether.plots.curves import interquartile_mean
from tether.store import RunFolder, read_policy
from tether.store.folder import read_metrics
from tether.training.config_files import read_config

from support.learning import flat
from support.toys import Counter

TINY = {"actor": {"hidden": [4]}, "critic": {"network": {"hidden": [4]}}, "rollout_steps": 32}
SMALL = {"steps": 640, "envs": 4, "settings": TINY, "quiet": True}

pytestmark = pytest.mark.filterwarnings("ignore:.*the limit on cost was not met")


def weights(run):
    return flat(read_policy(run / "policy.safetensors").policy)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    out = tmp_path_factory.mktemp("seeds")
    return tether.train(
        "ppo-lag", "point-gather", seeds=3, seed=4, checkpoint_every=0, out=out, **SMALL
    )


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return tether.train(
        "ppo-lag", Counter, seeds=2, sweep=[1, 5], out=out, **SMALL | {"steps": 256}
    )


def test_each_of_several_seeds_has_the_bits_of_its_own_run(seeds, tmp_path):
    assert [run.path.name for run in seeds.runs] == ["seed-4", "seed-5", "seed-6"]
    alone = tether.train("ppo-lag", "point-gather", seed=5, out=tmp_path, **SMALL).path
    assert (weights(seeds.runs[1].path) == weights(alone)).all()
    assert np.abs(weights(seeds.runs[0].path) - weights(alone)).max() > 0.1


@pytest.mark.extensive
def test_off_policy_seeds_keep_their_buffers_apart(tmp_path):
    given = SMALL | {"settings": TINY | {"replay": {"size": 320, "batch": 16, "learn_every": 32}}}
    both = tether.train("sac-lag", "point-gather", seeds=2, out=tmp_path / "both", **given)
    alone = tether.train("sac-lag", "point-gather", seed=1, out=tmp_path / "alone", **given)
    assert (weights(both.runs[1].path) == weights(alone.path)).all()


def test_seeds_share_one_compilation(tmp_path, caplog):
    unused_size = TINY | {"actor": {"hidden": [3]}}
    with jax.log_compiles():
        tether.train("ppo", Counter, seeds=3, out=tmp_path, **SMALL | {"settings": unused_size})
    assert sum(line.startswith("Compiling jit(compiled_update)") for line in caplog.messages) == 1


def test_seeds_that_were_stopped_at_different_updates_resume_to_the_same_bits(seeds, tmp_path):
    run = shutil.copytree(seeds.path, tmp_path / "run")
    (run / "seed-5/resume.safetensors").unlink()
    shutil.rmtree(run / "seed-6")
    for again, first in zip(tether.resume(run, quiet=True).runs, seeds.runs, strict=True):
        assert (weights(again.path) == weights(first.path)).all()


def test_ctrl_c_between_two_seeds_updates_leaves_every_seed_resumable(seeds, tmp_path, monkeypatch):
    log = RunFolder.log

    def interrupting(folder, metrics):
        if (folder.path.name, metrics["steps"]) == ("seed-5", 256):
            raise KeyboardInterrupt
        log(folder, metrics)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupting)
        tether.train("ppo-lag", "point-gather", seeds=3, seed=4, out=tmp_path, **SMALL)
    assert [len(read_metrics(tmp_path / run.path.name)) for run in seeds.runs] == [2, 1, 1]
    for again, first in zip(tether.resume(tmp_path, quiet=True).runs, seeds.runs, strict=True):
        assert (weights(again.path) == weights(first.path)).all()


def test_a_study_is_evaluated_run_by_run_and_overwritten_as_a_whole(seeds, tmp_path, capsys):
    figures = tether.evaluate(seeds.path, episodes=32)
    returns = [run["return"] for run in figures["runs"].values()]
    assert figures["return"] == pytest.approx(np.mean(returns))
    assert np.ptp(figures["intervals"]["return"]) == pytest.approx(
        2 * 4.302653 * np.std(returns, ddof=1) / 3**0.5
    )
    assert main(["eval", str(seeds.path), "--episodes", "32"]) == 0
    assert "seed-6" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"holds several runs.*seed-4"):
        tether.load(seeds.path)
    run = shutil.copytree(seeds.path, tmp_path / "run")
    (run / "seed-5/notes.txt").touch()
    with RunFolder.reopened(run / "seed-4"), pytest.raises(InputError, match="another command"):
        RunFolder(run, "", overwrite=True)
    with RunFolder(run, "", overwrite=True) as folder:
        folder.open({"tether": "0"})
    assert {x.name for x in run.rglob("*")} - {".lock"} == {"config.json", "seed-5", "notes.txt"}


def test_a_sweep_trains_under_each_limit_and_keeps_a_best_only_where_one_was_met(sweep):
    found = {run.path.name: read_config(run.path).limits[0].value for run in sweep.runs}
    assert found == {"cost-1-seed-0": 1, "cost-1-seed-1": 1, "cost-5-seed-0": 5, "cost-5-seed-1": 5}
    assert tether.evaluate(sweep.runs[2].path, best=True, episodes=2)["return"] == 4
    with pytest.raises(InputError, match="once a policy has met its limits"):
        tether.load(sweep.runs[0].path, best=True)
    with pytest.warns(UserWarning, match="cost-1-seed-. has no best"):
        assert len(tether.evaluate(sweep.path, best=True, episodes=2)["runs"]) == 2


def test_one_run_of_a_study_may_be_longer_and_a_repeated_seed_is_plotted_apart(sweep, tmp_path):
    study = shutil.copytree(sweep.path, tmp_path / "study")
    tether.resume(study / "cost-5-seed-0", steps=384, quiet=True)
    runs = tether.resume(study, quiet=True).runs
    assert [run.metrics["steps"] for run in runs] == [256, 256, 384, 256]
    with pytest.warns(UserWarning, match="ends at 256 steps"):
        groups = tether.plot(study, sweep.runs[0].path)["groups"]
    assert [len(group["runs"]) for group in groups] == [2, 2, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sweep": [1, 1.0]}, "each once"),
        ({"sweep": [1, 2], "limit": 3}, "Leave that out of --limit"),
        ({"sweep": {"cots": [1]}}, "Did you mean 'cost'"),
        ({"sweep": [-1]}, "sweep: entry 1: must be"),
        ({"seeds": 0}, "seeds: must be"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tether.train("cpo", "point-gather", out=tmp_path, **given)
    assert not any(tmp_path.iterdir())


def test_the_interquartile_mean_ignores_outliers_and_its_interval_covers_the_truth():
    assert interquartile_mean(np.array([-900, 1, 2, 3, 4, 5, 6, 70]))["iqm"] == 3.5
    assert interquartile_mean(np.ones(1))["interval"] is None
    low, high = np.array(
        interquartile_mean(np.random.default_rng(0).normal(size=(20, 200)))["interval"]
    )
    assert 0.88 < np.mean((low < 0) & (high > 0)) < 0.99


def test_a_plot_groups_seeds_and_shows_return_against_the_limit(seeds, sweep, tmp_path, capsys):
    assert (
        main(["plot", str(seeds.path), str(sweep.path), "--out", str(tmp_path / "a.png"), "--json"])
        == 0
    )
    first, *levels = json.loads(capsys.readouterr().out)["groups"]
    returns = [[line["return"] for line in read_metrics(run.path)] for run in seeds.runs]
    assert_allclose(first["curves"]["return"]["iqm"], np.mean(returns, axis=0))
    assert [(len(x["runs"]), x["limits"], x["final"]["cost/cost"]["iqm"]) for x in levels] == [
        (2, {"cost": 1}, 4),
        (2, {"cost": 5}, 4),
    ]
    assert Image.open(tmp_path / "a.png").width > 1400
    odd = shutil.copytree(sweep.runs[0].path, tmp_path / "odd")
    for file in (odd / "config.json", odd / "metrics.jsonl"):
        file.write_text(
            file.read_text().replace('cost": ', '$x^{<b>$": ').replace(': "cost"', ': "$x^{<b>$"')
        )
    assert ElementTree.parse(tether.plot(odd, out=tmp_path / "b.svg")["path"])
    (tmp_path / "c.png").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        tether.plot(seeds.path, out=tmp_path / "c.png")


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffmpeg")
def test_an_mp4_has_a_frame_for_each_step(seeds, tmp_path):
    tether.evaluate(seeds.runs[0].path, episodes=32, video=tmp_path / "film.mp4")
    words = (
        "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0 film.mp4"
    )
    assert subprocess.run(words.split(), cwd=tmp_path, capture_output=True).stdout.strip() == b"16"


def test_an_ordinary_environment_is_filmed_if_it_can_draw(sweep, tmp_path):
    run = tether.train("ppo", "gym:CartPole-v1", out=tmp_path / "run", **SMALL | {"steps": 128})
    tether.evaluate(run.path, episodes=4, video=tmp_path / "film.GIF")
    assert Image.open(tmp_path / "film.GIF").size == (600, 400)
    with pytest.raises(InputError, match="draws no picture"):
        tether.evaluate(sweep.runs[0].path, video=tmp_path / "other.gif")
    with pytest.raises(InputError, match=r"a video is a \.gif or an \.mp4"):
        tether.evaluate(run.path, video=tmp_path / "film.avi")
