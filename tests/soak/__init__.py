"""Long runs of an ensemble with default settings, to show when it changes its leader."""
