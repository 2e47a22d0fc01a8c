//! The engine's four traits in memory, with faults.
