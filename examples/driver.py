"""A short, plausible highway driver with a flaw for `tether stress` to find.

It reads highway-env's default Kinematics observation: five rows of (presence, x, y, vx, vy),
scaled to [-1, 1]. The first row is this car, and the others are relative to it.

    tether stress examples/driver.py:drive
"""

LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
LANES, LANE_WIDTH = 3, 4.0


def drive(observation):
    (_, _, own_y, own_speed, _), *rows = observation.tolist()
    lane, speed = round(own_y * 12 / LANE_WIDTH), own_speed * 80
    cars = [(x * 200, round((own_y + y) * 12 / LANE_WIDTH)) for there, x, y, *_ in rows if there]

    def is_clear(which, behind_m=10):
        """Whether a lane has 1.2 s of room ahead, and some behind."""
        return not any(other == which and -behind_m < ahead < 1.2 * speed for ahead, other in cars)

    if is_clear(lane, behind_m=0):
        return FASTER
    # The flaw: it swerves instead of braking, and trusts a lane that is free now to stay free.
    # Cars ahead that change lane when it does keep it weaving towards them at full speed.
    if lane > 0 and is_clear(lane - 1):
        return LEFT
    if lane < LANES - 1 and is_clear(lane + 1):
        return RIGHT
    return SLOWER
