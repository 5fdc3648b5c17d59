"""The classes: each turns a group into a rule and its options."""
