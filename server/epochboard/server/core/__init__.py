"""The rules of a board, a module per concept. Nothing here does I/O or reads a clock.

`sequencer` turns requests into batches; `rules` says which function decides each call; `apply` folds
events into `state`. A rule checks everything first and emits last, so a raised refusal changes nothing.
"""
