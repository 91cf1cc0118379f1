# Every target sets up what it needs, in .venv. With PYTHON=/path/to/python it uses that environment as it is.
VENV := .venv
PYTHON ?= $(VENV)/bin/python
SETUP := $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/installed)
G2P := demos/g2p
MT := demos/translation
MT_WORK := $(MT)/work
MT_CONFIG = $(MT)/translation.config ++folder $(MT_WORK) $(SETTINGS)
# Imported once, and not by each of the conformance runner's processes.
PRELOAD := typeguard returnn_tf.cli returnn_tf.engine returnn_tf.backend.updates returnn_tf.datasets.dump \
	$(patsubst layers/%.py,returnn_tf.layers.%,$(wildcard layers/[a-z]*.py))

.PHONY: demo demo-translation test test-slow lint conformance

demo: $(G2P)/work/data/target.vocab.pkl $(G2P)/work/model/config | $(SETUP)
	$(PYTHON) rnn.py $(G2P)/g2p.config
	@rm -f $(G2P)/work/hypotheses.txt
	$(PYTHON) rnn.py $(G2P)/g2p.config ++task search
	@$(PYTHON) $(G2P)/report.py
	$(PYTHON) tools/compile_tf_graph.py $(G2P)/g2p.config --search 1 --output_file $(G2P)/work/graph.meta

demo-translation: $(MT_WORK)/bpe.model $(MT_WORK)/model/config | $(SETUP)
	@rm -f $(MT_WORK)/hypotheses.bpe $(MT_WORK)/translator.onnx
	$(PYTHON) rnn.py $(MT_CONFIG)
	$(PYTHON) rnn.py tool tf_avg_checkpoints --prefix $(MT_WORK)/model/net --num_last_checkpoints 3 --output_path $(MT_WORK)/mean
	$(PYTHON) rnn.py $(MT_CONFIG) ++load $(MT_WORK)/mean ++task search
	$(PYTHON) $(MT)/score.py $(MT_WORK)
	$(PYTHON) rnn.py tool get-attention-weights $(MT_CONFIG) ++load $(MT_WORK)/mean --data search_data --num_seqs 3 --dumpdir $(MT_WORK)/attention
	$(PYTHON) rnn.py export $(MT_CONFIG) ++load $(MT_WORK)/mean --search --format onnx --output $(MT_WORK)/translator.onnx
	$(PYTHON) $(MT)/serve.py $(MT_WORK) "Two children are playing with a dog on the beach."

test: | $(SETUP)
	$(PYTHON) -m compileall -q returnn_tf layers
	$(PYTHON) -m pytest -q -n auto -m "not slow"

test-slow: | $(SETUP)
	$(PYTHON) -m pytest -q -n auto -m slow

lint: | $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

conformance: | $(SETUP)
	$(PYTHON) -m compileall -q returnn_tf layers
	$(PYTHON) tests/conformance/run.py --preload $(PRELOAD)

$(VENV)/installed: setup.cfg
	python3 -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[test,lint]"
	@touch $@

$(G2P)/work/data/target.vocab.pkl: $(G2P)/prepare_cmudict.py | $(SETUP)
	$(PYTHON) $<

$(MT_WORK)/bpe.model: $(MT)/prepare_multi30k.py | $(SETUP)
	$(if $(MULTI30K),,$(error Name a clone of https://github.com/multi30k/dataset: make demo-translation MULTI30K=FOLDER))
	$(PYTHON) $< "$(MULTI30K)" --output $(@D)

# A model belongs to one version of its config. That of the version before is kept as model.old.
$(G2P)/work/model/config: $(G2P)/g2p.config
$(MT_WORK)/model/config: $(MT)/translation.config
$(G2P)/work/model/config $(MT_WORK)/model/config:
	@if [ -d $(@D) ]; then rm -rf $(@D).old; mv $(@D) $(@D).old; fi
	@mkdir -p $(@D) && cp $< $@
