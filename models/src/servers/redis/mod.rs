//! Redis 7.0: keys, TTLs, scripts, pub/sub and replicas.
