"""Uses a multimodal model's own processor: for the tokens that stand for an image, and for its pixels in a pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.images import StoredImage

_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
_SIZES_REMEMBERED = 2**14


class ImageProcessor:
    def __init__(self, model: str, config: Any, **options: Any) -> None:
        """Nothing is loaded until there is an image, so that text alone trains without a processor."""
        self._model, self._config, self._options = model, config, options
        self.text_for: Callable[[tuple[int, int]], str] = functools.lru_cache(_SIZES_REMEMBERED)(self._text_for)
        """Gives what replaces `token` for an image of some width and height."""

    @property
    def token(self) -> str:
        """What a chat template writes for an image."""
        return str(self._processor.image_token)

    def inputs(self, images: Sequence[StoredImage], tokens: Tensor) -> dict[str, Tensor]:
        """Return the model's further arguments for a micro-batch of these tokens and images, on its device."""
        found = self._process([image.read() for image in images]).to(tokens.device)
        pixels = {name: value for name, value in found.items() if name not in ("input_ids", "attention_mask")}
        types = torch.tensor(self._processor.create_mm_token_type_ids(tokens.tolist()), device=tokens.device)
        return {name: types if name in _TOKEN_TYPES else value for name, value in pixels.items()}

    def _text_for(self, size: tuple[int, int]) -> str:
        found = self._process([Image.new("RGB", size)], return_text_replacement_offsets=True)
        return str(found["text_replacement_offsets"][0][0]["replacement"])

    def _process(self, images: list[Image.Image], **options: Any) -> Any:
        return self._processor(images=[images], text=[self.token * len(images)], return_tensors="pt", **options)

    @functools.cached_property
    def _processor(self) -> Any:
        kind = transformers.PROCESSOR_MAPPING.get(type(self._config), None)
        try:
            processor = (_without_videos(kind) if kind else transformers.AutoProcessor).from_pretrained(
                self._model, **self._options
            )
            if not getattr(processor, "image_token", None):
                raise ValueError("it has no token for an image")
        except (OSError, ValueError, ImportError, AttributeError) as error:
            problem = f"the data has images, and the model's processor cannot be used: {' '.join(str(error).split())}"
            raise Diagnosed(Reason.INVALID_SPEC, f"spec.model.uri: {problem}") from error
        return processor


def _without_videos(kind: Any) -> Any:
    """Leave a processor's part for videos out, as it needs torchvision."""
    parts = [name for name in kind.get_attributes() if name != "video_processor"]
    return type(kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts)})
