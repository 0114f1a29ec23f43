"""The number of rollouts that a method may spend."""


class BudgetSpent(Exception):
    """A batch did not fit, so none of it ran. A method may let this escape: its last nominee stands."""


class Budget:
    def __init__(self, maximum: int) -> None:
        self._maximum = maximum
        self._charged = 0

    @property
    def maximum(self) -> int:
        return self._maximum

    @property
    def charged(self) -> int:
        return self._charged

    @property
    def remaining(self) -> int:
        return self._maximum - self._charged

    def reserve(self, rollouts: int) -> None:
        """Charge a whole batch, or none of it."""
        if rollouts > self.remaining:
            raise BudgetSpent(f"{rollouts} rollouts were asked for and {self.remaining} are left")
        self._charged += rollouts
