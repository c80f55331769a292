//! Other people's text on a terminal.

use std::fmt;

/// Shows text so that a terminal obeys none of it. Each control character but a line feed or a
/// tab, and each that breaks or reorders a line, becomes `\u001b` and the like, which inside a
/// JSON string still means that character.
pub fn printable(text: &str) -> impl fmt::Display {
    escaped(text, &['\n', '\t'])
}

/// Like [`printable`], for a name or a message that must stay one line.
pub fn printable_line(text: &str) -> impl fmt::Display {
    escaped(text, &[])
}

fn escaped(text: &str, kept: &[char]) -> impl fmt::Display {
    let is_command = move |c: char| match c {
        '\u{61c}' | '\u{200e}' | '\u{200f}' => true,
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => c.is_control() && !kept.contains(&c),
    };
    fmt::from_fn(move |f| {
        let mut shown = 0;
        for (at, c) in text.char_indices().filter(|&(_, c)| is_command(c)) {
            write!(f, "{}\\u{:04x}", &text[shown..at], u32::from(c))?;
            shown = at + c.len_utf8();
        }
        f.write_str(&text[shown..])
    })
}
