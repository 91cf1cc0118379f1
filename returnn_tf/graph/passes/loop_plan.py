"""Which parts of a loop's body must run step by step. A function of plain data."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class LoopPlan(Generic[T]):
    before: list[T]  # these two are in an order in which they can be computed
    after: list[T]
    inside: frozenset[T]


def plan_loop(needs: Mapping[T, Collection[T]], pinned: Collection[T]) -> LoopPlan[T]:
    """`needs` includes the edges to the step before. What is on a cycle, pinned, or between such parts stays inside."""
    before = _peel(needs, pinned)
    moved = set(before)
    users: dict[T, list[T]] = {item: [] for item in needs if item not in moved}
    for item in users:
        for needed in needs[item]:
            if needed in users:
                users[needed].append(item)
    after = _peel(users, pinned)[::-1]
    return LoopPlan(before, after, frozenset(users) - set(after))


def _peel(waits_for: Mapping[T, Collection[T]], pinned: Collection[T]) -> list[T]:
    """Takes away the items that wait for nothing, again and again."""
    missing = {item: len(set(others)) for item, others in waits_for.items()}
    waiting: dict[T, list[T]] = {item: [] for item in waits_for}
    for item, others in waits_for.items():
        for other in set(others):
            waiting[other].append(item)
    free = [item for item, count in missing.items() if not count and item not in pinned]
    for item in free:
        for other in waiting[item]:
            missing[other] -= 1
            if not missing[other] and other not in pinned:
                free.append(other)
    return free
