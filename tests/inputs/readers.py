"""Every kind of file that users hand in: a sound sample, and a function that reads it to plain values."""

import gzip
import pickle
import zipfile
from collections import namedtuple

import numpy as np

from returnn_tf.config import load_config
from returnn_tf.config.locate import format_error
from returnn_tf.datasets import open_vocabulary
from returnn_tf.datasets.bliss import read_segments
from returnn_tf.datasets.features import AudioFeatures
from returnn_tf.datasets.packing import folder_utterances
from returnn_tf.datasets.reading import read_text
from returnn_tf.engine.curves import draw_curves
from returnn_tf.engine.score_file import EpochData, parse_history
from returnn_tf.engine.state import State, read_state, write_state
from returnn_tf.errors import Place, UserError
from tests.datasets.corpora import column, counting, dataset, hdf, noise, saved, sound, tags, zipped

# `sample` is text, bytes, or a function that writes to a path. `is_checked` formats notice that they are cut short.
Reader = namedtuple("Reader", "file sample read is_checked")
READERS = {}

WORDS = {"UNK": 0, "a": 1, "café": 2, "</s>": 3}
LISTING = (
    "[\n{'file': '0.wav', 'text': 'a café', 'duration': 0.5, 'seq_name': 'größe/1'},\n"
    '{"file": "1.wav", "text": "a", "duration": 2},\n]\n'
)
SOUNDS = {f"a/{n}.wav": sound(noise(20, seed=n)) for n in range(2)}


def reader(file, sample, *, is_checked=False):
    def register(read):
        READERS[file] = Reader(file, sample, read, is_checked)
        return read

    return register


def sample_of(file, folder):
    sample = READERS[file].sample
    if callable(sample):
        sample(folder / file)
        return (folder / file).read_bytes()
    return sample.encode() if isinstance(sample, str) else sample


def read(file, content, folder):
    saved(folder / file, content)
    return READERS[file].read(folder / file)


def everything(spec):
    """Also uses what was read, as the tasks do."""
    data = dataset(spec, seq_ordering="sorted")
    rows = [(x.tag.encode(), {key: array.tolist() for key, array in x.data.items()}) for x in data.epoch(1)]
    return rows, {key: str(stream) for key, stream in data.streams.items()}


@reader("lines.config", "# für später\nmodel größe/net\nrates 0.5, 0.25  # two\nadam true\n")
@reader("json.config", '// für später\n{"model": "größe/net", /* a */\n"rates": [0.5, 0.25],\n"adam": true}\n')
def config(path):
    loaded = load_config([path])
    format_error(UserError("Wrong.", place=Place.setting("adam")), loaded.files)
    return loaded.typed_dict


@reader("labels.txt", "\n".join(WORDS) + "\n")
@reader("vocab.py", f"{WORDS}\n".replace(", ", ",\n"))
@reader("vocab.json", '{"UNK": 0, "a": 1, "café": 2, "</s>": 3}\n', is_checked=True)
@reader("vocab.pkl", pickle.dumps(WORDS, 2), is_checked=True)
@reader("vocab.txt.gz", gzip.compress("\n".join(WORDS).encode(), mtime=0), is_checked=True)
def vocabulary(path):
    vocab = open_vocabulary({"vocab_file": path})
    return vocab.encode("a café zebra"), vocab.decode(range(len(vocab))).encode()


@reader("codes.txt", "#version: 0.2\nl o\nlo w</w>\né r</w>\nlo w\n")
def bpe(path):
    vocab = open_vocabulary({"bpe_file": path, "labels": ["UNK", "low", "low@@", "ér", "lo@@"]})
    return vocab.encode("low lowér lol </w> w")


@reader("symbols.txt", "UNK 0\na 1\ncafé 2\n[END] 3\n")
def symbols(path):
    corpus = saved(path.with_name("corpus"), "a café\n")
    return column({"class": "LmDataset", "corpus_file": corpus, "orth_symbols_map_file": path, "word_based": True})


