use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::module::{Module, Param};
use burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig};
use burn::optim::SgdConfig;
use burn::tensor::{Device, Tensor};
use burn::train::{
    InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
};
use tempfile::tempdir;

use crate::support::*;

#[derive(Module, Debug)]
struct Noisy {
    dropout: Dropout,
    norm: BatchNorm,
}

#[test]
fn dropout_and_batch_norm_left_in_training_mode_put_no_noise_into_the_cache() {
    for device in devices() {
        let device = device.autodiff();
        let folder = tempdir().unwrap();
        let norm = BatchNormConfig::new(3).with_epsilon(1e-12).init(&device);
        let noisy = Noisy {
            dropout: DropoutConfig::new(0.5).init(),
            norm,
        };
        let forward = |m: &Noisy, x: Tensor<2>| {
            assert!(!x.is_autodiff());
            m.norm.forward(m.dropout.forward(x).reshape([-1, 3, 1]))
        };
        let cached = builder(&folder).open(noisy, forward).unwrap().train();
        let ids = [1, 2, 3, 4];
        let output = cached
            .forward_batch(&ids, inputs(&ids, &device).require_grad())
            .unwrap();
        // With fresh statistics, both layers are the identity in evaluation mode.
        for (found, expected) in values(output)
            .into_iter()
            .zip(values(inputs(&ids, &device)))
        {
            assert!((found - expected).abs() < 0.01, "{found} is not {expected}");
        }
    }
}

#[test]
fn outputs_are_untracked_and_usable_in_the_callers_autodiff_context() {
    for plain in devices() {
        for enabled in [true, false] {
            let device = plain.clone().autodiff().gradient_checkpointing();
            let folder = tempdir().unwrap();
            let cached = open(builder(&folder).memory_tier(100).enabled(enabled), &device);
            for _miss_then_store_then_tier in 0..3 {
                let input = inputs(&[1], &device).require_grad();
                let output = cached.forward_batch(&[1], input.clone()).unwrap();
                assert!(output.is_autodiff() && !output.is_tracked());

                let weight = Tensor::<2>::ones([1, 3], &device).require_grad();
                let grads = (output * weight.clone()).sum().backward();
                assert_eq!(values(weight.grad(&grads).unwrap()), expected(&[1]));
                assert!(input.grad(&grads).is_none());
            }
            assert!(
                !cached
                    .forward_batch(&[1], inputs(&[1], &plain))
                    .unwrap()
                    .is_autodiff()
            );
        }
    }
}

#[derive(Module, Debug)]
struct Probe {
    backbone: Cached2,
    bias: Param<Tensor<2>>,
}

type Ids = (Vec<usize>, Device);

struct IdBatcher;

impl Batcher<usize, Ids> for IdBatcher {
    fn batch(&self, ids: Vec<usize>, device: &Device) -> Ids {
        (ids, device.clone())
    }
}

impl InferenceStep for Probe {
    type Input = Ids;
    type Output = RegressionOutput;

    /// The targets are the right features plus one, so the bias should become one.
    fn step(&self, (ids, device): Ids) -> RegressionOutput {
        let output = self
            .backbone
            .forward_batch(&ids, inputs(&ids, &device))
            .unwrap()
            + self.bias.val();
        let targets = Tensor::<1>::from_data(&*expected(&ids), &device).reshape([-1, 3]) + 1.0;
        let loss = (output.clone() - targets.clone()).square().mean();
        RegressionOutput::new(loss, output, targets)
    }
}

impl TrainStep for Probe {
    type Input = Ids;
    type Output = RegressionOutput;

    fn step(&self, batch: Ids) -> TrainOutput<RegressionOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

#[test]
fn learner_trains_a_model_that_holds_the_cache_and_leaves_it_out_of_checkpoints() {
    for device in cpu_devices() {
        let device = device.autodiff();
        let folder = tempdir().unwrap();
        let backbone = open(builder(folder.path().join("cache")), &device);
        let probe = Probe {
            backbone: backbone.clone(),
            bias: Param::from_data([[0.0; 3]], &device),
        };
        assert_eq!(probe.num_params(), 3);

        let loader = |device: Device| {
            let ids = InMemDataset::new(Vec::from_iter(0..8));
            DataLoaderBuilder::new(IdBatcher)
                .batch_size(4)
                .shuffle(1)
                .set_device(device)
                .build(ids)
        };
        let (train, valid) = (
            loader(device.clone()),
            loader(device.clone().without_autodiff()),
        );
        let result = SupervisedTraining::new(folder.path(), train, valid)
            .with_application_logger(None)
            .with_default_checkpointers()
            .num_epochs(3)
            .launch(Learner::new(probe, SgdConfig::new().init(), 1.2));
        assert!(result.error.is_none());
        let bias = values(result.model.bias.val());
        assert!(
            bias.iter().all(|bias| (bias - 1.0).abs() < 0.01),
            "{bias:?}"
        );
        assert_eq!(
            (backbone.counters().misses, backbone.counters().hits),
            (8, 40)
        );

        let record = result.model.into_record();
        assert_eq!(record.len(), 1);
    }
}
