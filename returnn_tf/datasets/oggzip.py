"""OggZipDataset: NAME.zip holds the list NAME.txt, and the audio files in the folder NAME."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from returnn_tf.datasets.archives import Archive
from returnn_tf.datasets.audio import Recording, Recordings
from returnn_tf.datasets.reading import (
    FileName,
    decode_text,
    existing_file,
    existing_files,
    is_text,
    parse_literal,
    read_entries,
    some_files,
)
from returnn_tf.datasets.vocabulary import Vocabulary, open_vocabulary
from returnn_tf.errors import UserError, blame


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OggZipDataset(Recordings):
    path: FileName | list[FileName] | tuple[FileName, ...]
    targets: dict[str, Any] | Vocabulary | None
    targets_post_process: Callable[[str], str] | None = None
    segment_file: FileName | None = None
    content_name: str | None = None
    resolve_symlink_for_name: bool = False
    zip_audio_files_have_name_as_prefix: bool = True

    @cached_property
    def archives(self) -> list[Archive]:
        with blame(option="segment_file"):
            existing_files(self.segment_file or [])
        with blame(option="path"):
            return [Archive(path) for path in some_files(self.path)]

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        with blame(option="targets"):
            return None if self.targets is None else open_vocabulary(self.targets)

    @property
    def text_function(self) -> Callable[[str], str] | None:
        return self.targets_post_process

    def list_recordings(self) -> list[Recording]:
        rows = [row for number in range(len(self.archives)) for row in self._listed_in(number)]
        if not self.segment_file or not rows:
            return rows
        path = existing_file(self.segment_file)
        wanted = set(read_entries(path))
        if selected := [row for row in rows if row.tag in wanted]:
            return selected
        raise self.no_tag_is_listed(path, rows[0].tag)

    def _listed_in(self, number: int) -> Iterator[Recording]:
        archive = self.archives[number]
        name = self.content_name or (archive.path.resolve() if self.resolve_symlink_for_name else archive.path).stem
        if f"{name}.txt" not in (lists := archive.names(".txt")):
            mend = f"If it was renamed, set content_name to {lists[0].removesuffix('.txt')!r}." if lists else ""
            raise UserError(f"{archive.path} has no file {name}.txt, which lists the sequences. {mend}".strip())
        source = archive.path / f"{name}.txt"
        entries = parse_literal(decode_text(archive.open(f"{name}.txt"), source), source)
        if not isinstance(entries, list):
            raise UserError(f"{source} must hold a list of dicts.")
        folder = f"{name}/" if self.zip_audio_files_have_name_as_prefix else ""
        first_seen: dict[str, int] = {}
        for position, entry in enumerate(entries, 1):
            self._check(entry, f"{source}, entry {position}")
            tag = entry.get("seq_name") or entry["file"]
            if first_seen.setdefault(tag, position) != position:
                raise UserError(f"{source}: the entries {first_seen[tag]} and {position} are both named {tag!r}.")
            file = folder + (entry.get("file") or "")
            yield Recording(tag, entry.get("text") or "", number, file, int(100 * entry["duration"]))

    def _check(self, entry: Any, where: str) -> None:
        if not isinstance(entry, dict):
            raise UserError(f"{where} is not a dict.")
        needed = {"text": self.targets is not None, "file": self.audio is not None or not entry.get("seq_name")}
        for key in ("text", "file", "seq_name"):
            value = entry.get(key)
            if not (isinstance(value, str) and is_text(value)) and (needed.get(key) or value is not None):
                raise UserError(f"{where} needs text as its {key!r}, but has {value!r:.60}.")
        duration = entry.get("duration")
        if not isinstance(duration, (int, float)) or not 0 <= duration < 2**24:
            raise UserError(f"{where} needs seconds as its 'duration', but has {duration!r:.60}.")
