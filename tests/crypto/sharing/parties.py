"""A group's parties in one thread, with a record of all that they say."""

import itertools

import numpy as np

from syftnode.crypto.sharing import steps
from syftnode.crypto.sharing.keys import KeyPair
from syftnode.crypto.sharing.party import Party, ProtocolRun
from syftnode.crypto.stream import WORD, random_words
from syftnode.serde.memory import row_major


def seated(holders):
    pairs = [KeyPair() for _ in range(holders + 1)]
    publics = [pair.public for pair in pairs]
    return [Party(index, holders, pair.agree(index, publics, b"test")) for index, pair in enumerate(pairs)]


def split(values, holders):
    shares = [random_words(values.size) for _ in range(holders - 1)]
    return [*shares, values.ravel().view(WORD) - sum(shares)]


def step_on(name, args, arrays):
    return steps.Step(name, args, tuple(steps.Operand(0, each.shape, row_major(each.shape), 0) for each in arrays), 1)


class Table:
    def __init__(self, holders):
        self.holders, self.parties, self.numbers = holders, seated(holders), itertools.count(1)

    def run(self, name, args, *inputs):
        """The opened result. Afterwards, `rounds`, `said` and `shares` describe the step."""
        arrays = [np.array(each, np.int64) for each in inputs]
        step, number = step_on(name, args, arrays), next(self.numbers)
        held = [[*each] for each in zip(*(split(array, self.holders) for array in arrays), strict=True)]
        runs = [
            ProtocolRun(steps.run(*each)) for each in zip(self.parties, [number] * 99, [step] * 99, held, strict=False)
        ]
        self.said, self.rounds = [], 0
        if steps.RULES[name].dealt:
            self._post(runs, [(self.holders, ProtocolRun(steps.run(self.parties[-1], number, step, None)))])
        while self._post(runs, list(enumerate(runs))):
            self.rounds += 1
        self.shares = [run.result for run in runs]
        return sum(self.shares).view(np.int64).reshape(steps.check(step, None)).tolist()

    def _post(self, runs, senders):
        mail = [(sender, to, words) for sender, run in senders for to, words in run.advance()]
        for sender, to, words in mail:
            runs[to].deliver(sender, words)
        self.said += mail
        return bool(mail)

    def opened(self):
        """What the holders made of the first round."""
        first = {sender: words for sender, _, words in reversed(self.said) if sender < self.holders}
        return sum(first.values())
