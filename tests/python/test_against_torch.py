"""Random sequences of user actions, on our optimizer and on a twin.

After each action the two agree, or ours has refused by name and changed nothing.
EVENSTEP_TEST_CASES is the number of sequences for each test. Their seeds count up from 0.
"""

import collections
import copy
import gc
import os
import random
import re

import pytest
import torch
from formats import FORMATS, Format
from oracles import ORACLES, Plain, every_rule
from torch.distributed.checkpoint import CheckpointException
from torch.utils._pytree import tree_map_only
from training import assert_identical, params_of, settings_for
from user_actions import EDITS, FLAGS, MOMENTS, OPTIONS, ROUTES, option_for, step

from evenstep.torch import AdamW, Muon, Optimizer

CASES = int(os.environ.get("EVENSTEP_TEST_CASES", "20"))
LENGTH = 30
SHAPES = {"a": (2, 32), "b": (3, 5), "c": (2, 32, 1, 2), "d": (7,), "e": ()}
MATRICES = SHAPES | {"d": (2, 3, 4), "e": (1, 9)}
FULL = [Format(dtype, "auto", "auto") for dtype in (torch.float32, torch.float64)]
LOW = [form for form in FORMATS if (form.dtype, form.moments) != (torch.float32, "f32")]

pytestmark = pytest.mark.filterwarnings("ignore")


class Run:
    """A user's model and optimizer. Its parameters go by name, since copies replace them."""

    def __init__(self, rule, kind, form, device, pick):
        self.rule, self.kind, self.form, self.device = rule, kind, form, device
        self.is_ours, self.named = issubclass(kind, Optimizer), pick(FLAGS)
        self.scheduler, self.just_stepped, self.spoiled = None, False, set()
        self.shapes = MATRICES if rule is Muon else SHAPES
        self.model = torch.nn.ParameterDict({name: self.noise(name, -1) for name in self.shapes})
        self.rebuild(pick([["abcd"], ["ab", "ce"], ["e", "d", "ca"]]))
        self.options = [
            key for key in OPTIONS if key in ORACLES[rule]([torch.zeros(1, 1)]).defaults
        ]
        if rule is AdamW:  # any load sets it again
            self.options = [key for key in self.options if key != "decoupled_weight_decay"]
        for group in self.optimizer.param_groups:
            group.update({key: option_for(rule, key, pick(OPTIONS[key])) for key in self.options})
        # torch casts the state to the parameter's type.
        self.survives_torch = form in FULL or (
            form.dtype == torch.bfloat16
            and form.weights in ("stochastic", "nearest")
            and form.moments != "f32"
        )

    def noise(self, name, seed):
        """Never near 0, where rounding could turn a sign."""
        generator = torch.Generator().manual_seed(8 * seed + ord(name))
        values = torch.randn(self.shapes[name], generator=generator)
        return (values + values.sign() / 4).to(self.device, self.form.dtype)

    def names_in(self, group):
        names = {param: name for name, param in self.model.items()}
        return [names[param] for param in group["params"]]

    @property
    def layout(self):
        return [self.names_in(group) for group in self.optimizer.param_groups]

    @property
    def names(self):
        return [name for names in self.layout for name in names]

    def group(self, name):
        return next(group for group in self.optimizer.param_groups if name in self.names_in(group))

    def state(self, name):
        return self.optimizer.state.get(self.model[name], {})

    def has_final_keys(self):
        """torch.distributed.checkpoint needs the same keys at the save and at the load."""
        for name in self.names:
            state, group = self.state(name), self.group(name)
            keys = ["momentum_buffer" if group.get("momentum") else "step"]
            keys += ["max_exp_avg_sq"] * group.get("amsgrad", False)
            if not all(key in state or f"{key}_codes" in state for key in keys):
                return False
        return self.just_stepped or self.form.moments != "int8"  # edits are encoded at a step

    def listed(self, names):
        return [(name, self.model[name]) if self.named else self.model[name] for name in names]

    def arrange(self, group, names):
        group["params"][:] = [self.model[name] for name in names]
        if self.named:
            group["param_names"] = list(names)

    def rebuild(self, layout=None):
        groups = [{"params": self.listed(names)} for names in layout or self.layout]
        formats = self.form.options if self.is_ours else {}
        self.optimizer = self.kind(groups, **settings_for(self.rule) | formats)

    def state_dict(self, portable=False):
        return self.optimizer.state_dict(**{"portable": portable} if self.is_ours else {})

    def load(self, saved):
        self.mark()
        self.optimizer.load_state_dict(saved)

    def step(self, seed, missing=(), scheduled=True):
        for name in self.names:
            param, state = self.model[name], self.state(name)
            skipped = name in missing or not param.requires_grad
            param.grad = None if skipped else self.noise(name, seed)
            if not (self.is_ours or skipped) and state and self.group(name).get("amsgrad"):
                state.setdefault("max_exp_avg_sq", torch.zeros_like(param))  # or torch fails
        self.mark()
        counts = {name: self.state(name).get("step", torch.zeros(())) for name in self.names}
        self.optimizer.step()
        for name in counts if isinstance(self.optimizer, Plain) else ():  # count as torch does
            if "step" in (state := self.state(name)):
                state["step"] = counts[name].fill_(int(state["step"]))
        if self.scheduler and scheduled:
            self.scheduler.optimizer = self.optimizer
            self.scheduler.step()

    def stray(self):
        """A step that only a load can undo. The weights are put back."""
        weights = copy.deepcopy(self.model.state_dict())
        self.step(1000, scheduled=False)
        self.model.load_state_dict(weights)

    def mark(self):
        """Notes what the next step or load has to leave, if it refuses."""
        self.before = self.snapshot()

    def snapshot(self):
        tensors = {
            name: {"weight": self.model[name].data, **self.state(name)} for name in self.names
        }
        options = [
            {k: v for k, v in g.items() if k != "params"} for g in self.optimizer.param_groups
        ]
        return tree_map_only(torch.Tensor, torch.clone, tensors), repr(options)


