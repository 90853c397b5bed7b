"""A second set of faulty drivers, on which the analysis of causes was developed too."""

import junction_bugs_second as junction_bugs
import junctions
import straight
import straight_bugs_second as straight_bugs
from variants import Driver, define

DRIVERS = define(
    globals(),
    Driver(
        "SecondStraightThree",
        straight.Straight,
        (
            straight_bugs.BrakeCooldown,
            straight_bugs.AcceleratesBehindLeavingCar,
            straight_bugs.DropsOwnEcho,
        ),
        new_bug=straight_bugs.KeepsUpWithNeighbour,
    ),
    Driver(
        "SecondStraightTwo",
        straight.Straight,
        (straight_bugs.ReturnsOnATimer, straight_bugs.ShoulderClutter),
        new_bug=straight_bugs.AcceleratesBehindLeavingCar,
    ),
    Driver(
        "SecondIntersectionTwo",
        junctions.Intersection,
        (junction_bugs.RunsOutOfPatience, junction_bugs.ClaimsPriorityOverTheRight),
        new_bug=junction_bugs.PillarHidesTheLeft,
    ),
    Driver(
        "SecondRoundaboutOne",
        junctions.Roundabout,
        (junction_bugs.CrawlersAreClutter,),
        new_bug=junction_bugs.HoldsThrottleFromRest,
    ),
    Driver(
        "SecondHighwayEnvOne",
        junctions.Roundabout,
        (junction_bugs.HoldsThrottleFromRest,),
        new_bug=junction_bugs.CrawlersAreClutter,
        flags=("--simulator", "highway-env", "--minutes", "3"),
    ),
)
