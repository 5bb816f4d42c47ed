//! Palmier for Python.