class CalledOff(Exception):
    pass


class Dice:
    """The twin's choices are noted, and ours gets the same."""

    def __init__(self, seed):
        self.random, self.log = random.Random(seed), []

    def rolling(self, name):
        self.log.append([name])

        def pick(choices):
            if not choices:
                self.log.pop()
                raise CalledOff
            self.log[-1].append(self.random.choice(list(choices)))
            return self.log[-1][-1]

        return pick

    def repeating(self):
        picks = iter(self.log[-1][1:])
        return lambda _: next(picks)


def assert_follows_and_level(ours, twin):
    """The twin then takes our values, so that rounding errors don't add up."""
    assert ours.layout == twin.layout
    tolerance = 1e-12 if ours.form.dtype == torch.float64 and ours.rule is not Muon else 2e-6
    for name in twin.names:
        mine, theirs = ({"weight": run.model[name].data, **run.state(name)} for run in (ours, twin))
        if "momentum" in twin.group(name):  # torch doesn't count there
            theirs.pop("step", None)
        for key, expected in theirs.items():
            assert key in mine, f"{name} lacks its {key}"
            actual, expected = torch.as_tensor(mine[key]).cpu(), torch.as_tensor(expected)
            close = torch.allclose(actual.to(expected), expected, 10 * tolerance, tolerance)
            assert close, f"the {key} of {name} is {actual}, not {expected}"
            expected.copy_(actual)
        for key in mine.keys() - theirs.keys() - {"step"}:
            assert key in MOMENTS and not mine[key].any(), f"{name} has a {key}"


def assert_same_bits(ours, twin):
    """What the step didn't use may be in another form. A later step will tell."""
    for name in twin.names:
        assert_identical(ours.model[name], twin.model[name])
        if twin.model[name].grad is not None:
            mine, theirs = ours.state(name), twin.state(name)
            stems = [{re.sub("_codes|_scales", "", key) for key in each} for each in (mine, theirs)]
            assert stems[0] == stems[1]
            assert_identical(mine | theirs, theirs | mine)


def attempt(action, run, pick):
    """Whether the action was taken. Ours may refuse nothing but an option set to nonsense."""
    try:
        action(run, pick)
    except (ValueError, TypeError, RuntimeError) as error:
        if not any(re.search(rf"\b{key}: ", str(error)) for key in run.spoiled):
            raise
        after = run.snapshot()
        assert_identical(after[0], run.before[0])
        assert after[1] == run.before[1]
        return False
    run.just_stepped = action is step
    return True


def play_against_torch(rule, device, dice):
    form = dice.rolling("format")(FULL)
    twin = Run(rule, ORACLES[rule], form, "cpu", dice.rolling("start"))
    ours = Run(rule, rule, form, device, dice.repeating())
    for action in dice.random.choices([step] * 12 + EDITS + ROUTES, k=LENGTH):
        try:
            action(twin, dice.rolling(action.__name__))
        except CalledOff:
            continue
        except (Exception, CheckpointException):
            return "torch failed"
        if not all(param.isfinite().all() for param in params_of(twin.optimizer)):
            return "torch failed"
        if not attempt(action, ours, dice.repeating()):
            return "refused"
        assert_follows_and_level(ours, twin)
    return "completed"


def play_without_routes(rule, device, dice):
    form = dice.rolling("format")(LOW)
    twin = Run(rule, rule, form, device, dice.rolling("start"))
    ours = Run(rule, rule, form, device, dice.repeating())
    for action in dice.random.choices([step] * 4 + EDITS + ROUTES * 2, k=LENGTH // 2):
        try:
            if action in ROUTES:
                if not attempt(action, ours, dice.rolling(action.__name__)):
                    return "refused"
                action = step  # an edit takes its stored form at a load, or else at a step
            if not attempt(action, twin, dice.rolling(action.__name__)):
                return "refused"
        except CalledOff:
            continue
        action(ours, dice.repeating())
        if action is step:
            assert_same_bits(ours, twin)
    return "completed"


def play_all(play, rule, device):
    ends, actions = collections.Counter(), 0
    for seed in range(CASES):
        dice = Dice(f"{rule.__name__} {seed}")
        try:
            ends[play(rule, device, dice)] += 1
        except (Exception, CheckpointException) as error:
            lines = (f"  {name}{tuple(picks)}" for name, *picks in dice.log)
            raise AssertionError("\n".join([f"seed {seed}: {error}", *lines])) from error
        actions += len(dice.log) - 2
    print(f"{CASES} sequences, {actions} actions: {dict(ends)}")
    assert ends["refused"] <= 2 + CASES / 10, ends
    assert ends["completed"] >= CASES * 0.7 - 2, ends


@pytest.fixture(autouse=True)
def frozen_heap():
    """torch.distributed.checkpoint collects garbage in every call."""
    gc.freeze()
    yield
    gc.unfreeze()


@every_rule
def test_random_actions_end_as_they_do_in_torch(device, rule):
    play_all(play_against_torch, rule, device)


@every_rule
def test_no_route_leaves_a_trace_in_low_precision(device, rule):
    play_all(play_without_routes, rule, device)
