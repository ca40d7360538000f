"""The parts from which `updates` makes a three-way merge of a recipe.

`merging` merges two texts, `state` stores their base, and `rules` is what a distro adds.
"""
