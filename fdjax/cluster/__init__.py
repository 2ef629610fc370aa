"""The devices and hosts of one command."""
