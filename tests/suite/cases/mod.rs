//! Cases recorded from real servers, played on the models.

mod files;
mod mysql;
mod postgresql;
mod redis;
