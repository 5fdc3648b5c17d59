"""The parts of train_formats.py."""
