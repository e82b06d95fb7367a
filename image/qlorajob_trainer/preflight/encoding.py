"""Makes the encoder that suits a plan and its model. A training and its preview must have the same one."""

from qlorajob.api.plan import Plan
from qlorajob_trainer.data.encoder import Encoder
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


def processor_for(base: ModelInfo) -> ImageProcessor | None:
    if not (base.is_multimodal and hasattr(base.config, "vision_config")):
        return None
    return ImageProcessor(base.name, base.config, revision=base.revision, trust_remote_code=base.trust_remote_code)
