"""What hosts and models accept, as data."""
