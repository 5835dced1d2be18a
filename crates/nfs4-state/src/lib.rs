//! An NFSv4 state manager with no global lock.