@reader("corpus.txt", "a café\ncafé a a\n")
def corpus(path):
    return everything({"class": "LmDataset", "corpus_file": path, "orth_vocab": {"labels": list(WORDS)}})


@reader("source.txt", "a café\ncafé a a\n")
def translation(path):
    for name, content in {"target.txt": "a\na\n", "source.vocab.pkl": WORDS, "target.vocab.pkl": WORDS}.items():
        saved(path.with_name(name), content)
    return everything({"class": "TranslationDataset", "path": path.parent, "file_postfix": "txt"})


@reader("tags.txt", "seq-2\nseq-0\n")
def tag_list(path):
    return tags(counting([1, 2, 3]), seq_list_filter_file=path)


@reader("lengths.json", '{"seq-0": 7, "seq-1": {"data": 2}, "seq-2": 5}\n', is_checked=True)
def lengths(path):
    return tags(counting([1, 2, 3]), seq_ordering="sorted", seq_order_seq_lens_file=path)


@reader("means.txt", "-1.5\n2e-3\n1000.25\n")
def means(path):
    features = AudioFeatures(num_feature_filters=3, norm_mean=path)
    return features(noise(200), 8000, "tag", None).tolist()


@reader("transcripts.txt", "0 a café\n1.wav\ta\n")
def transcripts(path):
    for name, content in SOUNDS.items():
        saved(path.parent / name, content)
    return [(utterance.tag, utterance.text) for utterance in folder_utterances(path.parent / "a", path)]


@reader(
    "corpus.xml",
    '<?xml version="1.0" encoding="UTF-8"?>\n<corpus name="c">\n<recording name="größe" audio="a.wav">\n'
    '<segment name="1" start="0.5" end="2"><orth>a café</orth></segment>\n</recording>\n</corpus>\n',
    is_checked=True,
)
def bliss(path):
    return list(read_segments(path))


@reader(
    "scores.txt",
    "{\n1: EpochData(learningRate=0.1, error={\n':meta:x': 'y',\n'dev_score': np.float32(2.5),\n"
    "'train_error': nan,\n}),\n2: EpochData(learningRate=0.05, error={\n}),\n}\n",
)
def scores(path):
    history = parse_history(read_text(path), path)
    return repr(history), history and draw_curves(history)


def recordings(path, **options):
    spec = {"class": "OggZipDataset", "path": path, "content_name": "a", "audio": {"features": "raw"}}
    return everything(spec | {"targets": {"labels": list(WORDS)}} | options)


@reader("listing.txt", LISTING, is_checked=True)
def listing(path):
    return recordings(zipped(path.with_name("a.zip"), {"a.txt": path.read_bytes(), **SOUNDS}))


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.txt"), LISTING, zipfile.ZIP_DEFLATED)
        for name, content in SOUNDS.items():
            archive.writestr(zipfile.ZipInfo(name), content)


reader("sounds.zip", write_zip, is_checked=True)(recordings)


@reader("sound.wav", sound(noise(300)), is_checked=True)
@reader("sound.flac", sound(noise(9000), kind="FLAC"), is_checked=True)
@reader("sound.ogg", sound(noise(30000), kind="OGG"), is_checked=True)
def audio(path):
    return recordings(zipped(path.with_name("a.zip"), {"a.txt": LISTING, **SOUNDS, "a/0.wav": path.read_bytes()}))


@reader("data.hdf", lambda path: hdf(path, {"größe": [1, 2], "b": [3]}), is_checked=True)
def hdf_dataset(path):
    return everything({"class": "HDFDataset", "files": [path]})


STATE = State(3, 7, history={2: EpochData(0.1, {"dev_score": 2.0})}, optimizer={"a/W/Adam/m": np.arange(3.0)})


@reader("net.state.npz", lambda path: write_state(path, STATE), is_checked=True)
def state(path):
    return repr(read_state(path))
