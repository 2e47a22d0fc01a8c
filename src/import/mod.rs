//! Reads the files that users already have.
