//! `bowline keygen`: create this node's key if it has none, and print the public half.

use bowline_core::key::PrivateKey;

use crate::cli::{self, Common, Failure, Format};
use crate::files;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(common: &Common, _: Args) -> Result<(), Failure> {
    files::create_key(&common.state_dir, &PrivateKey::from_bytes(rand::random()))?;
    // The file decides: it may be older than this run, or the work of one that raced it.
    let key = files::read_key(&common.state_dir)?.public();
    match common.format {
        Format::Text => cli::print(key),
        Format::Json => cli::print(serde_json::json!({ "key": key })),
    }
}
