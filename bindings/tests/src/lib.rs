//! Tests and a benchmark that cross languages.
