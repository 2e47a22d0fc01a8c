//! Turns a snapshot and rules into a plan. Deterministic.
