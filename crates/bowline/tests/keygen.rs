//! `bowline keygen`, through the real binary.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use bowline_core::key::PrivateKey;
use tempfile::tempdir;

/// Alice's key pair from RFC 7748, section 6.1.
const SECRET: &str = "dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo=";
const PUBLIC: &str = "hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo=";

/// With no umask, a file has the very mode that bowline asks for.
fn keygen(state_dir: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.env_clear().args(["-c", r#"umask 0; exec "$0" "$@""#, env!("CARGO_BIN_EXE_bowline"), "keygen"]);
    command.arg("--state-dir").arg(state_dir).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn printed(output: Output) -> String {
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    String::from_utf8(output.stdout).unwrap()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

#[test]
fn a_new_key_is_for_its_owner_only_and_just_its_public_half_is_printed() {
    let root = tempdir().unwrap();
    let state = root.path().join("lib/bowline");
    let public = printed(keygen(&state).output().unwrap());

    let stored = fs::read_to_string(state.join("key")).unwrap();
    let secret: PrivateKey = stored.strip_prefix("bowline-private-key-1:").unwrap().parse().unwrap();
    assert_eq!(public, format!("{}\n", secret.public()));
    assert_eq!((mode(&state), mode(&state.join("key"))), (0o700, 0o600));
    assert_eq!(mode(&root.path().join("lib")), 0o755, "others could swap the folder");
}

#[test]
fn two_nodes_get_different_keys() {
    let [one, other] = [(); 2].map(|()| printed(keygen(tempdir().unwrap().path()).output().unwrap()));
    assert_ne!(one, other);
}

#[test]
fn an_existing_key_is_kept_however_an_editor_saved_it() {
    for (before, after) in [("", "\n"), ("", ""), ("\u{feff}", "\r\n"), (" ", " \n\n")] {
        let state = tempdir().unwrap();
        let stored = format!("{before}bowline-private-key-1:{SECRET}{after}");
        fs::write(state.path().join("key"), &stored).unwrap();
        assert_eq!(printed(keygen(state.path()).output().unwrap()), format!("{PUBLIC}\n"));
        assert_eq!(fs::read_to_string(state.path().join("key")).unwrap(), stored);
    }
}

#[test]
fn json_output_is_an_object_with_the_key() {
    let state = tempdir().unwrap();
    fs::write(state.path().join("key"), format!("bowline-private-key-1:{SECRET}\n")).unwrap();
    let json = printed(keygen(state.path()).args(["--format", "json"]).output().unwrap());
    assert_eq!(json, format!("{{\"key\":\"{PUBLIC}\"}}\n"));
}

#[test]
fn runs_that_race_agree_on_one_key_and_leave_one_file() {
    let root = tempdir().unwrap();
    let state = root.path().join("state");
    let runs: Vec<_> = (0..16).map(|_| keygen(&state).spawn().unwrap()).collect();
    let keys: BTreeSet<_> = runs.into_iter().map(|run| printed(run.wait_with_output().unwrap())).collect();
    assert_eq!(keys, BTreeSet::from([printed(keygen(&state).output().unwrap())]));
    assert_eq!(fs::read_dir(&state).unwrap().count(), 1);
}

#[test]
fn a_damaged_key_file_is_refused_kept_and_not_shown() {
    let line = format!("bowline-private-key-1:{SECRET}\n");
    for damaged in [
        Vec::new(),
        line[..50].into(),
        SECRET.into(),
        line.replace("-1:", "-2:").into(),
        line.repeat(2).into(),
        line.repeat(100).into(),
        [line.as_bytes(), &[0xff]].concat(),
    ] {
        let state = tempdir().unwrap();
        fs::write(state.path().join("key"), &damaged).unwrap();
        let output = keygen(state.path()).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(error.contains("is damaged") && !error.contains(&SECRET[..8]), "{error}");
        assert_eq!(fs::read(state.path().join("key")).unwrap(), damaged);
    }
}

#[test]
fn a_folder_that_cannot_be_made_is_a_failure_that_names_the_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = keygen(file.path()).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert!(
        error.starts_with("error: can't create the key file") && error.contains("--state-dir"),
        "{error}"
    );
}
