use std::time::Duration;

use firebox_measure::{BoxError, Error, Host, Subject};

use crate::fake::{EMPTY_SYNC, ENQUEUE, FakeClock, LazyDevice, ms, nanos};

#[test]
fn a_span_lasts_until_the_lazy_result_is_computed() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::new("product", &device, || device.launch(ms(122)));
    let timing = clock.bench().build().unwrap().run(subject).unwrap();

    assert_eq!(
        timing.samples,
        vec![nanos(ENQUEUE + ms(122) + EMPTY_SYNC); 100]
    );
    assert_eq!(timing.enqueue, Some(ENQUEUE));
    assert_eq!(timing.empty_sync, EMPTY_SYNC);
}

#[test]
fn making_the_input_on_the_device_is_not_timed() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let subject = Subject::with_input(
        "step",
        &device,
        || device.launch(ms(50)),
        |input| (input, device.launch(ms(2))),
    );
    let timing = clock.bench().build().unwrap().run(subject).unwrap();

    assert_eq!(timing.summary.max, nanos(ENQUEUE + ms(2) + EMPTY_SYNC));
}

#[test]
fn dropping_the_output_is_not_timed() {
    struct SlowToDrop<'a>(&'a FakeClock);
    impl Drop for SlowToDrop<'_> {
        fn drop(&mut self) {
            self.0.advance(ms(9));
        }
    }

    let clock = FakeClock::default();
    let subject = Subject::new("make", Host, || {
        clock.advance(ms(1));
        SlowToDrop(&clock)
    });
    let timing = clock.bench().build().unwrap().run(subject).unwrap();

    assert_eq!(timing.summary.max, nanos(ms(1)));
}

#[test]
fn several_spans_of_a_call_add_up_without_what_lies_between() {
    let clock = FakeClock::default();
    let subject = Subject::staged("two parts", Host, |span| {
        span.time(|| clock.advance(ms(1)))?;
        clock.advance(ms(40));
        span.time(|| clock.advance(ms(2)))
    });
    let timing = clock.bench().build().unwrap().run(subject).unwrap();

    assert_eq!(timing.summary.median, nanos(ms(3)));
}

#[test]
fn a_subject_may_report_its_own_time() {
    let clock = FakeClock::default();
    let subject = Subject::staged("peer", Host, |span| -> Result<(), BoxError> {
        clock.advance(ms(30));
        span.record(ms(7));
        Ok(())
    });
    let timing = clock
        .bench()
        .cpu_use(true)
        .memory(true)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();

    assert_eq!(timing.summary.median, nanos(ms(7)));
    assert_eq!(
        (timing.enqueue, timing.cpu_use, timing.memory),
        (None, None, None)
    );
}

#[test]
fn a_one_off_timing_waits_for_the_device_and_reports_its_error() {
    let (answer, elapsed) = firebox_measure::time(Host, || {
        std::thread::sleep(ms(2));
        42
    })
    .unwrap();
    assert_eq!(answer, 42);
    assert!((ms(2)..Duration::from_secs(3600)).contains(&elapsed));

    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let result = firebox_measure::time(&device, || device.launch_failing("out of memory"));
    assert!(matches!(result, Err(Error::Device(cause)) if cause.to_string() == "out of memory"));
}

#[test]
fn memory_is_read_in_a_call_of_its_own_and_an_uncounted_heap_is_absent() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let mut calls = 0;
    let subject = Subject::new("count", &device, || calls += 1);
    let timing = clock
        .bench()
        .warmup(2)
        .samples(5)
        .memory(true)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();

    assert_eq!((calls, timing.samples.len()), (8, 5));
    let memory = timing.memory.unwrap();
    assert_eq!(memory.heap, None);
    assert_eq!(memory.pool.unwrap().reserved, 4096);
}
