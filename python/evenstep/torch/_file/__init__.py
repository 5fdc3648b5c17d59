"""The checkpoint file that C reads and writes too. The library packs it and checks it."""
