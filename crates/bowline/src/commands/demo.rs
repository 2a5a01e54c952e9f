//! `bowline demo`.

use crate::cli::{Common, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Common, _: Args) -> Result<(), Failure> {
    Err(Failure::Usage("demo is not available".into()))
}
