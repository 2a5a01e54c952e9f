//! Namespaces and virtual links, for the lab.
