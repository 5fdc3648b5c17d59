"""Keys of torch's state dicts that `evenstep diff` knows too, without importing torch."""

RECENT_NORMS = "evenstep_recent_norms"
NO_BUFFER = "in 8-bit codes; for torch's optimizers, save state_dict(portable=True)"
