"""The notebooks' pictures and the checkers of their exercises, with a module for each lesson."""
