"""Makes the encoder that suits a plan and its model. A training and its preview must have the same one."""

import re

from qlorajob.api.plan import Plan
from qlorajob_trainer.data.control_tokens import ControlTokens, any_of
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.processor import ImageProcessor
from qlorajob_trainer.models.base_model import ModelInfo


class _WithOwnTokens(ControlTokens):
    """Leaves the tokens that a user has added unquoted, even if the template mentions them, as a system prompt may."""

    def __init__(self, base: ModelInfo) -> None:
        super().__init__(base.tokenizer, base.config.is_encoder_decoder)
        ordinary = {token.content for token in base.tokenizer.added_tokens_decoder.values() if not token.special}
        self.names = tuple(name for name in self.names if name not in ordinary.intersection(base.own_tokens))
        self._pattern = re.compile(any_of(self.names))


def encoder_for(plan: Plan, base: ModelInfo) -> Encoder:
    encoder = Encoder(
        base.tokenizer,
        base.max_length(plan.training.max_length),
        base.config.is_encoder_decoder,
        stop_tokens=base.stop_tokens,
        template_args=plan.chat_template_args,
        allow=plan.dataset.allow or (),
        processor=processor_for(base),
    )
    if base.own_tokens:
        encoder.control = _WithOwnTokens(base)
    return encoder


def processor_for(base: ModelInfo) -> ImageProcessor | None:
    if not (base.is_multimodal and hasattr(base.config, "vision_config")):
        return None
    return ImageProcessor(base.name, base.config, revision=base.revision, trust_remote_code=base.trust_remote_code)
