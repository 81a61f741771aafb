"""Chooses the ops for an imported network, so that it has the same layers in every format.

A reader maps its format's spellings and attributes to the arguments of these functions, and adds the ops that they
return. Axes count the batch. To try a layer and take it back, use `Graph.checkpoint` and `Graph.rollback`.
"""
