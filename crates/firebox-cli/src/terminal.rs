//! All that the command shows: results, warnings, errors and progress.

use std::io::{self, Write};
use std::sync::LazyLock;

use firebox_report::{printable, printable_line};
use firebox_store::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes to standard output. A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match write!(output, "{}", printable(text)).and(output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Writes one line to standard output, whatever the names and paths in it hold.
pub fn print_line(line: &str) -> io::Result<()> {
    print(&format!("{}\n", printable_line(line)))
}

/// Writes to standard error. If that is closed, the exit status is all that can be said.
pub fn eprint(text: &str) {
    let text = printable(text).to_string();
    let _ = BARS.suspend(|| io::stderr().write_all(text.as_bytes()));
}

/// Sends the errors and warnings of this command and its libraries to standard error.
pub fn start_logging() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        let label = match record.level() {
            Level::Error => "error",
            _ => "warning",
        };
        let message = record.args().to_string();
        eprint(&format!("{label}: {}\n", printable_line(&message)));
    }

    fn flush(&self) {}
}

/// A bar on standard error, if that is a terminal. It clears itself when dropped.
pub fn progress_bar(action: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
    BARS.add(ProgressBar::new(total))
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(action)
        .with_finish(ProgressFinish::AndClear)
}

/// A progress bar that one of the store's long operations drives.
pub fn show_progress(action: &'static str) -> impl FnMut(Progress) {
    let bar = progress_bar(action, 0);
    move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    }
}

/// "1 record", "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
