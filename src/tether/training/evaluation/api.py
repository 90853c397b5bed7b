"""`tether.evaluate`: a saved policy on fresh episodes."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from tether.errors import InputError, located, usable_path
from tether.rollout import EpisodeTotals, measure
from tether.settings import Count, Seed, convert
from tether.spec import EnvSpec, Limit
from tether.spec.limits import CostSummary
from tether.store import read_policy
from tether.store.folder import BEST, CONFIG, OTHER_RUNS, POLICY
from tether.store.policy_file import as_seen, check_same_task, policy_path
from tether.store.resizing import resized
from tether.training.budgets import budgeted
from tether.training.config import Config, task_of, with_options
from tether.training.config_files import read_config
from tether.training.evaluation.evaluator import fresh_key, play
from tether.training.evaluation.intervals import cost_report, mean_interval
from tether.training.evaluation.video import Video
from tether.training.fixed_agents import against
from tether.training.logging.metrics import every_cost, figure_means
from tether.training.stored_code import announce_code, check_same_code
from tether.training.sweep import members
from tether.training.tasks.opening import HostEnvConfig, TaskSource, open_task

AgentSummary = TypedDict("AgentSummary", {"return": float, "costs": dict[str, float]})
EvaluationResult = TypedDict(
    "EvaluationResult",
    {
        "episodes": int,
        "return": float,
        "return_per_agent": float,
        "length": float,
        "costs": dict[str, CostSummary],
        "agents": dict[str, AgentSummary],
        "task": dict[str, float],
        "intervals": dict[str, list[float] | None],
        "runs": dict[str, "EvaluationResult"],
    },
    total=False,
)
"""One run lacks `runs`, several seeds lack `agents`, and a sweep has only `runs`."""


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    greedy: bool = False,
    best: bool = False,
    task: TaskSource | None = None,
    options: Mapping[str, object] | None = None,
    fixed: Mapping[str, object] | None = None,
    network: object = None,
    preprocess: object = None,
    gif: str | os.PathLike[str] | None = None,
    video: str | os.PathLike[str] | None = None,
) -> EvaluationResult:
    """Play fresh episodes, and return what `tether eval --json` prints.

    The task is the one that the run names, which may be Python code, unless `task` is given.
    `options` change those of the task, and `fixed` replaces the run's fixed policies. `best`,
    `network` and `preprocess` are as in `load`.
    `video` is a .gif or an .mp4 file for one episode, and `gif` is a GIF whatever its name.
    """
    with located("episodes"):
        episodes = convert(episodes, Count)
    with located("seed"):
        seed = convert(seed, Seed)
    path = usable_path(run)
    config = read_config(path)
    if task is None and (kind := OTHER_RUNS.get(config.task or "")):
        raise InputError(f"{run} is {kind.name}. {kind.how_to_evaluate}")
    videos = [Video.at(file, flag) for file, flag in ((gif, "--gif"), (video, "--video")) if file]
    if members(config) and not videos:
        for member in (path / name for name in members(config) if (path / name / CONFIG).exists()):
            check_same_code(config, member, task=not task, fixed=not fixed)
        each_run = partial(evaluate, episodes=episodes, seed=seed, greedy=greedy, best=best)
        each_run = partial(each_run, task=task, fixed=fixed, network=network, preprocess=preprocess)
        each_run = partial(each_run, options=options)
        return _evaluate_each(path, config, BEST if best else POLICY, each_run)

    saved = read_policy(policy_path(path, best), network, preprocess)
    source, config = task_of(config, task)
    with_state = saved.centralised and saved.task.state_shape is not None
    host = HostEnvConfig(with_state, config.workers, config.worker_timeout, trained_on=saved.task)
    if not config.workers or source != config.task:
        host = host._replace(workers=None, steps=episodes * (saved.task.horizon or 1))
    announce_code(None if task else config.task, {} if fixed else config.fixed)
    with located("options"):
        options = with_options(config.task_options, options or {})
    opened = open_task(source, options, saved.centralised, host)
    opened = budgeted(against(opened, fixed or config.fixed, config.oppose), saved.task.budgets)
    saved = resized(saved, opened.spec)
    check_same_task(saved.task, opened.spec, saved.centralised)
    key = fresh_key(seed)
    for each in videos:
        each.record(opened, saved, key, greedy)
    with closing(opened.make(opened.num_envs_for(episodes, config.envs))) as team:
        env = as_seen(team, saved.regrouping, saved.centralised)
        totals, info = play(env, saved.policy, episodes, key, config.cost_discount, greedy)
    returns = np.asarray(totals.reward, float).sum(axis=1)
    per_agent = returns / len(saved.task.agent_ids)
    return {
        "episodes": episodes,
        "return": float(returns.mean()),
        "return_per_agent": float(per_agent.mean()),
        "length": float(totals.length.mean()),
        "costs": cost_report(totals, env.spec, config.limits),
        "agents": _by_agent(totals, env.spec, config.limits),
        "task": figure_means(info),
        "intervals": _intervals(returns, per_agent),
    }


def _evaluate_each(
    path: Path, config: Config, file: str, evaluate_run: Callable[[Path], EvaluationResult]
) -> EvaluationResult:
    """Each run's result. Under one limit, also their means, with intervals over the seeds."""
    runs = {}
    for name in members(config):
        if (path / name / file).exists():
            runs[name] = evaluate_run(path / name)
        else:
            warnings.warn(f"{name} has no {file}, and is left out.", stacklevel=3)
    if not runs:
        raise InputError(f"no run in {path} has a {file}. Train for longer, with `tether resume`.")
    if config.sweep:
        return {"runs": runs}
    results = list(runs.values())
    returns, per_agent = np.array([(x["return"], x["return_per_agent"]) for x in results]).T
    names = dict.fromkeys(name for x in results for name in x["task"])
    figures = {k: np.array([x["task"][k] for x in results if k in x["task"]]) for k in names}
    return {
        "episodes": sum(x["episodes"] for x in results),
        "return": float(returns.mean()),
        "return_per_agent": float(per_agent.mean()),
        "length": float(np.mean([x["length"] for x in results])),
        "costs": {k: _over_seeds([x["costs"][k] for x in results]) for k in results[0]["costs"]},
        "task": figure_means(figures),
        "intervals": _intervals(returns, per_agent),
        "runs": runs,
    }


def _intervals(returns: np.ndarray, per_agent: np.ndarray) -> dict[str, list[float] | None]:
    return {"return": mean_interval(returns), "return_per_agent": mean_interval(per_agent)}


def _over_seeds(costs: list[CostSummary]) -> CostSummary:
    means = np.array([cost["mean"] for cost in costs])
    shares = [share for cost in costs if (share := cost["share_over_limit"]) is not None]
    return costs[0] | {
        "mean": float(means.mean()),
        "interval": mean_interval(means),
        "share_over_limit": float(np.mean(shares)) if shares else None,
    }


def _by_agent(
    totals: EpisodeTotals, spec: EnvSpec, limits: tuple[Limit, ...]
) -> dict[str, AgentSummary]:
    returns, costs = np.asarray(totals.reward, float).mean(axis=0), {}
    for limit in every_cost(spec, limits):
        amounts, sizes = (np.asarray(values, float) for values in measure(totals, limit, spec))
        costs[limit.name] = amounts.sum(axis=0) / sizes.sum()
    return {
        agent: {"return": float(returns[i]), "costs": {k: float(v[i]) for k, v in costs.items()}}
        for i, agent in enumerate(spec.agent_ids)
    }
