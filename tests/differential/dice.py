"""Seeded random choices."""

import random


class Dice:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def one(self, *options):
        return self.random.choice(options)

    def chance(self, share):
        return self.random.random() < share

    def some(self, options, most=2):
        return self.random.sample(list(options), self.random.randint(1, min(most, len(options))))

    def maybe(self, **makers):
        """Each value is a chance and a function."""
        return {key: make() for key, (share, make) in makers.items() if self.chance(share)}
