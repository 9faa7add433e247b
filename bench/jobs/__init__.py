"""Whole PyTorch jobs on a card that is too small for them, beside what their users would do."""
