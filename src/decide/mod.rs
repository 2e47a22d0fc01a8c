//! Whether to plan or run now. No I/O and no clock.
