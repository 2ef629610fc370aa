"""The channels. Every class here with a `name` can be chosen by that name."""
