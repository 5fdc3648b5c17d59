"""A parameter's state: its checks and conversions, and state dicts."""
