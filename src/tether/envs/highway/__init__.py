"""A compiled highway that matches highway-env, with attackers, victims and a referee."""

from tether.envs.highway.cars import Start
from tether.envs.highway.scenario import SCENARIOS, Scenario, load_scenario, parse_scenario
from tether.envs.highway.task import ATTACKERS, DRIVERS, VICTIM, Driver, Highway, State

__all__ = [
    "ATTACKERS",
    "DRIVERS",
    "SCENARIOS",
    "VICTIM",
    "Driver",
    "Highway",
    "Scenario",
    "Start",
    "State",
    "load_scenario",
    "parse_scenario",
]
