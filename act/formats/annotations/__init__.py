"""Annotation formats: one module for each, with its reader and, if it has one, its writer.

`base` defines what the readers return and the writers take. `reader` detects a file's format.
The `*_parser` modules hold the syntax that several formats share.
"""
