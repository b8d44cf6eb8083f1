"""One module for each kind of block: its sizes, and the operations that it is made of.

A module's name is the kind that a model's table gives, and its `BLOCK` is the class. Nothing lists them.
"""
