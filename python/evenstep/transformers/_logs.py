"""What `optim_args="log=..."` adds to the Trainer's logs."""

from typing import Any

from evenstep.torch import Optimizer
from evenstep.transformers import _choice

TOPICS = ("grad_norms", "last_skip", "report", "checksum", "replicas")
_COLUMNS = {
    "weight": "weight_rms",
    "grad": "grad_rms",
    "update": "update_rms",
    "ratio": "update_ratio",
    "lost": "lost_updates",
}


def read_topics(optim_args: str | None) -> set[str]:
    text = _choice.parse(optim_args).get(_choice.LOG)
    asked = set() if text is None else {topic.strip() for topic in str(text).split("+")}
    if asked - {*TOPICS, "all"}:
        raise ValueError(
            f"optim_args: log is {text!r}, but must be 'all' or some of {'+'.join(TOPICS)}"
        )
    return set(TOPICS) if "all" in asked else asked


def is_logged(args: Any, state: Any, is_last_of_epoch: bool) -> bool:
    """Whether the Trainer is likely to log the step that has just been taken. It says so only once
    the gradients are gone, which some rules' report needs."""
    step = state.global_step + 1
    if step == 1 and args.logging_first_step:
        return True
    if args.logging_strategy == "epoch":
        return is_last_of_epoch or step >= state.max_steps
    return bool(args.logging_strategy == "steps" and step % state.logging_steps == 0)


def of_the_step(optimizer: Optimizer, topics: set[str], names: dict[Any, str]) -> dict[str, float]:
    """All ranks call it. `names` has the model's name for each of the optimizer's keys."""
    logs: dict[str, float] = {}
    if "grad_norms" in topics:
        logs |= {f"grad_norm/{names[key]}": norm for key, norm in optimizer.grad_norms().items()}
    for key, sizes in optimizer.report().items() if "report" in topics else ():
        figures = ((title, getattr(sizes, column)) for column, title in _COLUMNS.items())
        logs |= {f"{title}/{names[key]}": value for title, value in figures if value is not None}
    if "checksum" in topics:
        logs["checksum"] = optimizer.checksum() % 2**24  # some dashboards keep f32
    if "replicas" in topics:
        optimizer.check_replicas()
    return logs
