//! Searches and their verdicts.

mod assertions;
mod bug_families;
mod causes;
mod caveats;
mod coverage;
mod exploring;
mod file_verdicts;
mod findings;
mod generated_flows;
mod lost_updates;
mod misbehaving_models;
mod one_at_a_time;
mod postgresql;
mod property_runs;
mod realism;
mod replay;
mod reshaped_flows;
mod respelt_flows;
mod scenes;
mod tolerating;
mod unconfirmed;
mod undecided;
mod verdicts;
