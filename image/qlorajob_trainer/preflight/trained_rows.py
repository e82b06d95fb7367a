"""Chooses the tokens whose rows of the embedding and the head are trained."""

from typing import Any

from qlorajob_trainer.data.rows import listed
from qlorajob_trainer.models import token_rows
from qlorajob_trainer.models.token_rows import TokenRows
from qlorajob_trainer.preflight.setup import Setup


def choose(setup: Setup, model: Any, resumed: TokenRows | None) -> TokenRows:
    """Find the untrained tokens, and warn of them. A resumed training keeps the rows that it began with."""
    summary = setup.data.summary
    # An image's features take the place of its tokens' rows, which are therefore never trained.
    used = [token for token in summary.added_tokens if token != getattr(model.config, "image_token_id", None)]
    found = token_rows.untrained(model, setup.plan.lora, used, summary.supervised_added_tokens)
    found = setup.group.broadcast(found)
    rows = found if resumed is None else resumed
    if tokens := sorted({token for each in (rows or found).values() for token in each}):
        problem = f"The base model was never trained on {listed(setup.base.tokenizer.convert_ids_to_tokens(tokens))}"
        trained = "so the adapter trains those tokens' rows too. Load it with PEFT, or serve the merged model"
        untrained = "and the checkpoint does not train those rows. Train into a new output, or the model may not stop"
        setup.warn(f"{problem}, {trained if rows else untrained}.")
    return rows
