"""Workers whose environment, victim and twin have been checked. Several tests may share them."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Console

from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import EnvWorkers, env_workers

if TYPE_CHECKING:  # They need highway-env, which may not be installed.
    from tether.stresstest.own_env.compiled.link import TwinLink
    from tether.stresstest.own_env.worker import Checked


class Prepared(NamedTuple):
    """All that a test needs before its first episode."""

    workers: EnvWorkers
    checked: "Checked"
    twin: "TwinLink"
    warnings: list[str]


def prepare(workers: EnvWorkers, plan: EnvStressConfig, screen: Console) -> Prepared:
    from tether.stresstest.own_env.compiled.link import TwinLink
    from tether.stresstest.own_env.worker import EnvWorker

    checked = workers.submit(EnvWorker.check).result()
    cautions = list(dict.fromkeys((*workers.facts.warnings, *checked.warnings)))
    for warning in cautions:
        warnings.warn(warning, stacklevel=1)
    if plan.simulator != "highway-env":
        screen.print("Compiling a twin of the environment, and comparing the two...")
    twin = TwinLink(workers, plan.simulator, checked.attackers, checked.is_random)
    return Prepared(workers, checked, twin, cautions)


@contextlib.contextmanager
def prepared_workers(
    plan: EnvStressConfig, screen: Console, ray: str | int | None = None
) -> Iterator[Prepared]:
    with env_workers(plan.setup, plan.workers, plan.worker_timeout, ray) as workers:
        yield prepare(workers, plan, screen)
