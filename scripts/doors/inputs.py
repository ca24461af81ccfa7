"""Seeded text: words in four scripts whose frequencies follow Zipf's law."""

import itertools
import random
import uuid

ALPHABETS = [("bdfgklmnprstvz", "aeiou")] * 17 + [("bcdlmrst", "aéöuå"), ("бвгдклмн", "аоуи"), ("πτκλμν", "αεο")]
ALPHABETS.append(("数据服务", "错误请求"))
VOCABULARY = 20_000
# Only the oldest turn of a store has it.
NEEDLE = "zeppelin"


class Text:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.vocabulary = ["checkout", *(self.invent() for _ in range(VOCABULARY))]
        self.weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self.vocabulary) + 1)))
        # Most turns have it.
        self.common = self.vocabulary[0]

    def invent(self) -> str:
        consonants, vowels = self.random.choice(ALPHABETS)
        syllables = range(self.random.randint(2, 4))
        return "".join(self.random.choice(consonants) + self.random.choice(vowels) for _ in syllables)

    def begin(self, purpose: str) -> None:
        """Makes what follows independent of which other cases have run."""
        self.random.seed(f"{self.seed} {purpose}")

    def words(self, count: int) -> str:
        return " ".join(self.random.choices(self.vocabulary, cum_weights=self.weights, k=count))

    def usual(self) -> str:
        """About 25 words, and now and then ten times that."""
        return self.words(1 + int(self.random.lognormvariate(3, 0.8)))


def mark() -> str:
    """A word that no store has yet, also one that an earlier run has left."""
    return "m" + uuid.uuid4().hex[:15]
