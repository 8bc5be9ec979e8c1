//! Conformance cases: scripted steps with the results that real servers gave.
