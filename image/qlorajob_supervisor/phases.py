"""Tells from a stack which phase of a training it is in."""

from __future__ import annotations

import re
from typing import Sequence

TRAINING = "training"
IN_A_STEP = (TRAINING, "forward", "backward", "optimizer")

# Each pattern is searched for in "file:function".
_PATTERNS = {
    "rendezvous": r":(init_process_group|init_distributed)$|/elastic/rendezvous/",
    "arguments": r"hf_argparser|/argparse\.py|_args\.py:__post_init__|:\w*(parse_\w*arg\w*|validate_config)$",
    "resuming": r":_?(load_\w*(checkpoint|ckpt)|load_state|load_optimizer_and_scheduler|load_best_model|load_into)$",
    "saving": r":_?(save|save_(pretrained|model|state|\w*checkpoint)\w*|rotate_checkpoints|push_to_hub\w*)$",
    "loading": r":(from_pretrained|get_peft_model|load_model|load_adapter|load_tokenizer|prepare_model\w*)$",
    "data": r"-packages/(\w+/)?(datasets|(utils/)?data)/|qlorajob_trainer/data/"
    r"|:\w*(_dataset|_dataloader|collate_fn)$",
    "evaluation": r":_?(evaluate|evaluation_loop|prediction_step|predict|validation_step)$",
    "backward": r":_?backward$|:_engine_run_backward$",
    "optimizer": r"(/optim/|optimizer|grad_scaler)\S*:(step|wrapper|unscale_)$|clip_grad",
    "forward": r":(forward|compute_loss)$",
}
_GENERAL_PATTERNS = {
    TRAINING: r":(train|_inner_training_loop|training_step|train_step|fit)$",
    "import": r"-packages/(?!\S*(main|cli|run|launch|train)\w*(\.py|/))\S*:<module>$|importlib",
}
NAMES = (*_PATTERNS, *_GENERAL_PATTERNS)
_TIERS = [{phase: re.compile(text) for phase, text in tier.items()} for tier in (_PATTERNS, _GENERAL_PATTERNS)]


def deciding_frame(places: Sequence[str]) -> tuple[int, str] | None:
    """Return the index of the outermost "file:function" that shows a phase, and that phase.

    The outermost wins, since an evaluation or a backward pass also runs forward passes.
    """
    for tier in _TIERS:
        for index, place in enumerate(places):
            for phase, pattern in tier.items():
                if pattern.search(place):
                    return index, phase
    return None
