"""A hook that does what a test says. A run keeps a copy of this file, so it imports nothing of the tests."""

import trainkit

ACTIONS = {}
"""By step, what happens after it."""


class Act(trainkit.Hook):
    def after_step(self, trainer):
        ACTIONS.pop(trainer.step, lambda _: None)(trainer)
