use std::time::Duration;

use firebox_measure::{BoxError, Error, Host, Subject};

use crate::fake::{FakeClock, LazyDevice, ms};

/// The reason for which `subject` fails beside a sound subject on the same device, which must not.
fn reason(clock: &FakeClock, device: &LazyDevice, subject: Subject) -> String {
    let sound = Subject::new("sound", device, || device.launch(ms(1)));
    let comparison = clock.bench().build().unwrap().compare([subject, sound]);
    assert_eq!(comparison.timing("sound").unwrap().samples.len(), 100);
    let failed = &comparison.outcomes()[0];
    assert!(matches!(
        comparison.ratio(&failed.name, "sound"),
        Err(Error::SubjectFailed { .. })
    ));
    failed.result.clone().unwrap_err().reason
}

#[test]
fn a_wrong_answer_in_a_late_call_fails_only_that_subject() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::staged("wrong", Host, |span| -> Result<(), BoxError> {
        span.time(|| clock.advance(ms(1)))?;
        if span.call() == 70 {
            Err("expected 4, found 5".into())
        } else {
            Ok(())
        }
    });
    assert_eq!(reason(&clock, &device, subject), "expected 4, found 5");
}

#[test]
fn a_panic_fails_its_subject_and_what_it_queued_does_not_fail_the_next() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::new("panics", &device, || {
        device.launch_failing("left behind");
        panic!("shape {:?}", [2, 3]);
    });
    assert_eq!(reason(&clock, &device, subject), "panicked: shape [2, 3]");
}

#[test]
fn a_device_error_fails_the_subject_even_if_it_is_ignored() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::staged("careless", &device, |span| -> Result<(), BoxError> {
        let _ = span.time(|| device.launch_failing("out of memory"));
        span.record(ms(1));
        Ok(())
    });
    assert_eq!(
        reason(&clock, &device, subject),
        "the device failed: out of memory"
    );
}

#[test]
fn a_device_error_after_the_span_falls_to_the_subject_that_caused_it() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::staged("checks", &device, |span| -> Result<(), Error> {
        span.time(|| device.launch(ms(1)))?;
        if span.call() == 14 {
            device.launch_failing("bad read");
        }
        Ok(())
    });
    assert_eq!(
        reason(&clock, &device, subject),
        "the device failed: bad read"
    );
}

#[test]
fn a_subject_that_times_nothing_fails() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::staged("forgets", Host, |_| Ok::<(), Error>(()));
    assert!(reason(&clock, &device, subject).starts_with("nothing was timed"));
}

#[test]
fn a_repeated_or_unknown_name_is_an_error() {
    let clock = FakeClock::default();
    let comparison = clock
        .bench()
        .build()
        .unwrap()
        .compare([clock.subject("a", |_| ms(1)), clock.subject("a", |_| ms(2))]);

    assert!(
        comparison.outcomes()[1]
            .result
            .as_ref()
            .unwrap_err()
            .reason
            .contains("same name")
    );
    assert!(
        comparison
            .timing("b")
            .unwrap_err()
            .to_string()
            .starts_with(r#"no subject is named "b""#)
    );
}

#[test]
fn a_time_of_zero_gives_no_ratio() {
    let clock = FakeClock::default();
    let subjects = [
        clock.subject("a", |_| ms(1)),
        clock.subject("b", |_| Duration::ZERO),
    ];
    let comparison = clock.bench().build().unwrap().compare(subjects);

    assert!(matches!(
        comparison.ratio("a", "b"),
        Err(Error::Statistics(_))
    ));
}
