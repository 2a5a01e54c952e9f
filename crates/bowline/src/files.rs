//! Files that bowline reads and writes.
