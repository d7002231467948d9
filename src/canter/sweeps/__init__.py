"""Many runs from one file: grids, searches and populations."""
