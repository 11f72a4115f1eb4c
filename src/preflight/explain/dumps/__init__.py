"""The dumps of torch's flight recorder."""
