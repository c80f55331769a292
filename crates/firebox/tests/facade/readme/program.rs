use firebox::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::flex().autodiff();
    device.seed(1); // These three lines stand for your pretrained model and your data.
    let frozen = nn::LinearConfig::new(2, 32).init(&device);
    let points = InMemDataset::new((0..128).map(|i| [(i as f32).sin(), (i as f32).cos()]).collect());

    // The frozen model runs once for each key, and later runs read its outputs from disk.
    let frozen = Cached::open("cache", "points", frozen, |m, x: Tensor<2>| m.forward(x).tanh())?;
    let data = frozen.precompute(&points, &RowBatcher, 0..128).build_labeled(|[x, y]| u8::from(x > y))?;
    let loader = Loader::from_dataset(data.resident(&device)?).upload_with(RowBatcher, &device);
    let loader = loader.batch_size(32).shuffle(1).build()?;

    let head = nn::LinearConfig::new(32, 2).init(&device);
    let loss = nn::loss::CrossEntropyLossConfig::new().init(&device);
    let mut step = Step::new(head, AdamW::builder().build()?, move |m, (x, y)| loss.forward(m.forward(x), y));
    for epoch in 0..10 {
        for batch in loader.epoch(epoch) {
            step.run(0.05, batch?.into_tuple())?;
        }
        println!("loss {:.3}", step.mean_loss()?.ok_or("no batches")?);
    }
    Ok(())
}
