//! What reaches the terminal.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use firebox_store::{DType, Field};

use crate::desk::Desk;

#[cfg(unix)]
#[test]
fn no_key_name_or_path_reaches_the_terminal_with_its_escapes() {
    let desk = Desk::new();
    let name = "a\u{1b}]0;title\u{7}\u{9b}2J";
    let field = Field::new(name, DType::U8, &[], &[1]);
    desk.open(name).put(name, &[field]).unwrap();
    fs::write(desk.path("keys.txt"), format!("{name}\nb\n{name}\n")).unwrap();
    for (words, status) in [
        ("ls NAME --long", 0),
        ("info NAME", 0),
        ("merge s NAME", 0),
        ("export NAME NAME.safetensors", 0),
        ("import s NAME.safetensors --rows", 2),
        ("import s NAME.npy", 2),
        ("import s version1.npy --rows --keys keys.txt", 2),
    ] {
        let text = desk.run(&words.replace("NAME", name), status);
        assert!(text.contains("]0;title"), "{words}: {text}");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{words}");
    }
    let mut wrong_call = desk.command(&format!("store rm s --{name}"));
    let output = wrong_call.env("CLICOLOR_FORCE", "1").output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(
        text.starts_with("error: unexpected argument '--a"),
        "{text}"
    );
    assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}']));
}

#[cfg(unix)]
#[test]
fn no_name_starts_a_line_of_its_own_or_turns_one_around() {
    let desk = Desk::new();
    let name = "a\nforged\u{202e}\u{200f}";
    let field = Field::new(name, DType::U8, &[], &[1]);
    desk.open(name).put(name, &[field]).unwrap();
    for (words, status) in [
        ("ls NAME --long", 0),
        ("info NAME", 0),
        ("merge s NAME", 0),
        ("export NAME NAME.parquet", 0),
        ("import NAME NAME.parquet --columns other", 2),
        ("import NAME label.npy", 0),
        ("rm NAME label", 0),
        ("rm s --NAME", 2),
    ] {
        let text = desk.run(&words.replace("NAME", name), status);
        assert!(
            text.contains("forged") && !text.contains("\nforged"),
            "{text}"
        );
        assert!(!text.contains(['\u{202e}', '\u{200f}']), "{words}");
    }
}

#[test]
fn a_listing_names_exactly_its_keys_to_rm() {
    let desk = Desk::new();
    let keys = ["\u{feff}id1", "id1 ", r"id\x31", "id1\r", "\u{a0}", " "];
    let put = |key| desk.open("s").put(key, &[Field::bytes(b"")]).unwrap();
    keys.into_iter().for_each(put);
    desk.write("listing", desk.run("ls s", 0));
    put("id1");
    desk.run("rm s --escaped --keys listing", 0);
    assert_eq!(desk.run("ls s", 0), "id1\n");
}

#[test]
fn an_error_keeps_its_status_when_standard_error_is_closed() {
    let desk = Desk::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = desk.command("store info absent").stderr(writer).status();
    assert_eq!(status.unwrap().code(), Some(2));
}

#[test]
fn a_wait_for_the_lock_is_announced_or_ends_at_its_timeout() {
    let desk = Desk::new();
    desk.run("import s version1.npy", 0);
    let lock = File::open(desk.path("s/firebox.lock")).unwrap();
    lock.lock().unwrap();
    desk.assert_refused("import s version2.npy --lock-timeout 0.05", "lock");
    desk.assert_refused("compact s --lock-timeout soon", "a number of seconds");

    let mut command = desk.command("store import s version2.npy --lock-timeout 60");
    let mut waiting = command
        .stderr(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let first = BufReader::new(waiting.stderr.take().unwrap())
        .lines()
        .next();
    lock.unlock().unwrap();
    assert!(waiting.wait().unwrap().success());
    let first = first.unwrap().unwrap();
    assert!(
        first.starts_with("warning: ") && first.contains("lock"),
        "{first}"
    );
}
