//! Carries out a plan, one pure step at a time.
