"""Times fastml beside its peers, each in a process of its own: ``python -m bench.race``."""
