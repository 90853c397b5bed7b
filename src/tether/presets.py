"""Named algorithms. The difference between two papers is the difference between two lines."""

from dataclasses import replace

from tether.errors import unknown
from tether.onpolicy import Critic, Lagrangian, Linearised, OnPolicy, Sequential, TrustRegion

PPO = OnPolicy()
PPO_LAG = replace(PPO, constraint=Lagrangian())
TRPO = replace(PPO, step=TrustRegion())
TRPO_LAG = replace(TRPO, constraint=Lagrangian())
CPO = replace(TRPO, constraint=Linearised())

MAPPO = replace(PPO, critic=Critic(view="state"))
HAPPO = replace(MAPPO, order=Sequential())
MAPPO_LAG = replace(HAPPO, constraint=Lagrangian())
HATRPO = replace(HAPPO, step=TrustRegion())
MACPO = replace(HATRPO, constraint=Linearised())

SINGLE_AGENT = {"ppo": PPO, "ppo-lag": PPO_LAG, "trpo": TRPO, "trpo-lag": TRPO_LAG, "cpo": CPO}
PRESETS = SINGLE_AGENT | {
    "ippo": PPO,
    "mappo": MAPPO,
    "happo": HAPPO,
    "mappo-lag": MAPPO_LAG,
    "hatrpo": HATRPO,
    "macpo": MACPO,
}


def preset_name(name: str) -> str:
    """The name as `PRESETS` spells it."""
    tidy = str(name).strip().lower().replace("_", "-")
    if tidy not in PRESETS:
        raise unknown("algorithm", name, PRESETS)
    return tidy
