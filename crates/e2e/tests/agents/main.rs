//! Real agents in the lab, judged from the wire.

mod lab;
