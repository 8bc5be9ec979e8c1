//! Real MySQL and Redis servers.
