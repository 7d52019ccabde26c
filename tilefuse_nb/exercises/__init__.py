"""Exercises that mark an answer by what it means and what it costs, never by its text."""

from tilefuse_nb.exercises.goals import Goal
from tilefuse_nb.exercises.marking import Exercise, Mark

__all__ = ["Exercise", "Goal", "Mark"]
