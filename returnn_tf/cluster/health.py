"""Tells a worker that is stuck from one that is slow, or that waits for another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class Pulse:
    """What a worker's heartbeats have said. Time is counted in ticks, so that suspending a whole job does no harm."""

    steps: int = 0  # grows with all that its main thread gets done
    waits: bool = False  # for other workers
    silent_for: float = 0.0
    still_for: float = 0.0

    def beat(self, steps: int, waits: bool) -> None:
        self.silent_for, self.still_for = 0.0, self.still_for if steps == self.steps else 0.0
        self.steps, self.waits = steps, waits

    def tick(self, seconds: float) -> None:
        self.silent_for += seconds
        self.still_for += seconds


def find_fault(pulses: Mapping[int, Pulse], timeout: float) -> tuple[int, str] | None:
    """The rank to blame, and what it did. Work of any length is fine while nobody waits for it."""
    for rank, pulse in pulses.items():
        if pulse.silent_for > timeout:
            return rank, f"is frozen or cut off: it has given no sign of life for {timeout:g} s"
    still = {rank: pulse for rank, pulse in pulses.items() if pulse.still_for > timeout}
    if not any(pulse.waits for pulse in still.values()):
        return None
    for rank, pulse in still.items():
        if not pulse.waits:
            return rank, f"is stuck: it has kept the others waiting for {timeout:g} s, which is worker_timeout"
    if len(still) == len(pulses) and all(pulse.silent_for < timeout / 2 for pulse in pulses.values()):
        return 0, f"and all others have waited for a collective for {timeout:g} s, so their ports may be blocked"
    return None
