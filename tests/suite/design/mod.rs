//! Stating a design: the catalogue, and scenario files.

mod bad_scenario_files;
mod catalogue;
mod limits;
mod scenario_files;
mod starting_points;
mod steps;
