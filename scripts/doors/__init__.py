"""The parts of scripts/bench-doors."""
