"""The modes that take each gradient during the backward pass."""
