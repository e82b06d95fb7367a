"""What lets the GPU's kernels run on the CPU: mends for Triton's interpreter, and a stand-in for flash attention."""

import contextlib
import itertools

import numpy as np
import torch


def mend_interpreter():
    """Call it before Liger is imported, with TRITON_INTERPRET=1. Its bf16 gives wrong numbers, and no error."""
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    libdevice.rsqrt = lambda value: 1 / tl.sqrt(value)
    libdevice.tanh = lambda value: 1 - 2 / (tl.exp(2 * value) + 1)
    convert, patch_tensor = interpreter._implicit_cvt, interpreter._patch_lang_tensor

    def with_floats(argument):
        if isinstance(argument, float):
            return tl.tensor(interpreter.TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
        return convert(argument)

    def with_index(tensor, scope):
        """Triton 3.6 turns an array of one number into an integer in a way that NumPy 2.4 refuses."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._implicit_cvt, interpreter._patch_lang_tensor = with_floats, with_index


def _scores(query, key, bounds, scale, window_size_left, window_size_right, **_):
    """As flash attention defines its window: from `left` tokens back to `right` ahead, where -1 is no limit."""
    assert (bounds.dtype, query.dtype, bounds[-1]) == (torch.int32, key.dtype, len(query))
    place = torch.arange(len(query))
    example, behind = torch.bucketize(place, bounds, right=True), place[:, None] - place
    seen = example[:, None] == example
    for size, distance in ((window_size_left, behind), (window_size_right, -behind)):
        seen &= (distance <= size) | (size < 0)
    scores = torch.einsum("qhd,khd->hqk", query.float(), _for_each_head(key, query)) * scale
    return scores.masked_fill(~seen, -torch.inf)


def _for_each_head(grouped, query):
    return grouped.float().repeat_interleave(query.shape[1] // grouped.shape[1], 1)


def _forward(query, key, value, bounds, _, longest, *__, **settings):
    assert longest == max(end - start for start, end in itertools.pairwise(bounds))
    scores = _scores(query, key, bounds, **settings)
    output = torch.einsum("hqk,khd->qhd", scores.softmax(-1), _for_each_head(value, query))
    return output.to(query.dtype).contiguous(), scores.logsumexp(-1), *torch.empty(3, 0)


def _backward(gradient, query, key, value, output, _, bounds, *__, **settings):
    weights, gradient = _scores(query, key, bounds, **settings).softmax(-1), gradient.float()
    of_weights = torch.einsum("qhd,khd->hqk", gradient, _for_each_head(value, query))
    of_scores = weights * (of_weights - (gradient * output).sum(-1).T[..., None]) * settings["scale"]
    of_query = torch.einsum("hqk,khd->qhd", of_scores, _for_each_head(key, query))
    by_head = (torch.einsum("hqk,qhd->khd", *pair) for pair in ((of_scores, query.float()), (weights, gradient)))
    of_key, of_value = (each.unflatten(1, (key.shape[1], -1)).sum(2) for each in by_head)
    return tuple(each.to(query.dtype).contiguous() for each in (of_query, of_key, of_value))


@contextlib.contextmanager
def flash_attention_on_the_cpu():
    """Only the CUDA kernel is replaced. torch's `varlen_attn` around it is the real one."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", _forward, "CPU")
        library.impl("_flash_attention_backward", _backward, "CPU")
        yield
