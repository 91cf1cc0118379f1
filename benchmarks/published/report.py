"""The figures of a survey, and the causes of its failures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from .catalogue import paper_of
from .trials import Outcome

Outcomes = Mapping[str, Mapping[str, Outcome]]  # by task, then by config


def eligible(outcomes: Outcomes) -> list[str]:
    """The configs that execute and use no feature of a fork."""
    return [name for name, outcome in outcomes["train"].items() if outcome.stage != "execute" and not outcome.fork_only]


def lines(outcomes: Outcomes) -> Iterator[str]:
    training, names = outcomes["train"], eligible(outcomes)
    executed = [name for name, outcome in training.items() if outcome.stage != "execute"]
    yield f"{len(training)} configs, of which {len(executed)} execute, and {len(names)} of those need no fork."
    for task, among in (("train", names), ("search", [name for name in names if training[name].has_search])):
        passed = [outcome for name in among if (outcome := outcomes[task].get(name)) and not outcome.error]
        lowered = [outcome for outcome in passed if outcome.stage == "lower"]
        covered = sum(outcome.is_covered for outcome in lowered)
        yield (
            f"{task}: of {len(among)}, {len(passed)} compile, and {len(lowered)} lower "
            f"({len(lowered) / max(len(among), 1):.1%}). Of those, {covered} are covered by the others."
        )
    papers = {paper_of(name) for name in names}
    stepped = {paper_of(name) for name, outcome in outcomes["step"].items() if not outcome.error}
    yield f"step: {len(stepped)} of {len(papers)} papers. Not: {', '.join(sorted(papers - stepped)) or 'none'}."
    for task, by_config in outcomes.items():
        causes = defaultdict(list)
        for name, outcome in by_config.items():
            if outcome.fork_only or outcome.error:
                causes[_cause(outcome)].append(name)
        for cause, failed in sorted(causes.items(), key=lambda item: -len(item[1])):
            yield f"\n{task}, {len(failed)} configs: {cause}\n    such as {min(failed, key=len)}"


def _cause(outcome: Outcome) -> str:
    if outcome.fork_only:
        return f"only a fork has {outcome.fork_only}"
    last_line = re.sub(r"^layer '.*?' ", "", (outcome.error or "").strip()).splitlines()[-1]
    return f"{outcome.stage}: {re.sub(r'[0-9]+', 'N', last_line)[:240]}"
