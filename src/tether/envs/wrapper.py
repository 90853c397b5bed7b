"""What a wrapper of a `VecEnv` passes through."""

import equinox as eqx

from tether.spec import VecEnv


class Wrapper(eqx.Module):
    env: VecEnv

    @property
    def copies(self) -> int:
        return self.env.copies

    @property
    def compiled(self) -> bool:
        return self.env.compiled

    def close(self) -> None:
        self.env.close()
