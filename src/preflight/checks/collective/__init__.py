"""What the collectives showed, and the search for the cause of one that failed."""
