"""Checks that the objective, the evaluation, the data's sources and the starting adapter fit together."""

from collections import Counter
from collections.abc import Iterator

from qlorajob.api.locations import Dataset, DataSource
from qlorajob.api.spec import Evaluation, Objective, Spec
from qlorajob.planning import addresses
from qlorajob.planning.findings import Finding

_OBJECTIVES_OF_COLUMN = {"chosen": ("dpo", "orpo"), "rejected": ("dpo", "orpo"), "label": ("kto",)}
_WRITTEN_FOLDERS = ("adapter", "checkpoints", "gguf", "merged")


def check(spec: Spec) -> Iterator[Finding]:
    """Yield every such finding."""
    yield from _own_output(spec)
    if spec.script:
        yield from _beside_a_script(spec)
        return
    objective = spec.objective or Objective()
    yield from _objective(objective)
    yield from _evaluation(spec.evaluation or Evaluation(), spec.dataset)
    yield from _tokens((spec.model and spec.model.add_tokens) or [])
    if spec.dataset:
        yield from _dataset(spec.dataset, objective)


def _own_output(spec: Spec) -> Iterator[Finding]:
    if not (spec.model and spec.model.adapter and spec.output):
        return
    adapter = addresses.address_in(spec.model.to_wire(), "adapter")
    paths = (place.path_to(adapter) for place in addresses.written_by(spec.output.to_wire()) if adapter)
    if any(path is not None and (not path or path[0] in _WRITTEN_FOLDERS) for path in paths):
        problem = "lies in this job's own output or published copy, which the training would overwrite"
        yield Finding("spec.model.adapter", f"{problem}: write to another place. A job resumes without this field")


def _beside_a_script(spec: Spec) -> Iterator[Finding]:
    settings = {
        "objective": spec.objective,
        "evaluation": spec.evaluation,
        "model.addTokens": spec.model and spec.model.add_tokens,
        **{f"dataset.{name}": getattr(spec.dataset, name, None) for name in ("weight", "mix", "eval")},
    }
    for path, value in settings.items():
        if value is not None:
            yield Finding(f"spec.{path}", "is the built-in trainer's, and spec.script replaces it")


def _objective(objective: Objective) -> Iterator[Finding]:
    if objective.beta is not None and objective.type == "sft":
        yield Finding("spec.objective.beta", "has no effect under sft: set spec.objective.type to dpo, kto or orpo")
    weights = {"desirableWeight": objective.desirable_weight, "undesirableWeight": objective.undesirable_weight}
    for name, weight in weights.items():
        if weight is not None and objective.type != "kto":
            yield Finding(f"spec.objective.{name}", f"has no effect under {objective.type}, as only kto has labels")


def _evaluation(evaluation: Evaluation, dataset: Dataset | None) -> Iterator[Finding]:
    settings = {"everySteps": evaluation.every_steps, "patience": evaluation.patience, "keepBest": evaluation.keep_best}
    for path in (f"spec.evaluation.{name}" for name, value in settings.items() if value):
        if evaluation.every_steps is None:
            yield Finding(path, "needs spec.evaluation.everySteps, which says when the held-out loss is measured")
        if dataset and not (dataset.eval_fraction or dataset.eval):
            yield Finding(path, "needs held-out rows: set spec.dataset.eval, or spec.dataset.evalFraction above 0")


def _tokens(tokens: list[str]) -> Iterator[Finding]:
    seen = Counter[str]()
    for index, token in enumerate(tokens):
        seen[token] += 1
        if token.isspace():
            yield Finding(f"spec.model.addTokens[{index}]", "is blank: a token needs more than white space")
        elif seen[token] == 2:
            yield Finding(f"spec.model.addTokens[{index}]", f"repeats {token!r}: list each token once")


def _dataset(dataset: Dataset, objective: Objective) -> Iterator[Finding]:
    # The API server fills in the default, so it cannot be told from a value that was written.
    if dataset.eval and dataset.eval_fraction not in (0, Dataset.model_fields["eval_fraction"].default):
        yield Finding("spec.dataset.evalFraction", "cannot be set with spec.dataset.eval, which has the held-out rows")
    if dataset.weight is not None and not dataset.mix:
        yield Finding(
            "spec.dataset.weight", "has no effect without spec.dataset.mix, whose sources it is weighed against"
        )
    # What `dataset.eval` inherits is reported once, where it is written.
    for path, source in (dataset.sources() | ({"dataset.eval": dataset.eval} if dataset.eval else {})).items():
        yield from _rows(f"spec.{path}", source, objective.type)


def _rows(path: str, source: DataSource, objective: str) -> Iterator[Finding]:
    if source.format == "text" and objective != "sft":
        message = f"text has no answers for {objective} to compare: use auto, or set spec.objective.type to sft"
        yield Finding(f"{path}.format", message, depends_on="objective")
    for column, objectives in _OBJECTIVES_OF_COLUMN.items():
        if getattr(source.columns, column) and objective not in objectives:
            message = f"has no effect under {objective}: set spec.objective.type to {' or '.join(objectives)}"
            yield Finding(f"{path}.columns.{column}", message, depends_on="objective")
