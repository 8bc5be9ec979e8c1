//! MySQL 8.4 with InnoDB, taking SQL text.
