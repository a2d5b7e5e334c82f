"""Compiled inner loops. Importing a module here loads numba, unless its docstring says otherwise."""
