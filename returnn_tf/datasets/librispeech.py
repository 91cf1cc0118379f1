"""LibriSpeechCorpus: the layout in which LibriSpeech is published, zipped or not."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Literal

import numpy as np

from returnn_tf.datasets.archives import Archive
from returnn_tf.datasets.audio import Recording, Recordings
from returnn_tf.datasets.reading import decode_lines
from returnn_tf.datasets.vocabulary import Vocabulary, open_vocabulary
from returnn_tf.errors import UserError, blame, user_code

_LINE = re.compile(r"((\d+)-(\d+)-(\d+))(?:\s+(.*))?")
_VOCABULARY_CLASSES = {"bpe": "BytePairEncoding", "chars": "CharacterTargets"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LibriSpeechCorpus(Recordings):
    path: str | os.PathLike[str]
    prefix: str
    use_zip: bool = False
    use_ogg: bool = False
    targets: Literal["bpe", "chars"] | dict[str, Any] | Vocabulary | None = None
    bpe: dict[str, Any] | None = None
    chars: dict[str, Any] | None = None
    orth_post_process: Callable[[str], str] | None = None
    seq_tag_format: str = "%(subdir)s-%(speaker)i-%(chapter)i-%(seq)04i"

    filter_options: ClassVar[dict[str, Any]] = {**Recordings.filter_options, "subdirs": list[str] | None}

    @cached_property
    def archives(self) -> list[Archive]:
        pattern = f"{self.prefix}*.zip" if self.use_zip else f"{self.prefix}*"
        paths = [path for path in sorted(Path(self.path).glob(pattern)) if path.is_dir() != self.use_zip]
        if not paths:
            found = f"{Path(self.path).absolute()} has no {'file' if self.use_zip else 'folder'} {pattern}"
            raise UserError(f"{found}. Check path, prefix and use_zip.", option="path")
        return [Archive(path) for path in paths]

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        given = [name for name in _VOCABULARY_CLASSES if getattr(self, name) is not None]
        if isinstance(self.targets, str):
            if self.targets not in given:
                raise UserError(f"The option {self.targets} is missing, which targets names.", option="targets")
            given = [self.targets]
        elif self.targets is not None:
            given.append("targets")
        if len(given) > 1:
            raise UserError(f"Give only one of {' and '.join(given)}.", option=given[0])
        for name in given:
            with blame(option=name):
                options = getattr(self, name)
                return open_vocabulary(
                    options if name == "targets" else {"class": _VOCABULARY_CLASSES[name], **options}
                )
        return None

    @property
    def text_function(self) -> Callable[[str], str] | None:
        return self.orth_post_process

    def list_recordings(self) -> list[Recording]:
        rows: dict[tuple[str, int, int, int], Recording] = {}
        for number, archive in enumerate(self.archives):
            if not (transcripts := archive.names(".trans.txt")):
                raise UserError(f"{archive.path} has no transcripts, which are named SPEAKER-CHAPTER.trans.txt.")
            for name in transcripts:
                for where, key, row in self._transcribed(number, PurePosixPath(name)):
                    if rows.setdefault(key, row) is not row:
                        raise UserError(f"{where}: {row.tag} is listed twice.")
        return [rows[key] for key in sorted(rows)]

    def _transcribed(self, number: int, name: PurePosixPath) -> Iterator[tuple[str, Any, Recording]]:
        archive = self.archives[number]
        source = archive.path / name
        for position, line in enumerate(decode_lines(archive.open(str(name)), source), 1):
            if not line.strip():
                continue
            if not (match := _LINE.fullmatch(line.strip())):
                raise UserError(f"{source}:{position}: a line is SPEAKER-CHAPTER-NUMBER and text, not {line!r:.60}.")
            key = (source.parents[2].name, *map(int, match.group(2, 3, 4)))
            with user_code():
                tag = self.seq_tag_format % dict(zip(("subdir", "speaker", "chapter", "seq"), key, strict=True))
            text, file = match[5] or "", name.with_name(f"{match[1]}.flac{'.ogg' * self.use_ogg}")
            yield f"{source}:{position}", key, Recording(tag, text, number, str(file), len(text))

    def filtered(self, order: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        if options.get("subdirs") is not None:
            order = order[np.array([file.parents[2].name in options["subdirs"] for file in self.files(order)], bool)]
        return super().filtered(order, options)
