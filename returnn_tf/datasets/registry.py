"""Makes datasets from what a config says."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from returnn_tf.config import Config
from returnn_tf.datasets.base import WHOLE, Dataset, Shard
from returnn_tf.datasets.custom import MapDatasetBase
from returnn_tf.errors import Place, UserError, blame, suggest, user_code
from returnn_tf.options import from_options

# Class -> its module, which is imported when a config names the class.
CLASSES = {
    "AnythingDataset": "generated",
    "CombinedDataset": "combined",
    "ConcatDataset": "combined",
    "ConcatSeqsDataset": "combined",
    "CopyTaskDataset": "generated",
    "DistributeFilesDataset": "distribute",
    "DummyDataset": "generated",
    "HDFDataset": "hdf",
    "LibriSpeechCorpus": "librispeech",
    "LmDataset": "lm",
    "MapDatasetWrapper": "custom",
    "MetaDataset": "meta",
    "MultiProcDataset": "wrappers",
    "OggZipDataset": "oggzip",
    "PostprocessingDataset": "wrappers",
    "StaticDataset": "static",
    "Task12AXDataset": "generated",
    "TaskNumberBaseConvertDataset": "generated",
    "TranslationDataset": "translation",
}
_REFUSED = dict.fromkeys(
    """BlissDataset ChunkShuffleDataset ClusteringDataset ConfusionNetworkDataset DatasetWithTimeContext
    DummyDatasetMultipleDataKeys DummyDatasetMultipleSequenceLength DummyGenericDataset Enwik8Corpus ExternSprintDataset
    HuggingFaceDataset MegatronDataset MultiEpochDataset NemoSpeechDataset NextGenHDFDataset
    NltkTimitDataset NumpyDumpDataset RawWavDataset SiameseHDFDataset SingleStreamPipeDataset SprintCacheDataset
    StereoDataset StereoHdfDataset TaskEpisodicCopyDataset TaskVariableAssignmentDataset TaskXmlModelingDataset
    TextDictDataset TimitDataset TranslationFactorsDataset VariableDataset""".split()  # noqa: SIM905
)
# Options of RETURNN's datasets that change no result.
_WITHOUT_EFFECT = {"estimated_num_seqs", "use_cache_manager", "cache_byte_size"}
# Options that are supported only at the value that turns them off. A config may set them for all its datasets.
_TURNED_OFF = {"window": 1, "context_window": 0, "shuffle_frames_of_nseqs": 0, "chunking_variance": 0}


def open_dataset(
    spec: Any, *, name: str, config: Config, default_ordering: str = "default", seeded_for: Shard = WHOLE
) -> Dataset:
    """The dataset of the setting `name`. Its options are checked and its files are found, but no data is read."""
    for key, off in _TURNED_OFF.items():
        with blame(Place.setting(key)):
            _require_off(key, config.typed_value(key), off)
    with blame(Place(f"dataset {name}", (name,))):
        if isinstance(spec, str) and spec.startswith("config:"):
            with user_code():
                spec = eval(spec.removeprefix("config:"), config.typed_dict)
        dataset = make_dataset(spec, name).seeded_for(seeded_for).with_default_ordering(default_ordering)
        if not dataset.streams:
            raise UserError("The dataset has no streams.")
    return dataset


def make_dataset(spec: Any, name: str) -> Dataset:
    if callable(spec):
        with user_code():
            spec = spec()
    if isinstance(spec, Dataset):
        return spec
    if isinstance(spec, MapDatasetBase):
        spec = {"class": "MapDatasetWrapper", "map_dataset": spec}
    if isinstance(spec, str):
        spec = _from_text(spec.strip())
    if not isinstance(spec, Mapping) or "class" not in spec:
        found = "has no key 'class'" if isinstance(spec, Mapping) else f"is {spec!r:.60}"
        raise UserError(f'A dataset is a dict such as {{"class": "HDFDataset", "files": [...]}}, but {name} {found}.')
    cls = _find_class(spec["class"])
    dropped = ("class", *_WITHOUT_EFFECT, *cls.without_effect)
    options = {"name": name, **{key: value for key, value in spec.items() if key not in dropped}}
    for key, off in _TURNED_OFF.items():
        _require_off(key, options.pop(key, None), off)
    return from_options(cls, options)


def _from_text(text: str) -> Any:
    if not text.startswith("{"):
        return {"class": "HDFDataset", "files": [name.strip() for name in text.split(",") if name.strip()]}
    with user_code():
        return eval(text, {})  # a setting or an argument, which is code like the rest of a config


def _require_off(key: str, value: Any, off: int) -> None:
    if value and str(value) != str(off):
        raise UserError(f"RETURNN has the option {key}, but it is not supported here. Remove it.", option=key)


def _find_class(name: Any) -> type[Dataset]:
    if str(name) in _REFUSED:
        mend = "Write the data to an HDF file with RETURNN's hdf_dump.py, and read that with HDFDataset."
        raise UserError(f"RETURNN has the dataset {name}, but it is not supported here. {mend}", option="class")
    if str(name) not in CLASSES:
        raise UserError(f"There is no dataset class {name!r}. {suggest(name, CLASSES)}", option="class")
    return getattr(importlib.import_module(f"returnn_tf.datasets.{CLASSES[name]}"), name)
