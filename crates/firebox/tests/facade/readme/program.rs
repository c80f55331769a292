use firebox::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::flex().autodiff();
    device.seed(1); // These three lines stand for your pretrained model and your data.
    let frozen = nn::LinearConfig::new(2, 32).init(&device);
    let points = InMemDataset::new((0..128).map(|i| [(i as f32).sin(), (i as f32).cos()]).collect());

    // The frozen model runs once for each key, and later runs read its outputs from disk.
    let frozen = Cached::open("cache", "points", frozen, |m, x: Tensor<2>| m.forward(x).tanh())?;
    let data = frozen.precompute(&points, &RowBatcher, 0..128).build_labeled(|[x, y]| u8::from(x > y))?;
    let loader = Loader::from_dataset(data).upload_with(RowBatcher, &device).batch_size(32).shuffle(1).build()?;

    // Shows its progress, logs to `run`, and resumes from there after Ctrl-C or a kill.
    let head = nn::LinearConfig::new(32, 2).init(&device);
    let fit = Fit::new(head, loader, |head, batch| cross_entropy(head.fused(batch.features), batch.labels));
    fit.rate(Schedule::cosine(0.1)).folder("run").epochs(10)?.model.save_file("head.bpk")?;
    Ok(())
}
