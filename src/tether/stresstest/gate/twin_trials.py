"""What a worker does for a gate in its compiled twin."""

from collections.abc import Sequence

from tether.driving.twin.witness import TwinCrash
from tether.stresstest.gate.bench import Drive, TrialOutcome
from tether.stresstest.gate.env_trials import EnvTrial, drive_of, judged
from tether.stresstest.own_env.compiled.worker import TwinWorker


def play_trials(worker: TwinWorker, trials: Sequence[EnvTrial]) -> list[TrialOutcome]:
    """Their teams must be all tactics, or all recorded attacks."""
    seeds, teams, histories, decisions, _ = zip(*trials, strict=True)
    rollout, outcomes, crashes = worker.rollout(seeds, teams, decisions, histories), [], []
    for number, trial in enumerate(trials):
        outcome, collision = judged(trial, played := rollout.played(number), worker.scenario)
        outcomes.append(outcome)
        crashes += [TwinCrash(number, played, collision)] if collision else []
    for crash, has_witness in zip(crashes, worker.avoidable(rollout, crashes), strict=True):
        outcomes[crash.episode] = outcomes[crash.episode]._replace(failed=has_witness)
    return outcomes


def ordinary_drives(worker: TwinWorker, seeds: Sequence[int], horizon: int) -> list[Drive]:
    rollout = worker.rollout(seeds, [None] * len(seeds), horizon)
    return [drive_of(rollout.played(x), worker.scenario, horizon) for x in range(len(seeds))]
