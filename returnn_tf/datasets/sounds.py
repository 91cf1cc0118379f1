"""Opens audio files."""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from returnn_tf.datasets.extras import import_extra
from returnn_tf.errors import UserError
from returnn_tf.log import log

MAX_SAMPLES = 2**31
# A WAV file that was written to a pipe claims about 2 or 4 GiB.
_SIZE_OF_A_STREAM = 0x7FFF0000


@contextmanager
def open_sound(source: Path | io.BytesIO, name: object, *, mono: bool = True) -> Iterator[Any]:
    """A soundfile.SoundFile that has samples."""
    soundfile = import_extra("soundfile", extra="audio")
    try:
        with soundfile.SoundFile(os.fsencode(source) if isinstance(source, Path) else source) as sound:
            if mono and sound.channels != 1:
                raise UserError(f"{name} has {sound.channels} channels. Convert it to mono.")
            if not sound.frames:
                raise UserError(f"{name} has no samples.")
            if sound.frames > MAX_SAMPLES:
                raise UserError(f"{name} does not state its length, or is too long. Encode it again, not to a pipe.")
            if _seems_cut_short(sound.extra_info):
                _warn_once(f"Warning: {name} seems cut short. Only {sound.frames / sound.samplerate:g} s can be read.")
            yield sound
    except soundfile.LibsndfileError as error:
        cause = error.error_string or "It is damaged or cut short."
        raise UserError(f"Cannot read {name} as audio: {cause}") from None


def check_same_rate(name: object, rate: int, other: object, other_rate: int) -> None:
    if rate != other_rate:
        raise UserError(f"{name} has {rate} samples a second, but {other} has {other_rate}. Resample to one rate.")


def _seems_cut_short(report: str) -> bool:
    """libsndfile reads what is there of WAV and Ogg, and only notes the rest. Some encoders cause the same notes."""
    if sizes := re.search(r"^data : (\d+) \(should be (\d+)\)", report, re.MULTILINE):
        return int(sizes[2]) < int(sizes[1]) < _SIZE_OF_A_STREAM
    return "Junk after the last page" in report or "lacks an end-of-stream bit" in report


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
