//! One module for each command, with its `Args` and its `run`.

pub mod demo;
pub mod init;
pub mod keygen;
