"""What the patches of all engines have in common."""
