"""Chooses the tokens whose rows of the embedding and the head are trained."""

from typing import Any

from qlorajob_trainer.data.rows import listed
from qlorajob_trainer.models import starting_weights, token_rows
from qlorajob_trainer.models.tables import Tables
from qlorajob_trainer.models.token_rows import TokenRows
from qlorajob_trainer.preflight.setup import Setup


def choose(setup: Setup, model: Any, resumed: TokenRows | None) -> TokenRows:
    """Return the rows of added tokens, of the starting adapter and of untrained tokens, and warn of the last.

    A resumed training keeps the rows that it began with.
    """
    summary, base = setup.data.summary, setup.base
    # An image's features take the place of its tokens' rows, which are therefore never trained.
    left_out = {getattr(model.config, "image_token_id", None), *base.new_tokens}
    used = [token for token in summary.added_tokens if token not in left_out]
    found = setup.group.broadcast(token_rows.untrained(model, setup.plan.lora, used, summary.supervised_added_tokens))
    rows, needed = found, dict[str, set[int]]()
    if base.adapter or base.new_tokens:
        needed = starting_weights.rows_needed(model, base)
        wanted = {name: tokens.union(found.get(name, ())) for name, tokens in needed.items()}
        field = "spec.model.addTokens" if base.new_tokens else "spec.model.adapter"
        rows = Tables.of(model).arranged(wanted, setup.plan.lora, field)
    rows = rows if resumed is None else resumed
    _warn_of_untrained(setup, rows, found, needed)
    _warn_of_unused(setup)
    return rows


def _warn_of_untrained(setup: Setup, rows: TokenRows, found: TokenRows, needed: dict[str, set[int]]) -> None:
    explained = set[int]().union(*needed.values())
    trained, wanted = ({token for each in chosen.values() for token in each} - explained for chosen in (rows, found))
    if tokens := sorted(trained or wanted):
        problem = f"The base model was never trained on {listed(setup.base.tokenizer.convert_ids_to_tokens(tokens))}"
        mended = "so the adapter trains those tokens' rows too. Load it with PEFT, or serve the merged model"
        left = "and the checkpoint does not train those rows. Train into a new output, or the model may not stop"
        setup.warn(f"{problem}, {mended if trained else left}.")


def _warn_of_unused(setup: Setup) -> None:
    unused = [token for token in setup.base.new_tokens if token not in setup.data.summary.added_tokens]
    # The data's summary does not count tokens of white space.
    if names := [name for name in setup.base.tokenizer.convert_ids_to_tokens(unused) if not name.isspace()]:
        setup.warn(
            f"The data never has {listed(names)} of spec.model.addTokens, so the model cannot learn to use them."
        )
