//! Throw-away hosts, faults and probes.
