//! Model providers, the catalog and the rate-limit scheduler of clauded.
