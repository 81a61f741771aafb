"""The result of `cnncalc compare --diff`: the layers that were added, removed or changed."""
