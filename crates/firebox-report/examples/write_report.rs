//! Times two ways of sorting at three sizes, and writes a report to the folder that is named.

use std::{hint::black_box, time::Instant};

use firebox_report::{Results, Row, System};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("name an output folder")?;
    let threads = std::thread::available_parallelism()?.get();
    let mut results = Results::new("example", System::new(std::env::consts::ARCH, threads));

    for size in [1_000_u32, 10_000, 100_000] {
        let time = |sort: fn(&mut [u32])| {
            let mut keys: Vec<u32> = (0..size).map(|i| i.wrapping_mul(0x9e37_79b9)).collect();
            let start = Instant::now();
            sort(black_box(&mut keys));
            start.elapsed()
        };
        let rounds = (0..15).map(|_| (time(<[u32]>::sort), time(<[u32]>::sort_unstable)));
        let (stable, unstable): (Vec<_>, Vec<_>) = rounds.unzip();

        let row = Row::new("sort", format!("{size} keys"), "unstable")
            .param("keys", size)
            .x("keys", size.into());
        results.measurements.extend([
            row.durations("time", unstable),
            row.subject("stable").baseline().durations("time", stable),
        ]);
    }

    results.write_reports(&folder)?;
    print!("{}", results.to_summary());
    Ok(())
}
