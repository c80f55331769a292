use std::sync::LazyLock;

use burn::module::{Module, Param, ParamId};
use burn::nn::LinearConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::{DType, Device, Int, StreamId, Tensor};
use firebox_measure::{Bench, Error, ModelSize, Subject, Syncable};

fn brief() -> Bench<'static> {
    Bench::builder()
        .warmup(1)
        .samples(3)
        .memory(true)
        .build()
        .unwrap()
}

#[derive(Module, Debug)]
struct Mixed {
    half: Param<Tensor<2>>,
    double: Param<Tensor<1>>,
    tied_to_double: Param<Tensor<1>>,
    positions: Param<Tensor<1, Int>>,
}

#[test]
fn parameters_count_at_their_own_dtype_and_a_tied_one_counts_once() {
    let device = Device::flex();
    let double = Param::from_tensor(Tensor::<1>::zeros([5], &device).cast(DType::F64));
    let positions = Tensor::<1, Int>::zeros([7], &device).cast(DType::I16);
    let model = Mixed {
        half: Param::from_tensor(Tensor::<2>::zeros([2, 3], &device).cast(DType::F16)),
        tied_to_double: double.clone(),
        double,
        positions: Param::initialized(ParamId::new(), positions),
    };

    assert_eq!(
        ModelSize::of(&model),
        ModelSize {
            count: 6 + 5 + 7,
            bytes: 6 * 2 + 5 * 8 + 7 * 2
        }
    );
}

#[test]
fn a_forward_pass_gives_results_that_name_the_backend_and_the_size() {
    let device = Device::flex();
    let model = LinearConfig::new(4, 2).init(&device);
    let input = || Tensor::<2>::ones([3, 4], &device);
    let subject = Subject::forward("linear", &device, &model, input, |m, x| m.forward(x));
    let results = brief().compare([subject]).results("forward", "batch 3");

    let value = |metric| {
        results
            .measurements
            .iter()
            .find(|row| row.metric == metric)
            .and_then(|row| row.value)
    };
    assert_eq!(results.backends[0].name, "flex");
    assert_eq!(
        (value("parameters"), value("parameter bytes")),
        (Some(10.0), Some(40.0))
    );
    assert_eq!(value("pool in use"), None);
    assert!(value("time").unwrap() > 0.0);
}

#[test]
fn a_whole_training_step_carries_its_model_from_call_to_call() {
    let device = Device::flex().autodiff();
    let mut model = Some(LinearConfig::new(4, 1).init(&device));
    let mut optimizer = SgdConfig::new().init();
    let mut losses = Vec::new();
    let step = Subject::staged("step", &device, |span| -> Result<(), Error> {
        let (current, input) = (model.take().unwrap(), Tensor::<2>::ones([2, 4], &device));
        let (stepped, loss) = span.time(|| {
            let loss = (current.forward(input) - 9.0).powi_scalar(2).mean();
            let grads = GradientsParams::from_grads(loss.backward(), &current);
            (optimizer.step(0.01, current, grads), loss)
        })?;
        model = Some(stepped);
        losses.push(loss.into_scalar::<f32>());
        Ok(())
    });
    brief().run(step).unwrap();

    assert!(
        losses.len() == 5 && losses.is_sorted_by(|a, b| a > b),
        "{losses:?}"
    );
    assert_eq!(device.backend().unwrap().name, "flex");
}

#[test]
fn a_size_that_burn_refuses_fails_and_the_sweep_goes_on() {
    let device = &Device::flex();
    let sweep = brief().sweep([3, 2], |size| {
        Subject::new("halves", device, move || {
            Tensor::<1>::ones([size], device).reshape([2, size / 2])
        })
    });

    assert!(
        sweep.points()[0]
            .result
            .as_ref()
            .unwrap_err()
            .reason
            .starts_with("panicked")
    );
    assert_eq!(sweep.best().unwrap().batch_size, 2);
}

fn wgpu() -> Option<Device> {
    let report = |error: &String| {
        let required = std::env::var("FIREBOX_REQUIRE_WGPU").as_deref() == Ok("1");
        assert!(!required, "{error}");
        eprintln!("skipped: no wgpu adapter ({error})");
    };
    // A process can set up the device only once.
    static DEVICE: LazyLock<Result<Device, String>> =
        LazyLock::new(|| (Device::wgpu_options().init()).map_err(|error| error.to_string()));
    DEVICE.clone().inspect_err(report).ok()
}

#[test]
fn on_wgpu_a_span_computes_what_another_thread_queues_on_its_stream() {
    let Some(device) = &wgpu() else { return };
    let stream = StreamId::current();
    let queue = || stream.executes(|| Tensor::<1>::ones([1 << 16], device) + 1.0);
    let subject = Subject::new("queued", device, || {
        std::thread::scope(|scope| scope.spawn(queue).join().unwrap())
    });

    // A lazy output has memory only once it was computed.
    let pool = brief().run(subject).unwrap().memory.unwrap().pool.unwrap();
    assert!(pool.in_use >= 4 << 16, "{pool:?}");
}

#[test]
fn on_wgpu_the_pool_is_read_and_an_oversized_batch_fails_alone() {
    let Some(device) = &wgpu() else { return };
    let model = LinearConfig::new(1, 1 << 16).init(device);
    let sweep = brief().sweep([1 << 20, 4], |size| {
        let input = move || Tensor::<2>::ones([size, 1], device);
        Subject::forward("widen", device, &model, input, |m, x| m.forward(x))
    });

    assert!(
        sweep.points()[0].result.is_err(),
        "an output of 256 GiB was not refused"
    );
    let timing = sweep.points()[1].result.as_ref().unwrap();
    assert!(timing.memory.unwrap().pool.unwrap().in_use >= 4 * (1 << 16) * 4);
    assert_eq!(device.backend().unwrap().name, "wgpu");
}
