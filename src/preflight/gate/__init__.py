"""`preflight gate`: every node joins node 0, which checks them all before each starts COMMAND."""
