use firebox_measure::{ModelSize, Row, Subject};
use firebox_report::Status;

use crate::fake::{FakeClock, LazyDevice, ms, nanos};

#[test]
fn rows_carry_the_samples_the_paired_ratio_and_the_failures() {
    let clock = FakeClock::default();
    let comparison = clock.bench().build().unwrap().compare([
        clock.subject("new", |_| ms(1)),
        clock.subject("old", |_| ms(4)),
        clock.subject("broken", |_| panic!("no kernel")),
    ]);
    let rows = comparison
        .baseline("old")
        .measurements(&Row::new("suite", "case", "").backend("flex"));

    let [new, old, broken] = &rows[..] else {
        panic!("{rows:?}")
    };
    assert_eq!((new.value, new.samples.len()), (Some(nanos(ms(1))), 100));
    assert_eq!(new.id().to_string(), "suite / case / new / flex / time");
    assert_eq!((new.baseline, old.baseline), (false, true));
    let [ratio] = &old.ratios[..] else {
        panic!("{old:?}")
    };
    assert_eq!(
        (&*ratio.subject, ratio.value, ratio.interval),
        ("new", 4.0, Some([4.0, 4.0]))
    );
    assert_eq!(
        (broken.status, broken.reason.as_deref()),
        (Status::Failed, Some("panicked: no kernel"))
    );
}

#[test]
fn what_was_not_read_has_no_row() {
    let clock = FakeClock::default();
    let subject = clock.subject("model", |_| ms(1)).parameters(ModelSize {
        count: 10,
        bytes: 20,
    });
    let timing = clock.bench().build().unwrap().run(subject).unwrap();
    let rows = timing.details(&Row::new("suite", "case", "model"));

    let metrics: Vec<_> = rows.iter().map(|row| &*row.metric).collect();
    assert_eq!(
        metrics,
        [
            "first call",
            "enqueue",
            "empty sync",
            "warm-up",
            "total",
            "parameters",
            "parameter bytes"
        ]
    );
    assert!(rows.iter().all(|row| row.detail));
}

#[test]
fn results_state_the_machine_the_device_the_date_and_the_command() {
    let clock = FakeClock::default();
    let device = &LazyDevice::new(&clock);
    let subjects = [("a", 2), ("b", 1)]
        .map(|(name, cost)| Subject::new(name, device, move || device.launch(ms(cost))));
    let results = clock
        .bench()
        .build()
        .unwrap()
        .compare(subjects)
        .results("suite", "case");

    assert_eq!(results.duplicates(), []);
    assert!(results.measurements[0].baseline);
    assert_eq!(results.measurements[0].backend.as_deref(), Some("lazy"));
    assert_eq!(results.backends[0].device, "a fake");
    assert_eq!(
        results.system.threads,
        std::thread::available_parallelism().unwrap().get()
    );
    assert!(results.command.unwrap().contains("measure_harness"));
    let date = results.date.unwrap();
    assert!(
        date.parse::<jiff::Timestamp>().is_ok() && date.len() == "2026-01-01T00:00:00Z".len(),
        "{date}"
    );
}

#[test]
fn a_percentile_with_too_few_samples_behind_it_is_marked() {
    let clock = FakeClock::default();
    let subject = clock.subject("model", |call| ms(call as u64 + 1));
    let timing = clock
        .bench()
        .warmup(0)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();
    let rows = timing.distribution(&Row::new("suite", "case", "model"));

    assert_eq!((&*rows[0].metric, rows[0].value), ("mean", Some(50.5e6)));
    let marked = rows.iter().filter(|row| row.note.is_some());
    assert_eq!(marked.map(|row| &*row.metric).collect::<Vec<_>>(), ["p99"]);
}

#[test]
fn a_subject_on_the_host_is_not_labelled_with_anothers_device() {
    let clock = FakeClock::default();
    let device = crate::fake::LazyDevice::new(&clock);
    let queued = firebox_measure::Subject::new("queued", &device, || device.launch(ms(2)));
    let subjects = [queued, clock.subject("host", |_| ms(1))];
    let results = clock
        .bench()
        .build()
        .unwrap()
        .compare(subjects)
        .results("s", "c");

    let mut rows = results
        .measurements
        .iter()
        .filter(|row| row.subject == "host");
    assert_eq!(rows.next().unwrap().backend, None);
    assert_eq!(results.speedups().len(), 1);
}
