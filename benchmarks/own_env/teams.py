"""Does the tuned team keep its limits on fresh episodes, and does it beat the baselines?

    python benchmarks/own_env/teams.py VICTIM CONFIG [--steps N] [--seeds 0 1 2 3 4]

CONFIG is a highway-env config with its `env_id`. Each seed gives the figures that `tether stress`
would, as a line of JSON. It leaves out the own traffic and the shrinking, and compiles only once.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tether.cli import _enable_compilation_cache
from tether.cli.tuning import tuned_for_the_simulator
from tether.store.folder import RunFolder
from tether.stresstest.own_env.api import Planned
from tether.stresstest.own_env.checkpoint import RunState
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.compiled.stages import TwinStages
from tether.stresstest.own_env.config import TWIN_STEPS
from tether.stresstest.own_env.pool import env_workers
from tether.stresstest.own_env.settings import EnvRequest, RunSettings
from tether.stresstest.own_env.worker import EnvWorker
from tether.training.logging.display import console
from tether.training.loop import StopSignals

RATE = "valid_failure_rate"


def planned(victim, config, steps):
    env = json.loads(Path(config).read_text())["env_id"]
    request = EnvRequest(env, config, None, False, None, None, None, RunSettings(steps=steps))
    test = Planned(*request.plan(victim, None))
    return test.under(test.limits)


def measured(plan, workers, twin, attackers):
    with (
        tempfile.TemporaryDirectory() as scratch,
        RunFolder(Path(scratch, "run"), "teams", False) as folder,
        StopSignals() as stops,
    ):
        state = RunState(plan, workers, folder, attackers)
        folder.open(plan.record(workers.facts.victim, folder.path))
        folder.start_log(0)
        stages = TwinStages(plan, workers, state, console(quiet=True), stops, twin)
        began = time.process_time()
        stages.search()
        searched = time.process_time()
        figures = stages.evaluation()
    return {
        "seed": plan.seed,
        RATE: round(figures[RATE], 3),
        "episodes": figures["episodes"],
        "baselines": {name: round(x[RATE], 3) for name, x in figures["baselines"].items()},
        "limits_met": figures["limits_met"],
        "cost_by_limit": {
            name: round(x["mean"] / x["limit"], 2) for name, x in figures["costs"].items()
        },
        "signatures": len(state.archive.state.strata),
        "search_cpu_s": round(searched - began, 1),
        "evaluation_cpu_s": round(time.process_time() - searched, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victim")
    parser.add_argument("config")
    parser.add_argument("--steps", type=int, default=TWIN_STEPS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--simulator", default="compiled", choices=["highway-env", "compiled"])
    options = parser.parse_args()
    plan = planned(options.victim, options.config, options.steps)
    _enable_compilation_cache()
    with tuned_for_the_simulator(), env_workers(plan.setup, 0, plan.worker_timeout) as workers:
        checked = workers.submit(EnvWorker.check).result()
        twin = TwinLink(workers, options.simulator, checked.attackers, checked.is_random)
        for seed in options.seeds:
            line = measured(replace(plan, seed=seed), workers, twin, checked.attackers)
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
