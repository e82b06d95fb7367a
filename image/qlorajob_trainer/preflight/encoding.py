"""Makes the encoder that suits a plan and its model. A training and its preview must have the same one."""

import numpy as np
from numpy.typing import NDArray

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.models.base_model import ModelInfo


def encoder_for(plan: Plan, base: ModelInfo) -> Encoder:
    return Encoder(
        base.tokenizer,
        base.max_length(plan.training.max_length),
        base.config.is_encoder_decoder,
        stop_tokens=base.stop_tokens,
        template_args=plan.chat_template_args,
        allow=plan.dataset.allow or (),
        processor=processor_for(base),
        own_tokens=base.own_tokens,
    )


def prompt_tokens(encoder: Encoder, prompt: str, field: str, system: str | None = None) -> NDArray[np.int32]:
    """Tokenise a prompt as the data's are, and fail if it leaves the model no room to answer."""
    chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": "Yes"}]
    chat = [{"role": "system", "content": system}, *chat] if system else chat
    if not (examples := encoder.encode(Content(field, chat, is_pair=not system)).examples):
        raise Diagnosed(Reason.INVALID_SPEC, f"{field}: leaves no room in the model's {encoder.max_length} positions")
    return examples[0].tokens[: examples[0].answer_start]


def processor_for(base: ModelInfo) -> ImageProcessor | None:
    if not (base.is_multimodal and hasattr(base.config, "vision_config")):
        return None
    return ImageProcessor(base.name, base.config, revision=base.revision, trust_remote_code=base.trust_remote_code)
