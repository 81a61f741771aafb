"""Everything that needs torch: building modules, checking the analysis against them, and timing them."""
