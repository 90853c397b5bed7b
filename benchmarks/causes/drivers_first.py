"""The faulty drivers that were written before the analysis of causes."""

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
)
