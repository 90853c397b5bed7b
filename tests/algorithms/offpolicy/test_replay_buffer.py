"""The ring buffer, against a list of all that was ever written."""

import jax
import numpy as np
import pytest
from scipy import stats

from tether.algorithms.offpolicy.loop import _compiled_cycles
from tether.algorithms.offpolicy.replay_buffer import ReplayBuffer
from tether.algorithms.offpolicy.updater import UpdateState
from tether.runtime.backends import on_cpu
from tether.settings import Progress

from support.learning import KEY
from support.probes import Crowd
from support.replaying import started, tiny

COPIES, CAPACITY, CYCLE = 3, 12, 4
sample = jax.jit(ReplayBuffer.sample, static_argnums=(2, 3, 4))


def written(cycles, by_episode):
    """Each row holds its time and its copy."""
    first = np.random.default_rng(cycles).random((cycles * CYCLE, COPIES)) < 0.3
    rows = np.stack(np.indices(first.shape, np.int32), axis=-1)
    replay_buffer, add = (
        ReplayBuffer.empty(rows, CAPACITY, COPIES, by_episode),
        jax.jit(ReplayBuffer.added),
    )
    for part in np.split(np.arange(len(rows)), cycles):
        replay_buffer = add(replay_buffer, rows[part], first[part])
    return replay_buffer, first


@pytest.mark.parametrize("by_episode", [False, True])
@pytest.mark.parametrize("cycles", [1, 3, 4, 11])
def test_windows_are_successive_steps_of_one_copy_and_start_uniformly(cycles, by_episode):
    (replay_buffer, first), length = written(cycles, by_episode), 3
    window, end = jax.device_get(sample(replay_buffer, KEY, 3000, length, None)), cycles * CYCLE
    time, copy = window.rows[0].T
    wanted = time + np.arange(length)[:, None]
    assert (window.real == (wanted < end)).all()
    assert (window.rows[..., 0] == wanted)[window.real].all()
    assert (window.rows[..., 1] == copy).all()
    assert (window.first == first[window.rows[..., 0], copy]).all()

    starts = first.copy() if by_episode else np.indices(first.shape)[0] <= end - length
    starts[: max(end - CAPACITY, 0)] = False
    found, counts = np.unique(time * COPIES + copy, return_counts=True)
    assert found.tolist() == np.flatnonzero(starts).tolist()
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_newest_steps_can_be_asked_for():
    window = sample(written(11, False)[0], KEY, 200, 1, 2 * COPIES)
    assert set(window.rows[..., 0].ravel().tolist()) == {42, 43}


@pytest.mark.long_running
def test_playing_and_learning_never_copy_the_buffer():
    settings = tiny("maddpg", {"replay": {"size": 1_000_000}, "actor": {"memory": 2}})
    env, loop, policy, updater, state, collector = started(settings, Crowd())
    given = UpdateState(policy, state.teams), collector, env, loop.schedules(Progress())
    program = _compiled_cycles.trace(
        updater, state.replay_state, *given, jax.random.split(KEY, 5)
    ).lower()
    memory, sizes = (
        program.compile().memory_analysis(),
        [x.nbytes for x in jax.tree.leaves(state.replay_state)],
    )
    assert memory.alias_size_in_bytes >= sum(sizes) > 30e6
    workspace = 0 if on_cpu() else 32 * 2**20  # That of cuBLAS, on an H100.
    assert memory.temp_size_in_bytes - workspace < 200_000  # A fifth of its smallest array.
