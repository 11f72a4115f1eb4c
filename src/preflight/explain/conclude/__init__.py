"""Step 5: choose among the diagnoses, and merge them into candidates."""
