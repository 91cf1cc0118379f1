"""RETURNN's NumbersDict: a number for each stream, and perhaps one for all others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any


def _elementwise(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], NumbersDict]:
    """Where only one side has a number, the other counts as absent."""

    def combined(a: Any, b: Any) -> Any:
        return b if a is None else a if b is None else function(a, b)

    def method(left: Any, right: Any) -> NumbersDict:
        left, right = NumbersDict(left), NumbersDict(right)
        numbers = {key: combined(left.get(key), right.get(key)) for key in (*left, *right)}
        return NumbersDict(numbers_dict=numbers, broadcast_value=combined(left.value, right.value))

    return method


class NumbersDict(dict[str, Any]):
    def __init__(self, auto_convert: Any = None, numbers_dict: Any = None, broadcast_value: Any = None) -> None:
        if isinstance(auto_convert, Mapping):
            numbers_dict, broadcast_value = auto_convert, getattr(auto_convert, "value", None)
        elif auto_convert is not None:
            broadcast_value = auto_convert
        super().__init__(numbers_dict or {})
        self.value: Any = broadcast_value

    @classmethod
    def constant_like(cls, const_number: Any, numbers_dict: NumbersDict) -> NumbersDict:
        others = None if numbers_dict.value is None else const_number
        return cls(numbers_dict=dict.fromkeys(numbers_dict, const_number), broadcast_value=others)

    def __missing__(self, key: str) -> Any:
        if self.value is None:
            raise KeyError(key)
        return self.value

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, default if self.value is None else self.value)

    def copy(self) -> NumbersDict:
        return NumbersDict(self)

    def max_value(self) -> Any:
        return max(self._numbers())

    def min_value(self) -> Any:
        return min(self._numbers())

    def _numbers(self) -> list[Any]:
        return [*self.values(), *([] if self.value is None else [self.value])]

    def __eq__(self, other: object) -> bool:
        other = NumbersDict(other)
        return all(self.get(key) == other.get(key) for key in (*self, *other)) and (
            self.value == other.value or bool(self or other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None
    __add__ = __radd__ = _elementwise(operator.add)
    __mul__ = __rmul__ = _elementwise(operator.mul)
    __floordiv__, __truediv__ = _elementwise(operator.floordiv), _elementwise(operator.truediv)

    def __neg__(self) -> NumbersDict:
        negated = {key: -number for key, number in self.items()}
        return NumbersDict(numbers_dict=negated, broadcast_value=None if self.value is None else -self.value)

    def __sub__(self, other: Any) -> NumbersDict:
        return self + -NumbersDict(other)

    def __rsub__(self, other: Any) -> NumbersDict:
        return -self + other
