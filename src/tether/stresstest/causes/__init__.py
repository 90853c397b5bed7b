"""Causes: the victim's mistakes, grouped by the rule that says when it makes them."""
