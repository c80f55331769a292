//! Records a latency on several threads in fixed memory, and merges the recorders.

use std::time::Instant;

use firebox_stats::Recorder;

fn record_yields() -> Recorder {
    let mut recorder = Recorder::new();
    for _ in 0..10_000 {
        let start = Instant::now();
        std::thread::yield_now();
        recorder.record(start.elapsed());
    }
    recorder
}

fn main() -> Result<(), firebox_stats::Error> {
    let mut all = Recorder::new();
    for thread in [(); 4].map(|()| std::thread::spawn(record_yields)) {
        all.merge(&thread.join().expect("the thread does not panic"));
    }
    for percent in [50.0, 99.0, 99.999] {
        let percentile = all.percentile(percent)?;
        let doubt = if percentile.supported {
            ""
        } else {
            " (too few samples)"
        };
        println!("p{percent}: {:.0} ns{doubt}", percentile.value);
    }
    Ok(())
}
