"""Hardening: retrain a victim under a limit on its faults, and test the result afresh."""
