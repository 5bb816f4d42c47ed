//! A driver.
