"""The state of a search, as config code reads it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_tf.compat.reading import Run
from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.errors import UserError
from returnn_tf.graph.value import Beam, Value

if TYPE_CHECKING:
    from returnn_tf.compat.layers import LayerView


@dataclass(frozen=True)
class SearchChoices:
    """A beam, or with `beam` None the one hypothesis that a decide layer kept."""

    run: Run
    key: Hashable
    beam: Beam | None
    scores: Value

    @property
    def beam_size(self) -> int:
        return int(self.beam.dim) if self.beam else 1

    @property
    def beam_scores(self) -> Tensor:
        return self._by_place("scores", self.scores)

    @property
    def src_beams(self) -> Tensor:
        if self.beam is None or self.beam.bare_sources is None:
            raise UserError("Only the beam of a choice in the same step has src_beams.")
        return self._by_place("sources", self.beam.bare_sources)

    def _by_place(self, role: str, x: Value) -> Tensor:
        """[B, beam], in this beam's own order."""
        view = self.run.view((self.key, role), lambda: replace(x, beam=None, live=()), f"the beam's {role}")
        return tf.reshape(view.placeholder, [-1, self.beam_size])


class SelectSearchSourcesLayer:
    @staticmethod
    def select_if_needed(layer: LayerView, search_choices: SearchChoices | None) -> LayerView:
        """The layer with a row for each hypothesis of that beam."""
        return layer if search_choices is None else layer.following(search_choices.beam)


def combine_scores(combine: Callable[..., Any], layer: LayerView) -> Tensor:
    """Calls `custom_score_combine`. The layer's sources are the five tensors below, then the explicit search sources.

    Only the first `filled` places of the beam hold a hypothesis, and the function sees no others.
    """
    views = [source.output for source in layer.sources]
    scores_in, scores_base, end_flags, t, filled = (view.placeholder for view in views[:5])
    vars(layer).update(explicit_search_sources=layer.sources[5:], sources=layer.sources[:1])
    places = views[0].batch_shape[1]
    scores = combine(
        layer=layer,
        scores_in=scores_in[:, :filled],
        scores_base=scores_base[:, :filled, None],
        end_flags=end_flags[:, :filled],
        t=t,
        batch_dim=views[0].get_batch_dim(),
        scores_beam_in=places,
        base_beam_in=filled,
    )
    return tf.pad(scores, [[0, 0], [0, places - tf.shape(scores)[1]], [0, 0]], constant_values=-np.inf)
