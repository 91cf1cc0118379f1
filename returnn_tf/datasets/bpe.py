"""Byte-pair encoding (Sennrich et al., 2016), with the code files of subword-nmt."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterator
from pathlib import Path

from returnn_tf.datasets.reading import numbered_entries
from returnn_tf.errors import UserError

_END, _MORE = "</w>", "@@"
_CACHED_WORDS = 2**17


class Merges:
    """Splits text into pieces, as far as possible into those that are `known`."""

    def __init__(self, path: Path, known: Container[str]) -> None:
        self._known, self._end_is_attached = known, False
        self._ranks: dict[tuple[str, str], int] = {}
        for position, (number, line) in enumerate(numbered_entries(path)):
            fields = line.split()
            if position == 0 and line.startswith("#version:"):
                self._end_is_attached = line.removeprefix("#version:").strip() != "0.1"
            elif len(fields) == 2:
                self._ranks.setdefault((fields[0], fields[1]), position)
            else:
                raise UserError(f"{path}:{number}: a BPE code is two symbols, but the line is {line!r:.60}.")
        if not self._ranks:
            raise UserError(f"{path} has no BPE codes.")
        self._pairs = {left + right: (left, right) for left, right in self._ranks}
        self._split_word = functools.lru_cache(_CACHED_WORDS)(self._pieces)

    def split(self, text: str) -> Iterator[str]:
        """A category such as `$number`, and a `{ ... }` after it, stay whole."""
        after_category = in_braces = False
        for word in text.split():
            is_category = word.startswith("$") and len(word) > 1
            in_braces = in_braces or (after_category and word.startswith("{"))
            yield from (word,) if is_category or in_braces else self._split_word(word)
            after_category, in_braces = is_category, in_braces and not word.endswith("}")

    def _pieces(self, word: str) -> tuple[str, ...]:
        symbols = [*word[:-1], word[-1] + _END] if self._end_is_attached else [*word, _END]
        while pairs := [pair for pair in itertools.pairwise(symbols) if pair in self._ranks]:
            symbols = _merged(symbols, min(pairs, key=self._ranks.__getitem__))
        *inner, last = symbols[:-1] if symbols[-1] == _END else symbols
        pieces = [piece for symbol in inner for piece in self._known_parts(symbol, final=False)]
        return (*pieces, *self._known_parts(last.removesuffix(_END), final=True))

    def _known_parts(self, symbol: str, *, final: bool) -> list[str]:
        """Undoes merges until the vocabulary has each piece, or the piece is no merge."""
        piece, pair = (symbol, self._pairs.get(symbol + _END)) if final else (symbol + _MORE, self._pairs.get(symbol))
        if final and (pair is None or pair[1] == _END) and not self._end_is_attached:
            pair = self._pairs.get(symbol)
        if piece in self._known or pair is None:
            return [piece]
        left, right = pair
        return self._known_parts(left, final=False) + self._known_parts(right.removesuffix(_END), final=final)


def _merged(symbols: list[str], pair: tuple[str, str]) -> list[str]:
    merged, position = [], 0
    while position < len(symbols):
        width = 2 if tuple(symbols[position : position + 2]) == pair else 1
        merged.append("".join(symbols[position : position + width]))
        position += width
    return merged
