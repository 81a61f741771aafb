"""The plot of `cnncalc compare --diff`, which is that of its two models."""

from cnncalc.commands.compare.plot import plot as plot
