//! `bowline keygen`.

use crate::cli::{Common, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Common, _: Args) -> Result<(), Failure> {
    Err(Failure::Usage("keygen is not available".into()))
}
