//! From a Burn model to a report: `cargo run --release --features burn --example own_model [FOLDER]`.

use burn::nn::LinearConfig;
use burn::tensor::{Device, Distribution, Tensor};
use firebox_measure::{Bench, BoxError, CountingAllocator, Subject};

// Without this, the report has no heap figures.
#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

fn main() -> Result<(), BoxError> {
    let folder = std::env::args().nth(1).unwrap_or("target/own-model".into());
    let device = Device::flex();
    let model = LinearConfig::new(128, 64).init(&device);

    let input = || Tensor::<2>::random([32, 128], Distribution::Default, &device);
    let subject = Subject::forward("linear", &device, &model, input, |m, x| m.forward(x));
    let bench = Bench::builder().memory(true).build()?;
    let results = bench.compare([subject]).results("forward", "batch 32");
    results.write_reports(&folder)?;

    println!("Wrote results.json, report.md and report.html to {folder}");
    match results.failures().next() {
        Some(row) => Err(format!("{} failed; the report says why", row.id()).into()),
        None => Ok(()),
    }
}
