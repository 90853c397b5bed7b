"""The judgement of one episode."""

import numpy as np

from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.monitor import budgets, incidents
from tether.driving.lanegraph.monitor.blame import blame
from tether.driving.lanegraph.monitor.collisions import collision
from tether.driving.lanegraph.monitor.encounter import Encounter
from tether.driving.lanegraph.monitor.exposure import surroundings_in
from tether.driving.lanegraph.monitor.margin import margin_m
from tether.driving.lanegraph.monitor.offences import Offences
from tether.driving.lanegraph.monitor.traffic import Traffic
from tether.driving.lanegraph.monitor.verdicts import Blame
from tether.driving.lanegraph.recording import Judgement, Recording
from tether.driving.lanegraph.scenario import EnvScenario


@np.errstate(invalid="ignore")  # Absent and distant bodies are NaN.
def judge(recording: Recording, scenario: EnvScenario, conflicts: Conflicts) -> Judgement:
    """Judge an episode up to the victim's first contact. Keep `conflicts` for the same graph."""
    victim = recording.victim
    touches = [touch for touch in recording.touches if victim in (touch.one, touch.another)]
    last = min((touch.frame for touch in touches), default=len(recording.motion.x) - 1)
    traffic = Traffic(recording, last, scenario.conventions, conflicts)
    offences = Offences(traffic)
    charged = budgets.charges(traffic, offences, scenario)
    end = budgets.first_breach(traffic, charged, scenario)
    off_road = incidents.off_road(traffic)

    crash = braking = None
    if encounters := [Encounter(traffic, *touch) for touch in touches if touch.frame == last]:
        # Of two contacts at once, one that is not the victim's fault alone decides.
        judged = [(encounter, blame(encounter, offences)) for encounter in encounters]
        encounter, verdict = min(judged, key=lambda pair: pair[1].culprit == victim)
        if off_road:
            when = traffic.ago(off_road.frame, last)
            reason = f"The victim had left the road {when}, which is a finding of its own."
            verdict = Blame("off_road", None, reason)
        crash = collision(encounter, verdict)
        braking = incidents.needless_braking(encounter, verdict, offences)
    return Judgement(
        collision=crash,
        lawful=end > last,
        spent={name: budgets.by_decision(traffic, charge) for name, charge in charged.items()},
        off_road=off_road,
        needless_braking=braking,
        margin_m=margin_m(traffic, offences, crash, min(end, off_road.frame) if off_road else end),
        surroundings=surroundings_in(traffic, offences),
    )
