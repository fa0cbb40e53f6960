"""What the notebooks lean on: a module to a lesson, with the checkers of its exercises. It changes with them."""
