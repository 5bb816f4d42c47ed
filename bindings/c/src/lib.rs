//! Palmier for C.
