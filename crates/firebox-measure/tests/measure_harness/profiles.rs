use std::cell::Cell;
use std::time::Duration;

use firebox_measure::Phase::{Backward, Data, Forward, Optimizer};
use firebox_measure::{BoundBy, BoxError, Clock, Error, Host, Pool, Profile, Profiler, Syncable};

use crate::fake::{EMPTY_SYNC, FakeClock, LazyDevice, ms};

/// A device that works while the host goes on.
struct Queue<'a> {
    clock: &'a FakeClock,
    busy_until: Cell<Duration>,
}

impl Syncable for Queue<'_> {
    fn sync(&self) -> Result<(), BoxError> {
        let owed = self.busy_until.get().saturating_sub(self.clock.now());
        self.clock.advance(owed + EMPTY_SYNC);
        Ok(())
    }

    fn pool(&self) -> Option<Pool> {
        Some(Pool {
            in_use: 0,
            reserved: 0,
        })
    }
}

/// The host and device microseconds of data, forward, backward and optimizer, and the loop's time.
fn run(steps: u32, costs: [(u64, u64); 4]) -> (Profile, Duration) {
    let clock = &FakeClock::default();
    let device = Queue {
        clock,
        busy_until: Cell::default(),
    };
    let mut profiler = Profiler::with_clock(&device, clock);
    for step in 0..steps {
        if step == 0 {
            profiler.phase(Forward, || clock.advance(ms(10)));
        }
        for (phase, (host, queued)) in [Data, Forward, Backward, Optimizer].into_iter().zip(costs) {
            profiler.phase(phase, || {
                clock.advance(Duration::from_micros(host));
                let start = device.busy_until.get().max(clock.now());
                device.busy_until.set(start + Duration::from_micros(queued));
            });
        }
        profiler.end_step().unwrap();
    }
    (profiler.finish().unwrap(), clock.now())
}

#[test]
fn each_planted_bottleneck_is_named_with_the_part_that_helps() {
    for (costs, bottleneck, part) in [
        (
            [(900, 0), (50, 200), (50, 300), (50, 100)],
            BoundBy::Data,
            "firebox-loader",
        ),
        (
            [(10, 0), (300, 200), (500, 300), (100, 100)],
            BoundBy::Host,
            "Step",
        ),
        (
            [(10, 0), (100, 10), (100, 10), (800, 10)],
            BoundBy::Host,
            "firebox-adam",
        ),
        (
            [(600, 0), (20, 800), (20, 200), (20, 50)],
            BoundBy::Device,
            "frozen",
        ),
        (
            [(10, 0), (20, 100), (20, 100), (20, 900)],
            BoundBy::Device,
            "firebox-adam",
        ),
    ] {
        let (profile, _) = run(1000, costs);
        assert_eq!(profile.bottleneck(), bottleneck, "{profile}");
        assert!(profile.to_string().contains(part), "{profile}");
    }
}

#[test]
fn host_time_is_told_from_device_time_and_the_warm_up_is_left_out() {
    let (profile, _) = run(50, [(10, 0), (20, 800), (30, 200), (40, 0)]);
    let times = profile.phases.iter().map(|time| {
        let [in_loop, host, device] = [time.in_loop, time.host, time.device].map(|t| t.as_micros());
        (time.phase.name(), in_loop, host, device)
    });
    let expected = [
        ("data", 10, 10, 0),
        ("forward", 20, 20, 800),
        ("backward", 30, 30, 200),
        ("optimizer", 40, 40, 0),
        ("elsewhere", 0, 0, 0),
    ];
    assert_eq!(times.collect::<Vec<_>>(), expected);
}

#[test]
fn probes_cost_a_loop_that_overlaps_host_and_device_under_two_percent() {
    let (profile, total) = run(5000, [(100, 0), (300, 300), (400, 400), (200, 200)]);
    assert!(
        profile.probes > 10 && total < ms(5100),
        "{total:?}\n{profile}"
    );
}

#[test]
fn work_that_comes_every_other_step_counts_by_half() {
    for parity in [0, 1] {
        let clock = &FakeClock::default();
        let mut profiler = Profiler::with_clock(Host, clock);
        for step in 0..4000 {
            let stall = if step % 2 == parity { 10 } else { 0 };
            profiler.phase(Data, || clock.advance(ms(stall)));
            profiler.phase(Forward, || clock.advance(ms(1)));
            profiler.end_step().unwrap();
        }
        let profile = profiler.finish().unwrap();
        let data = &profile.phases[0];
        let about_half = ms(4)..ms(6);
        assert!(
            about_half.contains(&data.in_loop) && about_half.contains(&data.host),
            "{profile}"
        );
        assert_eq!(profile.bottleneck(), BoundBy::Data);
    }
}

#[test]
fn the_trace_has_each_phase_in_microseconds() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("trace.json");
    let (profile, _) = run(8, [(10, 0), (20, 0), (30, 0), (40, 0)]);
    profile.write_chrome_trace(&path).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let backward: Vec<_> = events.filter(|event| event["name"] == "backward").collect();

    assert_eq!(backward.len(), 8);
    let first =
        r#"{"name": "backward", "ph": "X", "pid": 1, "tid": 1, "ts": 10030.0, "dur": 30.0}"#;
    assert_eq!(*backward[0], first.parse::<serde_json::Value>().unwrap());
}

#[test]
fn a_failed_device_and_too_short_a_loop_are_errors() {
    let clock = FakeClock::default();
    let device = LazyDevice::new(&clock);
    let mut profiler = Profiler::with_clock(&device, &clock);
    device.launch_failing("lost");
    let ended = (0..5).try_for_each(|_| profiler.end_step());

    assert!(matches!(ended, Err(Error::Device(_))));
    assert!(matches!(
        profiler.finish(),
        Err(Error::TooFewSteps {
            found: 5,
            needed: 7
        })
    ));
}
