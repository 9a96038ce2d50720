"""Running out of memory, on the host or a device: recognising it, and saying which keys help.

The exception stays torch's own, which a script may catch. It only carries the advice to where it is shown.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from trainkit.foundations.errors import TrainingError, TrainkitError, in_brief

IN_TRAINING = (
    "Lower trainer.micro_batch_size, which accumulates gradients and keeps data.batch_size, or set it to auto. "
    "For text, lower trainer.memory_gb or data.max_length. "
    "trainer.activation_checkpointing=true, trainer.precision=bf16 on a GPU, and smaller inputs help too. "
    "If the weights and the optimizer do not fit, use trainer.parallel=fsdp on several GPUs, or a smaller model."
)
IN_EVALUATION = "Lower eval.batch_size."
IF_KILLED = "If memory ran out, lower trainer.micro_batch_size, eval.batch_size or data.workers."
_ELSEWHERE = (
    "Choose a smaller model, or lower eval.batch_size, data.workers or the size of the inputs. "
    "trainer.device chooses another device."
)
_ADVICE = "trainkit_advice"
# Only CUDA's allocator has a type for it.
_SIGNS = re.compile(
    r"out of (shared )?memory|allocate (shared )?memory|bad_alloc|_ALLOC_FAILED|Invalid buffer size", re.IGNORECASE
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return (
        isinstance(error, RuntimeError | OSError)
        and not isinstance(error, TrainkitError)
        and bool(_SIGNS.search(str(error)))
    )


@contextmanager
def advising(advice: str | None) -> Iterator[None]:
    """What helps if memory runs out in this block. The innermost block knows best."""
    try:
        yield
    except Exception as error:
        if advice and (cause := _cause_of(error)):
            vars(cause).setdefault(_ADVICE, advice)
        raise


def explained(error: BaseException) -> BaseException:
    """A short message if `error` came from running out of memory, and otherwise `error`."""
    cause = _cause_of(error)
    if cause is None:
        return error
    said = re.sub(r"^\[enforce fail .*?\] .*?\. ", "", in_brief(cause, 250))
    return TrainingError(f"Out of memory: {said or type(cause).__name__}\n{vars(cause).get(_ADVICE, _ELSEWHERE)}")


def _cause_of(error: BaseException | None) -> BaseException | None:
    """Whoever caught it may have raised another error, which then names a wrong cause."""
    while error is not None and not is_out_of_memory(error):
        error = error.__context__
    return error
