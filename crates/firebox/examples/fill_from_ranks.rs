//! Fills one cache from several processes, each of which takes its own share of the data.
//!
//! ```text
//! cargo build --release -p firebox --example fill_from_ranks
//! mpirun -n 4 target/release/examples/fill_from_ranks cache/     # or srun, or torchrun --no-python
//! ```
//!
//! Without a launcher, one process takes all of it. Run it again, with any number of ranks, and
//! every row is a hit.

use firebox::burn::nn::{Linear, LinearConfig};
use firebox::burn::tensor::{Device, Tensor, TensorData};
use firebox::cache::Cached;
use firebox::loader::{Loader, Shard, Sharding};

const ITEMS: usize = 1000;
const WIDTH: usize = 16;

/// Stands for reading and decoding files.
fn load(items: &[usize], device: &Device) -> Tensor<2> {
    let row = |&item: &usize| (0..WIDTH).map(move |column| ((item * WIDTH + column) as f32).sin());
    let values = items.iter().flat_map(row).collect();
    Tensor::from_data(
        TensorData::new::<f32, _>(values, [items.len(), WIDTH]),
        device,
    )
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os()
        .nth(1)
        .ok_or("usage: fill_from_ranks FOLDER")?;
    let shard = Shard::from_env()?;

    // With GPUs, pick the device by `shard.local_rank()`.
    let device = Device::flex();
    // Stands for loading pretrained weights. Ranks with other weights would fill other caches.
    device.seed(1);
    let encoder = LinearConfig::new(WIDTH, 64).init(&device);
    // An item's number always names the same input here, so a hit need not load it.
    let settings = Cached::builder(folder, "encoded").trust_keys(true);
    let encoder = settings.open(encoder, Linear::forward)?;

    // The loader deals out only the numbers of the items, so that a hit costs no reading.
    let loader = Loader::builder(0..ITEMS)
        .batch_size(32)
        .shard(shard)
        .sharding(Sharding::ExactlyOnce)
        .build()?;
    for items in loader.epoch(0) {
        let items = items?;
        encoder.forward(&items, &device, |rows| {
            Ok(load(
                &rows.iter().map(|&row| items[row]).collect::<Vec<_>>(),
                &device,
            ))
        })?;
    }
    encoder.flush()?;

    let counters = encoder.counters();
    let (rank, ranks) = (shard.rank(), shard.world_size());
    println!(
        "rank {rank} of {ranks}: {} computed, {} found",
        counters.misses, counters.hits
    );
    Ok(())
}
