"""What is trained: the model's sizes, the settings, and the arms that each setting compares."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    context: int
    batch: int
    evaluation_batch: int
    steps: int


SIZES = {
    "10M": Size(4, 448, 7, context=256, batch=32, evaluation_batch=256, steps=1000),
    "tiny": Size(1, 32, 2, context=16, batch=4, evaluation_batch=8, steps=20),
}

BASELINE = "torch"  # torch.optim on f32 weights. The others are evenstep's, named WEIGHTS-MOMENTS
RECIPES = ("polar-express", "split", "normuon", "cautious")  # on f32 weights
F32_ARMS = (BASELINE, "f32", *RECIPES)
ADAMW_ARMS = (
    BASELINE,
    "split16-f32",
    "stochastic-bf16",
    "split8-int8",
    "stochastic-int8",
    "nearest-bf16",
)
MUON_ARMS = (*F32_ARMS, "stochastic-bf16", "stochastic-int8", "stochastic-linear8")
ARMS = tuple(dict.fromkeys(ADAMW_ARMS + MUON_ARMS))


@dataclass(frozen=True)
class Setting:
    lr: float
    beta2: float
    arms: tuple[str, ...] = ADAMW_ARMS
    muon: bool = False
    share_of_steps: float = 1
    tolerance: float = 0.005  # an arm passes within this, or within the spread between seeds


SETTINGS = {
    "b2-0.95": Setting(lr=1e-3, beta2=0.95, arms=(*ADAMW_ARMS, "cautious")),
    "b2-0.999": Setting(lr=1e-3, beta2=0.999),
    # Half the gap between bf16 numbers near a typical weight, 0.02, is 6e-5.
    "low-lr": Setting(lr=5e-5, beta2=0.95),
    # Muon learns faster, and in as many steps would learn a short text by heart.
    "muon": Setting(1e-3, 0.95, MUON_ARMS, muon=True, share_of_steps=0.5, tolerance=0),
}
