//! `bowline init`.

use crate::cli::{Common, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Common, _: Args) -> Result<(), Failure> {
    Err(Failure::Usage("init is not available".into()))
}
