//! Real agents in the lab, judged from the wire.

mod announcements;
mod demo;
mod faults;
mod fence;
mod handover;
mod lab;
mod peers;
mod reload;
mod strangers;
mod voters;
mod watch;
