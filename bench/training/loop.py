"""One training run. On a GPU a step is the replay of a CUDA graph, which the host cannot slow."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from training.model import GPT
from training.plan import F32_ARMS, Setting, Size
from training.results import Point
from training.updates import make_update

HELD_OUT_SHARE = 0.1
WARM_UP_SHARE = 0.1
FINAL_LR_SHARE = 0.1
STEPS_BEFORE_CAPTURE = 3
EVALUATIONS = 10


class Corpus:
    """A text on the device. Its end is held out."""

    def __init__(self, text: bytes, size: Size, device: str) -> None:
        split, window = round(len(text) * (1 - HELD_OUT_SHARE)), size.context + 1
        if len(text) - split < window:
            raise ValueError(f"the text needs at least {window / HELD_OUT_SHARE:.0f} bytes")
        self.size = size
        self.tokens = torch.frombuffer(bytearray(text), dtype=torch.uint8).to(device).long()
        self.offsets = torch.arange(window, device=device)
        self.last_training_start = split - window
        self.training_sample = self._evenly_spaced(0, self.last_training_start)
        self.held_out_sample = self._evenly_spaced(split, len(text) - window)

    def _evenly_spaced(self, first: int, last: int) -> Tensor:
        starts = torch.linspace(first, last, self.size.evaluation_batch, dtype=torch.float64)
        return self.windows(starts.long().to(self.tokens.device))

    def windows(self, starts: Tensor) -> Tensor:
        return torch.take(self.tokens, starts.view(-1, 1) + self.offsets)


def learning_rate(step: int, steps: int, peak: float) -> float:
    """A linear rise, then half a cosine."""
    rising = max(1, round(WARM_UP_SHARE * steps))
    if step < rising:
        return peak * (step + 1) / rising
    cosine = (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
    return peak * (FINAL_LR_SHARE + (1 - FINAL_LR_SHARE) * cosine)


def use_side_stream() -> None:
    """The default stream can't be captured, and autograd and cuBLAS warm up for each stream."""
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]


def _capture(step: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def train(
    corpus: Corpus, setting: Setting, arm: str, seed: int, steps: int, graph: bool
) -> list[Point]:
    device = corpus.tokens.device
    torch.manual_seed(seed)
    model = GPT(corpus.size).to(device, torch.float32 if arm in F32_ARMS else torch.bfloat16)
    starts = torch.randint(corpus.last_training_start + 1, (steps, corpus.size.batch)).to(device)
    rates = [learning_rate(index, steps, setting.lr) for index in range(steps)]
    schedule = torch.tensor(rates, device=device)
    lr = schedule[0].clone()
    counter = torch.zeros(1, dtype=torch.long, device=device)
    update = make_update(model, setting, arm, lr, seed)

    def step() -> None:
        lr.copy_(schedule.index_select(0, counter).squeeze())
        model.zero_grad()
        model(corpus.windows(starts.index_select(0, counter))).backward()
        update.capturable()
        counter.add_(1)

    @torch.no_grad()
    def evaluate(done: int) -> Point:
        samples = (corpus.training_sample, corpus.held_out_sample)
        return Point(done, *(model(sample).item() for sample in samples))

    run_step: Callable[[], None] = step
    evaluated = {steps * part // EVALUATIONS for part in range(1, EVALUATIONS + 1)}
    curve = []
    for index, rate in enumerate(rates):
        if graph and index == STEPS_BEFORE_CAPTURE:
            run_step = _capture(step)
        run_step()
        update.eager(rate)
        if index + 1 in evaluated:
            curve.append(evaluate(index + 1))
    return curve
