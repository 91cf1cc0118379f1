# Every target sets up what it needs, in .venv. With PYTHON=/path/to/python it uses that environment as it is.
VENV := .venv
PYTHON ?= $(VENV)/bin/python
SETUP := $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/installed)
G2P := demos/g2p
# Imported once, and not by each of the conformance runner's processes.
PRELOAD := typeguard returnn_tf.cli returnn_tf.engine returnn_tf.backend.updates returnn_tf.datasets.dump \
	$(patsubst layers/%.py,returnn_tf.layers.%,$(wildcard layers/[a-z]*.py))

.PHONY: demo test test-slow lint conformance

demo: $(G2P)/work/data/target.vocab.pkl $(G2P)/work/model/config | $(SETUP)
	$(PYTHON) rnn.py $(G2P)/g2p.config
	@rm -f $(G2P)/work/hypotheses.txt
	$(PYTHON) rnn.py $(G2P)/g2p.config ++task search
	@$(PYTHON) $(G2P)/report.py
	$(PYTHON) tools/compile_tf_graph.py $(G2P)/g2p.config --search 1 --output_file $(G2P)/work/graph.meta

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
	$(VENV)/bin/python -m pip install --quiet --editable ".[demo,test,lint]"
	@touch $@

$(G2P)/work/data/target.vocab.pkl: $(G2P)/prepare_cmudict.py | $(SETUP)
	$(PYTHON) $<

# The model belongs to one version of the config. That of the version before is kept as model.old.
$(G2P)/work/model/config: $(G2P)/g2p.config
	@if [ -d $(@D) ]; then rm -rf $(@D).old; mv $(@D) $(@D).old; fi
	@mkdir -p $(@D) && cp $< $@
