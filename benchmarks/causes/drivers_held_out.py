"""The held-out faulty drivers, written without sight of the analysis of causes or its results."""

import junction_bugs_held_out as junction_bugs
import junctions
import straight
import straight_bugs_held_out as straight_bugs
from junction_bugs_second import HoldsThrottleFromRest
from variants import Driver, define

DRIVERS = define(
    globals(),
    Driver(
        "HeldOutStraightThree",
        straight.Straight,
        (
            straight_bugs.RepeatsLaneChange,
            straight_bugs.ResumesSetSpeed,
            straight_bugs.TrackerOverruns,
        ),
        new_bug=straight_bugs.SwapsRearSensors,
    ),
    Driver(
        "HeldOutStraightTwo",
        straight.Straight,
        (straight_bugs.SwapsRearSensors, straight_bugs.SlowToConfirmLeader),
        new_bug=straight_bugs.ResumesSetSpeed,
    ),
    Driver(
        "HeldOutStraightOne",
        straight.Straight,
        (straight_bugs.UnsignedClosingSpeed,),
        new_bug=straight_bugs.RepeatsLaneChange,
    ),
    Driver(
        "HeldOutIntersectionTwo",
        junctions.Intersection,
        (junction_bugs.ForgetsOccludedCars, junction_bugs.LosesTurningCars),
        new_bug=HoldsThrottleFromRest,
    ),
    Driver(
        "HeldOutRoundaboutTwo",
        junctions.Roundabout,
        (junction_bugs.BrakesEngageLate, junction_bugs.ExpectsLeaderToKeepGoing),
        new_bug=junction_bugs.YieldsToNearestOnly,
    ),
)
