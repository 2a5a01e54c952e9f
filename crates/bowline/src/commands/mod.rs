//! One module for each command, with its `Args` and its `run`.

pub mod demo;
pub mod force_voters;
pub mod init;
pub mod keygen;
pub mod status;
