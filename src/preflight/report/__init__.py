"""Building, saving and comparing reports."""
