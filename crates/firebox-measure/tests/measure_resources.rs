//! Readings of the real process. They cover all its threads, so this binary runs its checks one
//! after another, inside one test.

use std::hint::black_box;
use std::time::Duration;

use firebox_measure::{
    Bench, CountingAllocator, CpuMeter, Error, HeapWatch, Host, ResidentPages, Subject,
};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

const MIB: usize = 1 << 20;
/// The test runner's own thread may allocate a little at any time.
const SLACK: usize = 64 << 10;

#[test]
fn memory_and_cpu_use_are_read_from_the_process() {
    the_heap_follows_allocating_growing_and_freeing();
    the_mean_heap_weighs_each_level_by_its_time();
    a_second_watch_is_refused_until_the_first_ends();
    a_subjects_heap_leaves_out_its_input();
    resident_pages_grow_when_they_are_touched();
    cpu_time_counts_work_and_not_sleep();
    recording_a_sample_allocates_nothing();
}

#[track_caller]
fn assert_near(found: impl Into<i128>, expected: usize) {
    let found = found.into();
    assert!(
        (found - expected as i128).abs() < SLACK as i128,
        "{found} bytes, expected {expected}"
    );
}

fn the_heap_follows_allocating_growing_and_freeing() {
    let earlier = black_box(vec![0_u8; 8 * MIB]);
    let watch = HeapWatch::start().unwrap();
    let mut kept = black_box(Vec::<u8>::with_capacity(MIB));
    kept.reserve_exact(2 * MIB);
    std::thread::spawn(|| drop(black_box(vec![0_u8; 3 * MIB])))
        .join()
        .unwrap();
    assert_near(watch.read().growth, black_box(&kept).capacity());
    assert_near(watch.read().peak, 5 * MIB);
    drop(earlier);
    assert_near(-watch.read().growth, 6 * MIB);
}

fn the_mean_heap_weighs_each_level_by_its_time() {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    let outer = std::time::Instant::now();
    let watch = HeapWatch::start().unwrap();
    let inner = std::time::Instant::now();
    pause();
    let (held, at_most) = firebox_measure::time(Host, || {
        let _buffer = black_box(vec![0_u8; 16 * MIB]);
        firebox_measure::time(Host, pause).unwrap().1
    })
    .unwrap();
    pause();
    let (shortest, mean, longest) = (inner.elapsed(), watch.read().mean, outer.elapsed());

    // Bounds from the times that really passed, so that a stalled machine cannot fail the test.
    let share = mean / (16 * MIB) as f64;
    let possible = held.div_duration_f64(longest) - 0.01..at_most.div_duration_f64(shortest) + 0.01;
    assert!(possible.contains(&share), "{share} is outside {possible:?}");
}

fn a_second_watch_is_refused_until_the_first_ends() {
    let first = HeapWatch::start().unwrap();
    assert!(matches!(HeapWatch::start(), Err(Error::HeapBusy)));
    drop(black_box(vec![0_u8; MIB]));
    assert_near(first.read().peak, MIB);
    drop(first);
    assert_near(HeapWatch::start().unwrap().read().peak, 0);
}

fn a_subjects_heap_leaves_out_its_input() {
    let input = || vec![1_u8; 4 * MIB];
    let subject = Subject::with_input("copy", Host, input, |input| input[..MIB].to_vec());
    let timing = Bench::builder()
        .warmup(0)
        .samples(2)
        .memory(true)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();
    assert_near(timing.memory.unwrap().heap.unwrap().peak, MIB);
}

fn resident_pages_grow_when_they_are_touched() {
    let before = ResidentPages::read().unwrap();
    let _touched = black_box(vec![1_u8; 64 * MIB]);
    let after = ResidentPages::read().unwrap();
    assert!(
        after.total > before.total + 48 * MIB as u64,
        "{before:?}, then {after:?}"
    );
    if cfg!(target_os = "linux") {
        assert!(after.anonymous.unwrap() > before.anonymous.unwrap() + 48 * MIB as u64);
        assert!(
            (1..before.file_mapped.unwrap() + 8 * MIB as u64).contains(&after.file_mapped.unwrap())
        );
    }
}

fn cpu_time_counts_work_and_not_sleep() {
    let work = || (0..2_000_000_u64).map(black_box).sum::<u64>();
    let sleep = || std::thread::sleep(Duration::from_millis(50));
    let bench = Bench::builder()
        .warmup(0)
        .samples(4)
        .cpu_use(true)
        .build()
        .unwrap();
    let meter = CpuMeter::start();
    bench.run(Subject::new("work", Host, work)).unwrap();
    assert!(meter.cpu_time().unwrap() > Duration::from_millis(1));
    assert!(
        bench
            .run(Subject::new("sleep", Host, sleep))
            .unwrap()
            .cpu_use
            .unwrap()
            < 0.5
    );
}

fn recording_a_sample_allocates_nothing() {
    const SAMPLES: usize = 5000;
    let mut recorder = firebox_stats::Recorder::new();
    let (mut watch, mut allocations) = (None, None);
    let subject = Subject::staged("idle", Host, |span| {
        match span.call() {
            0 => watch = Some(HeapWatch::start()?),
            call if call == SAMPLES - 1 => {
                allocations = watch.take().map(|watch| watch.read().allocations)
            }
            _ => {}
        }
        recorder.record(Duration::from_secs(span.call() as u64));
        span.time(|| ())
    });
    Bench::builder()
        .warmup(0)
        .samples(SAMPLES)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();
    assert_eq!(allocations, Some(0));
}
