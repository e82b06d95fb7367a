"""Splits a step's examples among the ranks, and each rank's share into micro-batches that fit a token budget."""

import bisect
import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

# Padding beyond this many tokens costs more than a further pass, which dequantises the model again.
_MOST_PADDING = 512

Lengths = Sequence[int] | Sequence[Sequence[int]]
"""Each example's length, or the lengths of its sequences, which stay together."""


@dataclass(frozen=True)
class BatchSplitter:
    world_size: int
    max_tokens: int
    """The token budget of a micro-batch, with its padding. An example that is longer gets a pass of its own."""
    max_examples: int
    packed: bool
    short_rope_length: int | None = None
    """Under LongRoPE a longer example changes the rotary frequencies of its pass, so it never joins shorter ones."""

    def split(self, lengths: Lengths) -> list[list[list[int]]]:
        """Return each rank's micro-batches, as indexes into `lengths`.

        All ranks get equally many, since they meet in collectives, so some may be empty. Every rank can work this out
        alone.
        """
        each = _by_example(lengths)
        sizes = [*map(self.size_of, each)]
        is_long = [max(own) > (self.short_rope_length or 0) for own in each]
        longest_first = sorted(range(len(sizes)), key=lambda index: (is_long[index], sizes[index]), reverse=True)
        room = math.ceil(len(sizes) / self.world_size / self.max_examples) * self.max_examples
        by_rank = [self._fill(share, sizes, is_long) for share in _deal(longest_first, sizes, self.world_size, room)]
        passes = max(map(len, by_rank))
        return [batches + [[]] * (passes - len(batches)) for batches in by_rank]

    def size_of(self, lengths: Sequence[int]) -> int:
        """Count a micro-batch's tokens as the budget does."""
        return sum(lengths) if self.packed else len(lengths) * max(lengths)

    def largest_micro_batch(self, lengths: Lengths) -> int:
        batches, each = filter(None, itertools.chain.from_iterable(self.split(lengths))), _by_example(lengths)
        return max(self.size_of([length for index in batch for length in each[index]]) for batch in batches)

    def _fill(self, share: list[int], lengths: Sequence[int], is_long: Sequence[bool]) -> list[list[int]]:
        kinds = itertools.groupby(share, is_long.__getitem__)
        fill = self._pack if self.packed else self._pad
        return [batch for _, alike in kinds for batch in fill(list(alike), lengths)]

    def _pack(self, share: list[int], lengths: Sequence[int]) -> list[list[int]]:
        """Make as few micro-batches as fit, and make them even, which takes the least memory."""

        def fits(count: int) -> bool:
            batches = _deal(share, lengths, count, self.max_examples)
            return all(sum(lengths[index] for index in batch) <= self.max_tokens for batch in batches)

        fewest = math.ceil(len(share) / self.max_examples)
        count = bisect.bisect_left(range(len(share)), True, fewest, key=fits)
        return _deal(share, lengths, count, self.max_examples)

    def _pad(self, share: list[int], lengths: Sequence[int]) -> list[list[int]]:
        """Put examples of like lengths together, which takes the least padding."""
        batches: list[list[int]] = []
        width = padding = rows = 0
        for index in share:
            padding += width - lengths[index]
            if not batches or padding > _MOST_PADDING or len(batches[-1]) >= rows:
                batches.append([])
                width, padding, rows = lengths[index], 0, min(self.max_examples, self.max_tokens // lengths[index])
            batches[-1].append(index)
        return batches


def _by_example(lengths: Lengths) -> list[Sequence[int]]:
    return [each if isinstance(each, Sequence) else [each] for each in lengths]


def _deal(longest_first: list[int], lengths: Sequence[int], count: int, room: int) -> list[list[int]]:
    """Deal examples into `count` groups of at most `room`. Each goes to the group that has the fewest tokens."""
    groups: list[list[int]] = [[] for _ in range(count)]
    lightest = [(0, number) for number in range(count)]
    for index in longest_first:
        tokens, number = heapq.heappop(lightest)
        groups[number].append(index)
        if len(groups[number]) < room:
            heapq.heappush(lightest, (tokens + lengths[index], number))
    return groups
