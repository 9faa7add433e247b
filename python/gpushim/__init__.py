"""The parts of gpushim that are written in Python: see `gpushim.report`."""
