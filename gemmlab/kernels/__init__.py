"""Kernel writers: a candidate goes in and text comes out. Nothing here runs anything."""
