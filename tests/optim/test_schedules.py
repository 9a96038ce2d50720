import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from tests.support import rows, train
from trainkit import UsageError
from trainkit.optim import Schedule

TOTAL, EPOCH = 40, 10
FORMULAS = {
    "constant": ({}, lambda t: 1),
    "linear": ({"min_factor": 0.1}, lambda t: 0.9 * (1 - t) + 0.1),
    "cosine": ({"min_factor": 0.1}, lambda t: 0.9 * (1 + math.cos(math.pi * t)) / 2 + 0.1),
    "rel_exp": ({"min_factor": 0.1}, lambda t: 0.1**t),
    "exp": ({"gamma": 0.5}, lambda t: 0.5 ** (4 * t)),
    "step": ({"gamma": 0.5, "milestones": [1, 3]}, lambda t: 0.5 ** ((t >= 0.25) + (t >= 0.75))),
    "poly": ({"power": 2}, lambda t: (1 - t) ** 2),
    "one_cycle": (
        {"peak": 0.5, "start_factor": 0.0},
        lambda t: (1 - math.cos(2 * math.pi * t)) / 2,
    ),
}


def two_groups():
    return torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in (2.0, 0.5)], momentum=0.9)


def rates(schedule, steps):
    optimizer = two_groups()
    schedule.bind(optimizer, TOTAL, EPOCH)
    for step in steps:
        schedule.apply(step)
        yield [group["lr"] for group in optimizer.param_groups]


@pytest.mark.parametrize("name", FORMULAS)
@given(step=st.integers(0, TOTAL - 1), warmup=st.integers(0, 20), per_epoch=st.booleans())
def test_schedules_match_their_formulas(name, step, warmup, per_epoch):
    options, formula = FORMULAS[name]
    at = step - step % EPOCH if per_epoch else step
    done = min(at / warmup, 1) if warmup else 1
    factor = formula(at / TOTAL) * (0.2 * (1 - done) + done)
    schedule = Schedule(name, warmup=f"{warmup}steps", warmup_factor=0.2, per_epoch=per_epoch, **options)
    assert next(rates(schedule, [step])) == pytest.approx([2 * factor, 0.5 * factor])


@pytest.mark.parametrize("per_epoch", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (lr_scheduler.StepLR, {"step_size": 2, "gamma": 0.9}),
        (lr_scheduler.OneCycleLR, {"max_lr": 3.0, "total_steps": TOTAL}),
        (lr_scheduler.CosineAnnealingWarmRestarts, {"T_0": 3, "eta_min": 0.1}),
    ],
)
def test_a_torch_scheduler_gives_its_own_rates(kind, options, per_epoch):
    optimizer = two_groups()
    scheduler = kind(optimizer, **options)
    for step, (first, second) in enumerate(rates(Schedule(kind, per_epoch=per_epoch, **options), range(TOTAL - 1))):
        assert (first, second) == pytest.approx((optimizer.param_groups[0]["lr"], first / 4))
        optimizer.step()
        if not per_epoch or step % EPOCH == EPOCH - 1:
            scheduler.step()


def test_schedulers_can_be_chained():
    parts = [partial(lr_scheduler.ConstantLR, factor=0.5), partial(lr_scheduler.ExponentialLR, gamma=0.1)]
    schedule = Schedule(lr_scheduler.SequentialLR, schedulers=parts, milestones=[2])
    assert [first for first, _ in rates(schedule, range(4))] == pytest.approx([1, 1, 2, 0.2])


def test_the_logged_rate_is_that_of_the_step():
    run = train(
        "model=mlp",
        "schedule=custom",
        "schedule._target_=torch.optim.lr_scheduler.StepLR",
        "+schedule.step_size=2",
        "trainer.steps=3",
        "log.every=1steps",
    )
    assert [row["lr"] for row in rows(run)] == pytest.approx([0.1, 0.1, 0.01])


def test_rel_exp_needs_a_positive_end():
    with pytest.raises(UsageError, match=r"schedule\.min_factor must be a number above 0"):
        Schedule("rel_exp", min_factor=0)
