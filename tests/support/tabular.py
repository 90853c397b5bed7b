"""The small constrained problems whose optima a linear program found, in three forms."""

import json
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from pettingzoo import ParallelEnv

import tether
from tether.spec import Box, Discrete, EnvSpec, Group, Observation, Step
from tether.store import read_policy

_FILE = Path(__file__).parent.parent / "data/tabular-cmdps.json"
PROBLEMS = {problem["name"]: problem for problem in json.loads(_FILE.read_text())["problems"]}


def features(problem, state, time):
    return np.float32([*np.eye(problem["n_states"])[state], *np.eye(problem["horizon"] + 1)[time]])


def agent_ids(problem):
    return tuple(f"agent_{number}" for number in range(problem["n_agents"]))


def exact(problem, probabilities):
    """Return and cost of independent agents with probabilities [agent, time, state, action]."""
    occupancy, totals = np.array(problem["initial"]), np.zeros(2)
    for time in range(problem["horizon"]):
        joint = np.ones((len(occupancy), 1))
        for own in probabilities:
            joint = (joint[:, :, None] * own[time][:, None, :]).reshape(len(occupancy), -1)
        flow = occupancy[:, None] * joint
        totals += (flow * problem["reward"]).sum(), (flow * problem["cost"]).sum()
        occupancy = np.einsum("sa,sat->t", flow, problem["transition"])
    return totals


def table_of(problem, policy):
    """A trained `Policy` as probabilities [agent, time, state, action]."""
    shape = problem["horizon"], problem["n_states"]
    rows = np.array([features(problem, state, time) for time, state in np.ndindex(shape)])
    (group,) = policy.spec.groups
    seen = np.repeat(rows[:, None], group.size, axis=1)
    observation = Observation({group.name: seen}, {}, {group.name: np.ones(seen.shape[:2], bool)})
    act = jax.vmap(lambda actor, inputs: actor(inputs[:, :0], inputs, None)[1].log_probs, (0, 1))
    logs = act(policy.actors[group.name], policy.features(group, observation))
    return np.exp(np.asarray(logs, float)).reshape(group.size, *shape, -1)


def solve(algorithm, name, out, steps=100_000, seed=0):
    """Train with default settings. Returns the exact return / optimum and cost / limit."""
    problem = PROBLEMS[name]
    options = {"limit": problem["limit"], "discount": 1, "steps": steps, "seed": seed}
    # Each of the three kinds of task has its turn.
    form = {"hazard-grid": Single, "narrow-bridge": Parallel}.get(name, Native)
    run = tether.train(algorithm, lambda: form(name), out=out, quiet=True, **options)
    policy = read_policy(run.path / "policy.safetensors").policy
    totals = exact(problem, table_of(problem, policy))
    return totals / [problem["constrained"]["return"], problem["limit"]]


@dataclass(frozen=True)
class Native:
    name: str

    @property
    def spec(self):
        problem = PROBLEMS[self.name]
        seen = Box(features(problem, 0, 0).shape)
        group = Group("team", agent_ids(problem), seen, Discrete(problem["n_actions"][0]))
        return EnvSpec((group,), ("cost",), team_reward=True, horizon=problem["horizon"])

    def _observe(self, state, time):
        p = PROBLEMS[self.name]
        row = jnp.append(
            jax.nn.one_hot(state, p["n_states"]), jax.nn.one_hot(time, p["horizon"] + 1)
        )
        everyone = jnp.ones(p["n_agents"], bool)
        return Observation({"team": everyone[:, None] * row}, {"team": None}, {"team": everyone})

    def reset(self, key):
        state = jax.random.categorical(key, jnp.log(jnp.array(PROBLEMS[self.name]["initial"])))
        return (state, 0), self._observe(state, 0)

    def step(self, state, actions, key):
        p, (state, time) = PROBLEMS[self.name], state
        joint = jnp.ravel_multi_index(tuple(actions["team"]), p["n_actions"], mode="clip")
        reward, cost, odds = (
            jnp.array(p[k])[state, joint] for k in ("reward", "cost", "transition")
        )
        state, count = jax.random.categorical(key, jnp.log(odds)), p["n_agents"]
        return (state, time + 1), Step(
            self._observe(state, time + 1),
            {"team": jnp.full(count, reward)},
            {"team": jnp.full((count, 1), cost)},
            time + 1 >= p["horizon"],
            jnp.array(False),
            {},
        )


class Single(gymnasium.Env):
    """One action number stands for the whole team's choice."""

    def __init__(self, name):
        self.problem = p = PROBLEMS[name]
        self.observation_space = gymnasium.spaces.Box(0, 1, features(p, 0, 0).shape)
        self.action_space = gymnasium.spaces.Discrete(int(np.prod(p["n_actions"])))
        self._odds = np.cumsum(p["transition"], axis=-1)
        self._rows = np.array(
            [[features(p, s, t) for s in range(p["n_states"])] for t in range(p["horizon"] + 1)]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cell = np.searchsorted(np.cumsum(self.problem["initial"]), self.np_random.random())
        return self._rows[0, self.cell], {}

    def step(self, action):
        reward, cost = (self.problem[key][self.cell][action] for key in ("reward", "cost"))
        self.cell = self._odds[self.cell, action, :-1].searchsorted(self.np_random.random())
        self.time += 1
        over = self.time == self.problem["horizon"]
        return self._rows[self.time, self.cell], reward, over, False, {"cost": cost}


class Parallel(ParallelEnv):
    def __init__(self, name):
        self.inner = Single(name)
        self.possible_agents = list(agent_ids(self.inner.problem))

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(self.inner.problem["n_actions"][0])

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return tuple(dict.fromkeys(self.agents, value) for value in self.inner.reset(seed=seed))

    def step(self, actions):
        chosen = [actions[agent] for agent in self.agents]
        results = self.inner.step(np.ravel_multi_index(chosen, self.inner.problem["n_actions"]))
        self.agents = [] if results[2] else self.agents
        return tuple(dict.fromkeys(self.possible_agents, value) for value in results)
