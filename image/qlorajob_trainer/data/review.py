"""Warns of what shows only in the dataset as a whole: held-out rows that are trained on, and lopsided shares."""

import hashlib
from collections.abc import Iterator

import numpy as np

from qlorajob.api.plan import Plan
from qlorajob_trainer.data import order
from qlorajob_trainer.data.examples import Data
from qlorajob_trainer.data.masks import Example

# KTO's authors advise a ratio between 1 and 4/3. Far from that, the model learns little more than the commoner label.
_MOST_IMBALANCE = 3


def warnings(plan: Plan, data: Data) -> Iterator[str]:
    yield from data.summary.warnings
    if data.held_out:
        yield from _overlap(data)
    yield from _unset_weights(data)
    if plan.objective.type == "kto":
        yield from _imbalance(plan, data)


def _overlap(data: Data) -> Iterator[str]:
    candidates = data.train.where(np.isin(data.train.token_sums, data.held_out.token_sums))
    trained = set(map(_digest, candidates))
    if seen := list(dict.fromkeys(example.location for example in data.held_out if _digest(example) in trained)):
        rows = f"{len(seen):,} of {data.rows_held_out:,} held-out rows (first: {seen[0]})"
        yield f"{rows} also occur in the training data, so the held-out loss looks better than it is."


def _digest(example: Example) -> bytes:
    return hashlib.blake2b(b"".join(each.tokens.tobytes() + _images(each) for each in example.sequences)).digest()[:16]


def _images(example: Example) -> bytes:
    return "".join(image.digest for image in example.images).encode()


def _unset_weights(data: Data) -> Iterator[str]:
    sizes = np.bincount(data.train.sources).tolist()
    sources = data.summary.sources[: len(sizes)]
    shares = np.array(order.weights_of(sizes, [source.weight for source in sources]))
    if len({source.weight is None for source in sources}) > 1:
        told = ", ".join(
            f"{share:.2%} spec.{each.field}" for share, each in zip(shares / shares.sum(), sources, strict=True)
        )
        yield f"A source without a weight has its number of rows for one, so the mixture is {told}."


def _imbalance(plan: Plan, data: Data) -> Iterator[str]:
    good = int(data.train.desirable.sum())
    bad, objective = len(data.train) - good, plan.objective
    weighed = good * (objective.desirable_weight or 1), bad * (objective.undesirable_weight or 1)
    counts = f"The training data has {good:,} desirable and {bad:,} undesirable answers"
    if not (good and bad):
        yield f"{counts}, and kto needs both kinds to learn a preference."
    elif max(weighed) > _MOST_IMBALANCE * min(weighed):
        field = "undesirableWeight" if good > bad else "desirableWeight"
        yield f"{counts}. To balance them, set only spec.objective.{field}, to {max(good, bad) / min(good, bad):.3g}."
