//! Benchmarks of locklab against its peers.
