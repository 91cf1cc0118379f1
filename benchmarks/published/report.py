"""The figures of a survey, and the causes of its failures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .catalogue import paper_of
from .survey import Survey
from .trials import Outcome


def lines(survey: Survey) -> Iterator[str]:
    training, eligible = survey.outcomes["train"], survey.eligible("train")
    executed = sum(outcome.stage != "execute" for outcome in training.values())
    yield f"{len(training)} configs, of which {executed} execute, and {len(eligible)} of those need no fork."
    for task in ("train", "search"):
        among, passed, known = survey.eligible(task), survey.passed(task), survey.known_patterns(task)
        compiled = passed.keys() & among
        lowering = {name for name in compiled if known.issuperset(passed[name].patterns)}
        yield (
            f"{task}: of {len(among)}, {len(compiled)} compile and {len(lowering)} lower "
            f"({len(lowering) / max(len(among), 1):.1%}). {len(lowering & survey.lowered(task).keys())} were lowered "
            "themselves, and cover the others."
        )
    papers, stepped = set(map(paper_of, eligible)), set(map(paper_of, survey.passed("step")))
    yield f"step: {len(stepped)} of {len(papers)} papers. Not: {', '.join(sorted(papers - stepped)) or 'none'}."
    for task, by_config in survey.outcomes.items():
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
