//! Property checkers.
