"""Writes the files that OggZipDataset reads, from a folder of audio files or from a Bliss corpus."""

from __future__ import annotations

import hashlib
import io
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from returnn_tf.datasets.bliss import Segment, read_segments
from returnn_tf.datasets.extras import import_extra
from returnn_tf.datasets.rasr_cache import FeatureCache
from returnn_tf.datasets.reading import existing_file, numbered_entries, read_entries, read_text
from returnn_tf.datasets.sounds import check_same_rate, open_sound
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path
from returnn_tf.log import log

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")
# Segment times are rounded, so one may end this many seconds after its recording.
_END_TOLERANCE = 0.1
# libsndfile's Vorbis encoder takes stack space for all the samples of one call.
_SAMPLES_PER_WRITE = 2**14

Encoding = Literal["VORBIS", "OPUS", "copy", "none"]


class Utterance(NamedTuple):
    """`content` is an audio file of the type `suffix`, made from `source`. Without it, only the text is stored."""

    tag: str
    text: str
    duration: float
    source: object = None
    rate: int = 0
    suffix: str = ""
    content: bytes | None = None


class FrameGrid(NamedTuple):
    """Cuts audio to match the features in a cache: each frame gets equally many samples, around its middle."""

    cache: FeatureCache
    frame_rate: int
    sample_rate: int | None  # if given, all audio must have it

    def span(self, segment: str, rate: int, available: int, where: str) -> tuple[int, int]:
        """The first sample, and the number of samples."""
        if self.sample_rate not in (None, rate):
            raise UserError(f"{where}: the audio has {rate} Hz, but --raw_sample_rate is {self.sample_rate}.")
        if self.frame_rate < 1 or rate % self.frame_rate:
            raise UserError(f"{where}: {rate} Hz is no multiple of --feat_sample_rate {self.frame_rate}.")
        times, hop = self.cache.frame_times(segment), rate // self.frame_rate
        if not len(times):
            raise UserError(f"{where}: the feature cache has no frames for it.")
        if len(times) > 1 and abs((shift := times[1, 0] - times[0, 0]) * self.frame_rate - 1) > 0.01:
            raise UserError(f"{where}: its frames are {shift:.4g} s apart. Give their rate as --feat_sample_rate.")
        first, count = round(times[0].mean() * rate - hop / 2), len(times) * hop
        if first < 0 or first + count > available:
            raise UserError(f"{where}: its frames in the feature cache reach beyond the recording.")
        return first, count


def whole_file(tag: str, text: str, path: Path) -> Utterance:
    with open_sound(existing_file(path), path) as sound:
        duration, rate = sound.frames / sound.samplerate, sound.samplerate
    return Utterance(tag, text, duration, path, rate, path.suffix.lower(), path.read_bytes())


def write_oggzip(path: Path, utterances: Iterable[Utterance]) -> None:
    if path.suffix != ".zip":
        raise UserError(f"The name of the output, {path}, must end in .zip.")
    entries: dict[str, dict[str, object]] = {}
    first: Utterance | None = None
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{path.stem}/"), b"")
        for utterance in tqdm(utterances, unit=" seqs", disable=None):
            tag, first = utterance.tag, first or utterance
            if tag in entries:
                raise UserError(f"Two sequences are named {tag!r}. The second is from {utterance.source}.")
            check_same_rate(utterance.source, utterance.rate, first.source, first.rate)
            entries[tag] = {"seq_name": tag, "text": utterance.text, "duration": utterance.duration}
            if utterance.content is not None:
                # Sisyphus merges the folders of several archives, so a name must differ from those in all others.
                entries[tag]["file"] = file = hashlib.sha256(tag.encode()).hexdigest()[:24] + utterance.suffix
                archive.writestr(zipfile.ZipInfo(f"{path.stem}/{file}"), utterance.content)
        if not entries:
            raise UserError(f"There are no sequences to write to {path}.")
        listing = "".join(f"{entry!r},\n" for entry in entries.values())
        archive.writestr(zipfile.ZipInfo(f"{path.stem}.txt"), f"[\n{listing}]\n", zipfile.ZIP_DEFLATED)
    log.info(f"Wrote {len(entries)} sequences to {path}.")


