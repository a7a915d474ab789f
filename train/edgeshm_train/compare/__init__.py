"""The papers' experiments on a user's own readings. Nothing here chooses or calibrates a deployed model."""
