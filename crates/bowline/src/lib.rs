//! The `bowline` program. Its interface is the command line, not this library.

mod cli;
mod commands;
mod files;

pub use cli::main;
