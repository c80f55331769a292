use std::{
    fs, io,
    path::Path,
    sync::{Arc, Mutex},
};

use burn::nn::Linear;
use firebox_fit::{
    Fit, Fitted, Metric,
    indicatif::{ProgressBar, ProgressDrawTarget, TermLike},
};
use tempfile::tempdir;

use crate::support::*;

const ODD_NAME: &str = "=1+1,\"é\x1b[2J\"";

fn with_odd_name<'a>() -> Fit<'a, Linear, Batch> {
    let closure = |model: &Linear, batch: Batch| {
        (loss(model, batch.clone()), Metric::mean(ODD_NAME, batch.0))
    };
    Fit::new(linear(&flex()), loader(10, &flex()), closure).validate(loader(4, &flex()))
}

/// It breaks at step 5, after a checkpoint at step 3, and is resumed. Steps above 127 take two bytes.
fn broken_and_resumed(folder: &Path) -> Fitted<Linear> {
    let fit = || {
        with_odd_name()
            .folder(folder)
            .validate_steps(3 * 43)
            .silent()
    };
    let broken = fit()
        .checkpoint_steps(3)
        .log_steps(1)
        .on_log(|entry| match entry.step {
            5 => Err("it broke".into()),
            _ => Ok(()),
        });
    assert_says(broken.steps(130), "it broke");
    assert_eq!(table_in(folder).lines().count(), 6);
    fit().log_steps(2).steps(130).unwrap()
}

#[test]
fn the_table_has_each_entry_once_and_no_formula() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let run = broken_and_resumed(folder.path());
    assert_eq!(steps(&run)[..6], [1, 2, 3, 4, 6, 8]);

    let mut table = csv::Reader::from_path(folder.path().join("metrics.csv")).unwrap();
    let names = Vec::from_iter(table.headers().unwrap().iter().map(str::to_owned));
    let expected =
        format!("step epoch rate train/{ODD_NAME} train/loss valid/{ODD_NAME} valid/loss");
    assert_eq!(names.join(" "), expected);
    let rows: Vec<Vec<Option<f64>>> = table.deserialize().map(Result::unwrap).collect();
    let expected = run.history.iter().map(|entry| {
        let means = [&entry.train, &entry.valid].into_iter();
        let means = means.flat_map(|means| [ODD_NAME, "loss"].map(|name| means.get(name).copied()));
        let place = [entry.step as f64, entry.epoch as f64, entry.rate];
        Vec::from_iter(place.map(Some).into_iter().chain(means))
    });
    assert_eq!(rows, Vec::from_iter(expected));
}

#[test]
fn tensorboard_reads_each_entry_once() {
    let Some(mut python) = python() else { return };
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let run = broken_and_resumed(folder.path());
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fit/read_events.py");
    let read = python.arg(script).arg(folder.path()).output().unwrap();
    assert!(read.status.success(), "{read:?}");

    let mut reader = csv::ReaderBuilder::new();
    let mut reader = reader.has_headers(false).from_reader(&read.stdout[..]);
    let found: Vec<(String, u64, f32, f64)> = reader.deserialize().map(Result::unwrap).collect();
    let mut expected = Vec::new();
    for entry in &run.history {
        let values = entry.metrics().chain([("rate".to_owned(), entry.rate)]);
        expected.extend(values.map(|(tag, it)| (tag, entry.step, it as f32, entry.unix_time)));
    }
    expected.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(found, expected);
}

#[test]
fn the_table_of_another_program_is_not_overwritten() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    fs::write(folder.path().join("metrics.csv"), "theirs").unwrap();
    assert_says(plain().folder(folder.path()).epochs(1), "another program's");
    assert_eq!(table_in(folder.path()), "theirs");

    // Our own, of a run that never reached a checkpoint, is.
    fs::remove_file(folder.path().join("metrics.csv")).unwrap();
    let broken = plain()
        .folder(folder.path())
        .on_log(|_| Err("it broke".into()));
    assert_says(broken.epochs(1), "it broke");
    plain().folder(folder.path()).steps(1).unwrap();
    assert_eq!(table_in(folder.path()).lines().count(), 2);
}

#[derive(Clone, Debug, Default)]
struct Screen(Arc<Mutex<String>>);

macro_rules! ignored {
    ($($name:ident($($argument:ty)?)),*) => {$(
        fn $name(&self $(, _: $argument)?) -> io::Result<()> {
            Ok(())
        }
    )*};
}

impl TermLike for Screen {
    fn width(&self) -> u16 {
        120
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0.lock().unwrap().push_str(text);
        Ok(())
    }

    ignored!(
        move_cursor_up(usize),
        move_cursor_down(usize),
        move_cursor_left(usize),
        move_cursor_right(usize),
        clear_line(),
        flush()
    );
}

#[test]
fn the_bar_shows_loss_rate_and_time_left_and_no_name_commands_the_terminal() {
    let (_turn, screen) = (turn(), Screen::default());
    let target = ProgressDrawTarget::term_like(Box::new(screen.clone()));
    let fit = with_odd_name().progress_bar(ProgressBar::with_draw_target(None, target));
    let slow = fit.weight(|_| {
        std::thread::sleep(std::time::Duration::from_millis(210));
        1.0
    });
    slow.epochs(1).unwrap();
    let shown = screen.0.lock().unwrap();
    for words in [
        "2/3 loss 1.",
        "step",
        " left",
        "epoch 1, step 3/3 | train",
        r"é\u{1b}[2J",
        "bound by",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    assert!(!shown.contains("\x1b[2J"), "{shown}");
}
