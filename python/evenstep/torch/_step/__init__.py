"""From an optimizer's groups and state to the library's step."""
