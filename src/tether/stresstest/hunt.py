"""The search for failures: a team trains, and between its updates an explorer has its turn."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from tether.envs import Batched, with_fixed_policy
from tether.envs.highway import VICTIM, Scenario
from tether.errors import InputError
from tether.nn import Policy
from tether.rollout import Rollout
from tether.spec import VecEnv
from tether.store import RunFolder, SavedPolicy
from tether.store.checkpoint import Checkpoint
from tether.stresstest import teams
from tether.stresstest.exploring import Explorer
from tether.stresstest.harvest import Arena, Harvest
from tether.stresstest.ledger import Ledger
from tether.stresstest.playing import Player
from tether.stresstest.scripts import ScriptTable
from tether.stresstest.selection import Shortlist
from tether.stresstest.verdicts import judge
from tether.stresstest.victims import Victim
from tether.training.config import Config
from tether.training.course import Course
from tether.training.loop import fit

_NEAR_MISS_REWARD = 2.0
"""The most that a team gets for a near miss. A crash pays 10."""


class Hunt:
    """`explore` is the share of the config's steps that the team does not get."""

    def __init__(self, player: Player, config: Config, explore: float, victim: Victim) -> None:
        self._player, self._config, self._rng = (
            player,
            config,
            np.random.default_rng([config.seed, 2]),
        )
        scenario = player.task.scenario
        self.updates = max(_team_steps(config, explore) // config.batch, 1)
        self._allowance = config.steps - self.updates * config.batch if explore else 0
        self.ledger = Ledger(self._rng)
        self.shortlist = Shortlist(_goal_rate(scenario), config.limits)
        self._harvest = Harvest(player.task, self.ledger)
        self._explorer = Explorer(player, self.ledger.valid, self._rng)
        self.team_steps = self.explore_steps = 0
        self.latest: SavedPolicy | None = None
        self.earlier_seconds = 0.0
        self._victim, self._in_turn = victim, False

    @property
    def steps(self) -> int:
        return self.team_steps + self.explore_steps

    def run(self, folder: RunFolder, quiet: bool, first: Policy | None) -> None:
        """Whatever stops it, the ledger holds all that was found."""
        try:
            course = Course(self._env(), self._config, first, company=self)
            (course.resume if folder.resumed else course.begin)(folder)
            self.earlier_seconds = course.earlier_seconds
            fit([course], quiet)
            self.latest = course.saved
        finally:
            self._judge_training()

    def _env(self) -> VecEnv:
        assert self._config.envs
        task, victim = self._player.task, self._player.victim
        # The goal `crash` is the published task's, which nothing is added to.
        shaping = _NEAR_MISS_REWARD / task.scenario.attackers * (task.scenario.goal == "fault")
        env = Batched(Arena(task, shaping), self._config.envs)
        return with_fixed_policy(env, VICTIM, victim) if victim else env

    def turn(self, team: SavedPolicy, rollout: Rollout, metrics: dict[str, Any]) -> dict[str, Any]:
        self.latest, self._in_turn = team, True
        self.shortlist.consider(team.policy, metrics)
        self._harvest.add(rollout, self.steps)
        self.team_steps += self._config.batch
        done = self.team_steps / (self.updates * self._config.batch)
        if self._harvest.is_due or done == 1:
            self._judge_training()

        horizon, width = self._player.task.scenario.horizon, self._player.width
        # A batch costs the same however few of its rows are used, so only the last may be short.
        while (count := (int(done * self._allowance) - self.explore_steps) // horizon) >= (
            width if done < 1 else 1
        ):
            self._explore(min(count, width), teams.trained(team, self._rng))
        self._in_turn = False
        return {"steps": self.steps, "valid_failures": self.ledger.funnel["valid"]}

    def stored(self, updates: int) -> Any:
        if self._in_turn or self.team_steps != updates * self._config.batch:
            return None
        table = ScriptTable()
        notes = {
            "victim": self._victim.fingerprint,
            "steps": (self.team_steps, self.explore_steps),
            "generator": self._rng.bit_generator.state,
            "ledger": self.ledger.stored(table),
            "explorer": self._explorer.stored(table),
            "rates": [rate for rate, _ in self.shortlist.best],
        }
        text = json.dumps(notes, default=lambda number: number.item())
        search = {"harvest": self._harvest.stored(), "scripts": table.stored()}
        return {
            "search": search | {"notes": np.frombuffer(text.encode(), np.uint8)},
            "shortlist": [policy for _, policy in self.shortlist.best],
        }

    def restore(self, checkpoint: Checkpoint, team: SavedPolicy) -> None:
        stored = checkpoint.nested("company/search")
        notes, table = json.loads(stored["notes"].tobytes()), ScriptTable(stored.get("scripts"))
        if notes["victim"] not in self._victim.fingerprints:
            raise InputError("the victim has changed since the run began. Begin a new one.")
        self.team_steps, self.explore_steps = notes["steps"]
        self._rng.bit_generator.state = notes["generator"]
        self.ledger.restore(notes["ledger"], table)
        self._explorer.restore(notes["explorer"], table)
        self._harvest.restore(stored["harvest"])
        policies = checkpoint.restored("company/shortlist", [team.policy] * len(notes["rates"]))
        self.shortlist.best = list(zip(notes["rates"], policies, strict=True))

    def _explore(self, count: int, team: teams.Team) -> None:
        episodes = self._explorer.play(count, team)
        crashes = judge(self._player.task, episodes)
        steps = self.steps + episodes.length.cumsum()
        self.ledger.enter(episodes, crashes, "exploration", steps)
        self.explore_steps += int(episodes.length.sum())
        self._explorer.learn(episodes, crashes)

    def _judge_training(self) -> None:
        for episodes, steps in self._harvest.batches():
            self.ledger.enter(episodes, judge(self._player.task, episodes), "training", steps)


def sized(config: Config, explore: float, horizon: int) -> Config:
    """With batches that suit the team's part of the steps."""
    steps = config.steps if config.batch_steps else _team_steps(config, explore)
    team = replace(config, steps=steps).sized(True, horizon)
    return replace(team, steps=config.steps)


def _team_steps(config: Config, explore: float) -> int:
    one_update = (config.envs or 1) * (config.rollout_steps or 1)
    return min(max(round(config.steps * (1 - explore)), one_update), config.steps)


def _goal_rate(scenario: Scenario) -> str:
    return "fault_rate" if scenario.goal == "fault" else "clean_crash_rate"
