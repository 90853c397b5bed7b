"""The faulty drivers that were written before the analysis of causes."""

import junction_bugs
import junctions
import straight
from variants import Driver, define

DRIVERS = define(
    globals(),
    Driver(
        "StraightThree",
        straight.Straight,
        (straight.BlindSpot, straight.NoBrakingForSlowLeader, straight.Freezes),
        new_bug=straight.TwoNearest,
    ),
    Driver(
        "StraightTwo",
        straight.Straight,
        (straight.WrongLeader, straight.FleesTailgater),
        new_bug=straight.SwervesRight,
    ),
    Driver("StraightOne", straight.Straight, (straight.FarMerger,), new_bug=straight.BlindSpot),
    Driver(
        "IntersectionThree",
        junctions.Intersection,
        (
            junction_bugs.DropsFastCarsFromTheLeft,
            junction_bugs.ExpectsOncomingToWait,
            junction_bugs.ForgetsStandingCars,
        ),
        new_bug=junction_bugs.FixedGap,
    ),
    Driver(
        "RoundaboutTwo",
        junctions.Roundabout,
        (junction_bugs.FixedGap, junction_bugs.LooksStraightAhead),
        new_bug=junction_bugs.ForgetsStandingCars,
    ),
)
