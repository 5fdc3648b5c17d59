"""Other optimizers' names. Nothing here reads them, so they must not ask for anything."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from evenstep.torch._types import FAMILIES, Group, Hyper, Settings


class Facts(NamedTuple):
    """What the step does with a group."""

    group: Group
    hyper: Hyper
    settings: Settings


class Alias(NamedTuple):
    is_met: Callable[[Any, Facts], object]
    advice: str


def _is_off(value: object, _: object = None) -> bool:
    return not isinstance(value, Tensor) and value in (None, 0)


def _clips(value: object, facts: Facts) -> bool:
    return _is_off(value) or value in (math.inf, facts.settings.max_grad_norm)


def _decouples(value: object, facts: Facts) -> bool:
    hyper = facts.hyper
    coupled = (
        hyper.rule in ("adam", "sgd", "rmsprop", "adagrad")
        or hyper.options.get("decoupled_weight_decay") is False
    )
    return _is_off(hyper.options["weight_decay"]) or bool(value) != coupled


def _corrects_bias(value: object, facts: Facts) -> bool:
    has_bias = "beta2" in facts.hyper.options and facts.hyper.rule != "lion"
    options = facts.hyper.options
    return bool(value) == (has_bias and bool(options.get("correct_bias", True)))


def _names_the_rule(value: object, facts: Facts) -> bool:
    named = value.lower() if isinstance(value, str) and value.lower() in FAMILIES else None
    adamw = (named, facts.hyper.rule) == ("adamw", "transformers_adamw")
    return named in (None, facts.hyper.rule) or adamw


def _rounds(value: object, facts: Facts) -> bool:
    return value is None or bool(value) == (facts.group["weights"] in ("auto", "stochastic"))


_MUON_GROUP = "give Muon a group with 'rule': 'muon' or 'adamw'"
# An eps is not among them: a rule that divides by nothing is right for any.
_TABLE = {
    "amsgrad nesterov momentum dampening flatten betas ns_steps ns_coefficients adjust_lr_fn": (
        Alias(_is_off, "it is an option of another rule")
    ),
    "split stack": Alias(
        lambda v, f: _is_off(v) or f.hyper.rule == "muon", "give it to a group of Muon's"
    ),
    "normuon_beta2": Alias(
        lambda v, f: _is_off(v) or v == f.hyper.options.get("normuon_beta2"),
        "give it to a group of Muon's",
    ),
    "max_norm clip_norm clipnorm grad_clip clip_grad clip_grad_norm gradient_clip_val": Alias(
        _clips, "give the optimizer max_grad_norm"
    ),
    "found_inf grad_scale inv_scale inv_grad_scale loss_scale": Alias(
        lambda value, _: value is None,
        "set the optimizer's attributes grad_scale and found_inf, or use a GradScaler",
    ),
    "decoupled_weight_decay decoupled_decay weight_decouple decouple adam_w_mode adamw_mode": Alias(
        _decouples, "choose between Adam and AdamW, or another rule that decays that way"
    ),
    "correct_bias bias_correction": Alias(
        _corrects_bias, "only TransformersAdamW, Prodigy and Lamb can choose, by their own argument"
    ),
    "use_muon is_muon": Alias(lambda v, f: bool(v) == (f.hyper.rule == "muon"), _MUON_GROUP),
    "use_adam use_adamw": Alias(lambda v, f: bool(v) == (f.hyper.family == "adam"), _MUON_GROUP),
    "rule algorithm": Alias(_names_the_rule, f"take that rule's class, or {_MUON_GROUP}"),
    "adamw_lr adamw_betas adamw_eps adamw_wd": Alias(
        _is_off, "give a group with 'rule': 'adamw' its own lr, betas, eps and weight_decay"
    ),
    "beta1": Alias(lambda v, f: v in (None, f.hyper.options.get("beta1")), "set betas"),
    "beta2": Alias(lambda v, f: v in (None, f.hyper.options.get("beta2")), "set betas"),
    "beta3": Alias(lambda v, f: f.hyper.options.get("beta3", v) == v or v is None, "set betas"),
    "optim_bits": Alias(lambda v, f: (v == 8) == (f.group["moments"] == "int8"), "set moments"),
    "stochastic_rounding bf16_stochastic_round": Alias(_rounds, "set weights"),
    "master_weights kahan_sum": Alias(
        lambda v, f: _is_off(v) or f.group["weights"] in ("master", "split8", "split16"),
        "set weights to 'master', 'split16' or 'split8'",
    ),
}
ALIASES = {name: alias for names, alias in _TABLE.items() for name in names.split()}

# What gives away a state dict that doesn't name its rule: among our own rules, and among others.
# Users have keys such as "alpha" or "d" too, so those count only together.
_TELLING_OPTIONS = ("betas", "eps", "dampening", "ns_steps")
_TELLING_KEYS = {
    "Prodigy or D-Adaptation": ["s p0", "d s", "d0", "d_coef", "d_max"],
    "AdEMAMix": ["exp_avg_fast", "m1_m2", "beta3", "t_beta3", "beta3_warmup", "t_alpha_beta3"],
    "Schedule-Free": ["weight_lr_power", "z train_mode"],
    "Schedule-Free RAdam": ["silent_sgd_phase"],
    "TensorFlow's RMSprop": ["lr_in_momentum"],
    "Adafactor or CAME": ["row_var", "exp_avg_sq_row", "relative_step", "beta2_decay"],
    "Adamax": ["exp_inf"],
    "AdaBelief": ["exp_avg_var"],
    "Adan": ["exp_avg_diff"],
    "Lamb or LARS": ["trust_clip", "always_adapt", "trust_ratio", "trust_coeff"],
    "Sophia": ["hessian"],
    "SOAP or Shampoo": ["precondition_frequency", "shampoo_beta"],
    "GaLore": ["update_proj_gap"],
    "RMSprop or Adadelta": ["square_avg", "centered alpha", "rho eps"],
    "Adagrad": ["lr_decay initial_accumulator_value"],
    "ASGD": ["lambd t0"],
    "Rprop": ["etas step_sizes"],
    "LBFGS": ["history_size line_search_fn"],
}


def check_keys(keys: set[Any], current: set[str]) -> None:
    """Of a checkpoint's groups and state, beside those of the optimizer's groups."""
    for algorithm, signs in _TELLING_KEYS.items():
        for sign in map(str.split, signs):
            if keys.issuperset(sign) and not current.issuperset(sign):  # else the user's own
                raise ValueError(
                    f"state_dict: is of another algorithm: it has {sign}, as {algorithm} does"
                )


def check_algorithm(
    groups: list[Group], states: dict[Any, Any], current: list[Group], names: set[str]
) -> None:
    """Refuses the groups and state of a state dict by their keys. `names` are our state's."""
    for index, (then, now) in enumerate(zip(groups, current, strict=True)):
        known = {*now, "betas"} if "rule" in then and "rule" in now else now  # Muon's
        foreign = [key for key in _TELLING_OPTIONS if key in then and key not in known]
        own = [states[key] for key in then["params"] if isinstance(states.get(key), dict)]
        if foreign:
            raise ValueError(f"state_dict: is of another algorithm: group {index} has {foreign}")
        check_keys(set(then).union(*own), names.union(now))
        if "trust_clip" in now and "trust_clip" not in then:  # Lamb's state is named as Adam's
            raise ValueError(f"state_dict: is of another algorithm: group {index} lacks trust_clip")
