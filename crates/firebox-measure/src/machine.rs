//! Facts about the machine and the run.

use std::process::Command;

use firebox_report::{Results, System};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind};

/// The processor, the threads that this process may use, the memory and the operating system.
pub fn system() -> System {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let machine = sysinfo::System::new_with_specifics(wanted).ok();
    let brand = machine
        .as_ref()
        .and_then(|machine| Some(machine.cpus().first()?.brand().trim()));
    let cpu = brand.filter(|brand| !brand.is_empty()).unwrap_or("unknown");

    let mut system = System::new(
        cpu,
        std::thread::available_parallelism().map_or(1, usize::from),
    );
    system.memory_bytes = machine
        .map(|machine| machine.total_memory())
        .filter(|&bytes| bytes > 0);
    system.os = sysinfo::System::long_os_version().ok();
    system.arch = Some(std::env::consts::ARCH.into());
    system
        .versions
        .insert("firebox".into(), env!("CARGO_PKG_VERSION").into());
    system
}

/// The current time in UTC, to the second, in RFC 3339 form.
pub fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// Results without rows that state the machine, the date, this process's command line and, if `git`
/// knows it, the commit of the current folder.
pub fn results() -> Results {
    let mut results = Results::new("custom", system());
    results.date = Some(timestamp());
    results.commit = commit();
    let program = std::env::args_os().next().unwrap_or_default();
    results.command = Some(command_line(&quoted(&program.to_string_lossy())));
    if cfg!(debug_assertions) {
        results.system.features.push("debug build".into());
    }
    results
}

/// `program` as it is given, followed by this process's arguments, quoted for a POSIX shell.
pub fn command_line(program: &str) -> String {
    let arguments = std::env::args_os().skip(1);
    arguments.fold(program.into(), |line, word| {
        line + " " + &quoted(&word.to_string_lossy())
    })
}

fn commit() -> Option<String> {
    let describe = [
        "describe",
        "--always",
        "--dirty",
        "--abbrev=12",
        "--exclude=*",
    ];
    let output = Command::new("git").args(describe).output().ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn quoted(word: &str) -> String {
    let plain =
        |c: char| c.is_alphanumeric() || "-_./=,:+".contains(c) || c == std::path::MAIN_SEPARATOR;
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::quoted;

    #[test]
    fn only_words_that_a_shell_would_change_are_quoted() {
        let words = ["--suite=a,b", "two words", "", "it's"].map(quoted);
        assert_eq!(words, ["--suite=a,b", "'two words'", "''", r"'it'\''s'"]);
    }
}
