"""`tether.attacked`: the user's environment with a stress test's attackers in it."""

import os
from typing import TYPE_CHECKING

from tether.driving.conventions import ScenarioSource
from tether.errors import InputError, import_extra, located
from tether.store.folder import ATTACKERS, CONFIG
from tether.stresstest.gate.stored_run import StoredRun
from tether.stresstest.own_env.checkpoint import BestTeams, read_stored
from tether.stresstest.own_env.scenarios import parse_scenario
from tether.stresstest.own_env.settings import run_settings
from tether.stresstest.own_env.stored import chosen_env
from tether.user_code.references import absolute_name

if TYPE_CHECKING:  # It needs highway-env, which may not be installed.
    from tether.hardening.attacked_env import AttackedEnv


def attacked(
    run: str | os.PathLike[str], *, env: object = None, highway_config: ScenarioSource | None = None
) -> "AttackedEnv":
    """A Gymnasium environment in which your own learner drives against the attackers of `run`.

    `run` is the folder of a stress test with an environment. `env` is needed only if that was code.
    `info["cost"]` is 1 at a crash that is the learner's fault, and otherwise 0.
    """
    stored = StoredRun.read(run)
    if not stored.in_env:
        raise InputError(
            f"{stored.path} was run on Tether's straight road, which has no reward for the victim. "
            "Give a run of `tether stress` with --env."
        )
    import_extra("highway_env", "highway")
    from tether.driving.highway_env.opening import open_env
    from tether.hardening.attacked_env import AttackedEnv

    with located(str(stored.path / CONFIG)):
        options = run_settings(None, stored.config).task_options
        scenario = parse_scenario(options.scenario)
    named = absolute_name(options.env or "", stored.path)
    source = chosen_env(env, highway_config, named, options.highway_config)
    if not (teams := read_stored(stored.path / ATTACKERS, BestTeams).teams):
        raise InputError(f"{stored.path / ATTACKERS} holds no team. Restore it.")
    return AttackedEnv(open_env(source), scenario, teams)
