//! Views of plans and status, for people and programs.
