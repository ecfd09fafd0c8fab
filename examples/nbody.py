"""One step of gravitating bodies, all pairs. Positions and velocities have the shape (3, bodies)."""

from typing import Annotated

import numpy as np

import accelc

# The ranges rule out invalid operations, which MN-Core would otherwise have to check for.
Vectors = Annotated[np.ndarray, accelc.Spec((3, 512), "float32", range=(-1e6, 1e6))]
Masses = Annotated[np.ndarray, accelc.Spec((512,), "float32", range=(0, 1e6))]


@accelc.kernel
def nbody(position: Vectors, velocity: Vectors, mass: Masses, dt=1e-3, softening=0.1):
    gaps = [axis[None, :] - axis[:, None] for axis in position]
    closeness = 1 / np.sqrt(sum(gap * gap for gap in gaps) + softening**2)
    pull = mass * closeness**3
    velocity = velocity + dt * np.stack([(gap * pull).sum(axis=1) for gap in gaps])
    return position + dt * velocity, velocity
