//! What a run prints, all to standard error.

use std::{
    fmt::Write as _,
    io::{self, Write},
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::{history::LogEntry, metric::LOSS, state::State, tally::Sums, time_spent::TimeSpent};

const BETWEEN_DRAWS: Duration = Duration::from_millis(200);
/// Without a bar, between the lines of entries that are not notable.
const BETWEEN_LINES: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) enum Output {
    /// A bar on a terminal, and lines elsewhere.
    #[default]
    Usual,
    Bar(ProgressBar),
    Silent,
}

pub(crate) struct Console {
    bar: Option<ProgressBar>,
    is_silent: bool,
    /// When this process began to train, and after how many steps.
    start: (Instant, u64),
    drawn: Option<Instant>,
    printed: Instant,
}

impl Console {
    pub fn new(output: Output, state: &State) -> Self {
        let is_silent = matches!(output, Output::Silent);
        let bar = match output {
            Output::Usual => Some(ProgressBar::no_length()),
            Output::Bar(bar) => Some(bar),
            Output::Silent => None,
        };
        // indicatif hides a bar where standard error is no terminal.
        let bar = bar.filter(|bar| !bar.is_hidden());
        if let Some(bar) = &bar {
            let style = ProgressStyle::with_template("{bar:16} {pos}/{len} {wide_msg}");
            bar.set_style(style.expect("the template is valid"));
            bar.set_length(state.total_steps);
        }
        let now = Instant::now();
        Self {
            bar,
            is_silent,
            start: (now, state.steps),
            drawn: None,
            printed: now,
        }
    }

    /// Draws the bar if that is due. `sums` are of the batches since the last entry, as far as known.
    pub fn tick(&mut self, now: Instant, state: &State, sums: &Sums) {
        let Some(bar) = &self.bar else { return };
        if self.drawn.is_some_and(|drawn| now - drawn < BETWEEN_DRAWS) {
            return;
        }
        self.drawn = Some(now);
        let logged = || state.history.last()?.train.get(LOSS).copied();
        let loss = sums.means().remove(LOSS).or_else(logged);
        let loss = loss.map_or(String::new(), |loss| format!("loss {}, ", number(loss)));
        bar.set_position(state.steps);
        bar.set_message(loss + &self.pace(now, state));
    }

    pub fn entry(&mut self, entry: &LogEntry, is_notable: bool, state: &State) {
        let now = Instant::now();
        // A validation before the first step says nothing about the pace.
        if entry.step == self.start.1 {
            self.start.0 = now;
        }
        let is_due = self.bar.is_none() && now - self.printed >= BETWEEN_LINES;
        if self.is_silent || !(is_notable || is_due) {
            return;
        }
        self.printed = now;
        let mut line = format!(
            "epoch {}, step {}/{}",
            entry.epoch, entry.step, state.total_steps
        );
        for (part, means) in [("train", &entry.train), ("valid", &entry.valid)] {
            for (index, (name, &mean)) in means.iter().enumerate() {
                let lead = if index == 0 {
                    format!(" | {part}")
                } else {
                    ",".to_owned()
                };
                let _ = write!(line, "{lead} {} {}", name.escape_debug(), number(mean));
            }
        }
        if self.bar.is_none() && state.steps > self.start.1 {
            let _ = write!(line, " | {}", self.pace(now, state));
        }
        self.say(&line);
    }

    pub fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.println(line),
            None if self.is_silent => {}
            // A closed pipe is no reason to lose the run.
            None => drop(io::stderr().write_all(format!("{line}\n").as_bytes())),
        }
    }

    /// The last line.
    pub fn sum_up(&self, state: &State, time: &TimeSpent) {
        let steps = state.steps - self.start.1;
        if steps == 0 {
            return;
        }
        let mut line = format!("{steps} steps in {:.1?}", time.training());
        if !time.validation.is_zero() {
            let _ = write!(line, " and validation in {:.1?}", time.validation);
        }
        self.say(&format!("{line}; {time}"));
    }

    fn pace(&self, now: Instant, state: &State) -> String {
        let seconds = (now - self.start.0).as_secs_f64() / (state.steps - self.start.1) as f64;
        if !seconds.is_normal() {
            return String::new();
        }
        let mut pace = match seconds {
            ..1.0 => format!("{:.1} steps/s", seconds.recip()),
            _ => format!("{seconds:.1} s/step"),
        };
        let left = seconds * state.total_steps.saturating_sub(state.steps) as f64;
        if let Some(left) = Duration::try_from_secs_f64(left)
            .ok()
            .filter(|it| !it.is_zero())
        {
            let _ = write!(pace, ", {} left", HumanDuration(left));
        }
        pace
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn number(value: f64) -> String {
    match value.abs() {
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}