def folder_utterances(folder: Path, transcripts: Path | None = None) -> Iterator[Utterance]:
    """The audio files under a folder, each tagged by its path without the suffix.

    The text is in NAME.txt beside each. Or `transcripts` selects the files, with a name and its text on each line.
    """
    files: dict[str, Path] = {}
    for path in sorted(existing_file(folder).rglob("*")):
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith("."):
            tag = bytes(path.relative_to(folder).with_suffix("")).decode(errors="replace")
            if files.setdefault(tag, path) != path:
                raise UserError(f"{files[tag]} and {path} would both get the tag {tag!r}. Remove one.")
    if not files:
        raise UserError(f"{folder} holds no audio files ({', '.join(AUDIO_SUFFIXES)}).")
    if transcripts is None:
        texts = {tag: read_text(existing_file(path.with_suffix(".txt"))) for tag, path in files.items()}
    else:
        texts = _read_transcripts(existing_file(transcripts), files, folder)
    if left_out := [path for tag, path in files.items() if tag not in texts]:
        log.warning(f"Warning: {len(left_out)} files have no transcript and are left out, such as {left_out[0]}.")
    return (whole_file(tag, " ".join(text.split()), files[tag]) for tag, text in texts.items())


def _read_transcripts(path: Path, files: dict[str, Path], folder: Path) -> dict[str, str]:
    tags = {name: tag for tag, file in files.items() for name in (tag, tag + file.suffix)}
    texts: dict[str, str] = {}
    for number, line in numbered_entries(path):
        # A name may hold spaces if a tab follows it.
        name = before_tab if (before_tab := line.split("\t")[0].strip()) in tags else line.split()[0]
        if name not in tags:
            raise UserError(f"{path}:{number}: {folder} has no audio file {name!r}. A line is a name, then its text.")
        if tags[name] in texts:
            raise UserError(f"{path}:{number}: {name!r} is listed twice.")
        texts[tags[name]] = line[len(name) :]
    return texts


def bliss_utterances(
    corpus: Path, encoding: Encoding = "VORBIS", subset: Path | None = None, grid: FrameGrid | None = None
) -> Iterator[Utterance]:
    """The segments of a corpus, or those that `subset` lists. "copy" takes each audio file as it is."""
    wanted = None if subset is None else set(read_entries(existing_file(subset)))
    segments = [segment for segment in read_segments(existing_file(corpus)) if wanted is None or segment.name in wanted]
    if wanted and (missing := wanted - {segment.name for segment in segments}):
        raise UserError(f"{subset} lists {min(missing)!r}, but {corpus} has no such segment.")
    return (_utterance(segment, corpus, encoding, grid) for segment in segments)


def _utterance(segment: Segment, corpus: Path, encoding: Encoding, grid: FrameGrid | None) -> Utterance:
    where = f"{corpus}, segment {segment.name}"
    if not 0 <= segment.start < segment.end:
        raise UserError(f"{where}: it starts at {segment.start} s and ends at {segment.end} s.")
    if encoding == "none" and segment.end < math.inf:
        return Utterance(segment.name, segment.text, segment.end - segment.start, corpus)
    if not segment.audio:
        raise UserError(f"{where}: its recording names no audio file.")
    path = existing_file(segment.audio if Path(segment.audio).exists() else corpus.parent / segment.audio)
    with open_sound(path, path, mono=segment.track is None) as sound:
        rate, length = sound.samplerate, sound.frames / sound.samplerate
        if length + _END_TOLERANCE < segment.end < math.inf or segment.start >= length:
            raise UserError(f"{where}: it lies from {segment.start} to {segment.end} s, but {path} lasts {length} s.")
        if not 0 <= (segment.track or 0) < sound.channels:
            raise UserError(f"{where}: {path} has no track {segment.track}.")
        duration = min(segment.end, length) - segment.start
        if encoding == "none":
            return Utterance(segment.name, segment.text, duration, corpus)
        if encoding == "copy":
            if duration < length - _END_TOLERANCE:
                raise UserError(f"{where}: it is only a part of {path}, so the file cannot be copied as it is.")
            return whole_file(segment.name, segment.text, path)
        first, count = round(segment.start * rate), round(duration * rate)
        if grid is not None:
            first, count = grid.span(segment.name, rate, sound.frames, where)
            duration = count / rate
        sound.seek(first)
        samples = sound.read(count, always_2d=True)[:, segment.track or 0]
        content, soundfile = io.BytesIO(), import_extra("soundfile", extra="audio")
        with soundfile.SoundFile(content, "w", rate, 1, format="OGG", subtype=encoding) as ogg:
            for start in range(0, len(samples), _SAMPLES_PER_WRITE):
                ogg.write(samples[start : start + _SAMPLES_PER_WRITE])
    return Utterance(segment.name, segment.text, duration, path, rate, ".ogg", content.getvalue())
