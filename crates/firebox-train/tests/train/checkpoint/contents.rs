use std::{collections::BTreeMap, fs};

use burn::{
    module::{Lora, ModuleMapper, ModuleVisitor, Param, ParamId, Quantizer},
    nn::{LinearConfig, LinearLayout},
    tensor::{DType, quantization::Calibration},
};
use firebox_train::CheckpointError;
use serde::{Serialize, Serializer, ser::Error};
use tempfile::tempdir;

use super::*;

/// `into` with what `from` has saved.
fn carried<M: Module>(from: &M, into: &M) -> Result<M, CheckpointError> {
    let folder = tempdir().unwrap();
    saved(folder.path(), Snapshot::new(from, &recipe())).restore_parts(into, &mut recipe())
}

#[derive(Module, Debug)]
struct Mixed {
    counts: Param<Tensor<1, Int>>,
    mask: Param<Tensor<2, Bool>>,
    frozen: Param<Tensor<2>>,
    empty: Param<Tensor<1>>,
}

impl Mixed {
    fn new(count: i64, device: &Device) -> Self {
        let floats = patterned(count as usize % 100, [3, 2], device);
        Self {
            counts: Param::initialized(ParamId::new(), Tensor::from_data([count, -3], device)),
            mask: Param::initialized(ParamId::new(), floats.clone().greater_elem(0.0)),
            frozen: Param::initialized(ParamId::new(), floats.transpose()),
            empty: Param::from_tensor(Tensor::zeros([0], device)),
        }
    }

    fn contents(&self) -> (Vec<i64>, Vec<bool>, Vec<f64>) {
        let (counts, mask) = (self.counts.to_data(), self.mask.to_data());
        (
            counts.iter().collect(),
            mask.iter().collect(),
            values(self.frozen.val()),
        )
    }
}

#[test]
fn integers_booleans_and_frozen_weights_come_back_on_every_backend() {
    for from in devices() {
        let model = Mixed::new(7, &from);
        for to in devices() {
            let restored = carried(&model, &Mixed::new(8, &to)).unwrap();
            assert_eq!(restored.contents(), model.contents(), "{from:?} to {to:?}");
            assert!(!restored.frozen.is_require_grad() && restored.empty.is_require_grad());
            assert!(restored.frozen.device().is_autodiff());
        }
    }
}

#[test]
fn an_integer_that_the_model_cannot_hold_is_refused() {
    let integer = |value: i64, dtype| {
        let tensor = Tensor::<1, Int>::from_data([value], (&flex(), dtype));
        Param::initialized(ParamId::new(), tensor)
    };
    let narrow = integer(0, DType::I32);
    let restored = carried(&integer(i32::MIN.into(), DType::I64), &narrow).unwrap();
    assert_eq!(restored.to_data(), TensorData::from([i32::MIN]));
    let error = carried(&integer(1 << 31, DType::I64), &narrow).unwrap_err();
    assert!(
        error.to_string().contains("do not fit the model's i32"),
        "{error}"
    );
}

#[test]
fn half_and_double_weights_resume_bit_for_bit_in_the_middle_of_a_group() {
    for dtype in [DType::F16, DType::BF16, DType::F64] {
        let start = || {
            let weight = Param::from_tensor(patterned(5, [4, 3], &flex()).cast(dtype));
            Step::new(
                weight,
                recipe(),
                move |weight, (features, labels): Batch| {
                    let logits = features.cast(dtype).matmul(weight.val());
                    cross_entropy(logits.cast(DType::F32), labels)
                },
            )
        };
        let (mut unbroken, mut resumed, folder) = (start(), start(), tempdir().unwrap());
        train_to(&mut unbroken, 5, &flex());
        let saved = saved(folder.path(), unbroken.snapshot());
        saved.restore(&mut resumed).unwrap();
        train_to(&mut unbroken, 9, &flex());
        train_to(&mut resumed, 9, &flex());
        assert_eq!(outcome(&resumed), outcome(&unbroken), "{dtype:?}");
        assert_eq!(resumed.model().dtype(), dtype);
    }
}

#[test]
fn adapters_quantized_weights_and_column_layouts_come_back() {
    let device = flex();
    let plain = || LinearConfig::new(32, 4).with_bias(false);
    let adapted = || plain().init(&device).apply_lora(Lora::new(2, 4.0));
    let quantized = || {
        let scheme = device.settings().quantization.scheme;
        let mut quantizer = Quantizer::new(Calibration::MinMax, scheme);
        plain()
            .init(&device)
            .valid()
            .quantize_weights(&mut quantizer)
    };
    let columns = || plain().with_layout(LinearLayout::Col).init(&device);
    let makers: [&dyn Fn() -> Linear; 3] = [&adapted, &quantized, &columns];
    for make in makers {
        let (model, other) = (make(), make());
        let restored = carried(&model, &other).unwrap();
        assert_ne!(weights(&other), weights(&model));
        assert_eq!(weights(&restored), weights(&model));
        assert_eq!(restored.weight.base().dtype(), model.weight.base().dtype());
    }
}

#[test]
fn tied_weights_are_stored_once_and_stay_tied() {
    let square = |salt| Param::from_tensor(patterned(salt, [3, 3], &flex()));
    let tied = |salt| vec![square(salt); 2];
    let folder = tempdir().unwrap();
    let saved = saved(folder.path(), Snapshot::new(&tied(1), &recipe()));
    let file = fs::read(saved.path().join("model.safetensors")).unwrap();
    assert_eq!(
        safetensors::SafeTensors::deserialize(&file)
            .unwrap()
            .names(),
        ["0"]
    );

    let model = saved.restore_parts(&tied(2), &mut recipe()).unwrap();
    assert_eq!(
        (model[0].id, weights(&model)),
        (model[1].id, weights(&tied(1)))
    );
    let grads = (model[0].val() + model[1].val()).sum().backward();
    assert_eq!(values(model[0].grad(&grads).unwrap()), [2.0; 9]);

    let error = carried(&vec![square(1), square(2)], &tied(3)).unwrap_err();
    assert!(error.to_string().contains("saved untied"), "{error}");
}

#[test]
fn uses_of_one_id_that_have_drifted_apart_keep_their_own_values() {
    let pair = |salts: [usize; 2]| {
        let id = ParamId::new();
        salts.map(|salt| Param::initialized(id, patterned(salt, [3], &flex())))
    };
    let trainable = |salts| pair(salts).map(|param| param.set_require_grad(true));
    for make in [&pair as &dyn Fn(_) -> _, &trainable] {
        let restored = carried(&make([1, 2]), &make([3, 3])).unwrap();
        assert_eq!(weights(&restored), weights(&pair([1, 2])));
    }
}

/// Written by hand, so that all its parameters have the empty path.
#[derive(Clone, Debug)]
struct Nameless(Vec<Param<Tensor<1>>>);

impl Module for Nameless {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.0.iter().for_each(|param| param.visit(visitor));
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        Self(self.0.into_iter().map(|p| Module::map(p, mapper)).collect())
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.0.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        Self(self.0.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        Self(self.0.to_device(device))
    }

    fn train(self) -> Self {
        Self(self.0.train())
    }

    fn valid(&self) -> Self {
        Self(self.0.valid())
    }

    fn materialize(self) -> Self {
        self
    }
}

#[test]
fn parameters_that_share_a_path_are_paired_by_id_or_else_in_order() {
    let nameless = |ids_and_salts: [(u64, usize); 2]| {
        let param =
            |(id, salt): (u64, _)| Param::initialized(id.into(), patterned(salt, [3], &flex()));
        Nameless(ids_and_salts.map(param).to_vec())
    };
    let model = nameless([(1, 1), (2, 2)]);
    for (ids, salts) in [([2, 1], [2, 1]), ([2, 9], [1, 2]), ([8, 9], [1, 2])] {
        let restored = carried(&model, &nameless(ids.map(|id| (id, 5)))).unwrap();
        assert_eq!(
            weights(&restored),
            weights(&nameless(salts.map(|salt| (0, salt))))
        );
    }
}

#[test]
fn values_come_back_even_where_json_has_no_words_for_them() {
    type Odd = (f64, Option<f32>, u128, BTreeMap<(u8, u8), String>);
    let map = BTreeMap::from([((1, 2), "é\n".to_owned())]);
    let odd: Odd = (f64::INFINITY, Some(0.1), u128::MAX, map);
    let (folder, step) = (tempdir().unwrap(), new_step(&flex()));
    let snapshot = step.snapshot().value("odd", &odd).value("nan", &f64::NAN);
    let saved = saved(folder.path(), snapshot);
    assert_eq!(saved.value::<Odd>("odd").unwrap(), odd);
    assert!(saved.value::<f64>("nan").unwrap().is_nan());

    let missing = saved.value::<u8>("even").unwrap_err().to_string();
    assert!(missing.contains(r#"["nan", "odd"]"#), "{missing}");
    let mistyped = saved.value::<String>("nan").unwrap_err().to_string();
    assert!(
        mistyped.contains("`nan`") && mistyped.contains("invalid type"),
        "{mistyped}"
    );
}

#[test]
fn a_value_that_cannot_be_serialized_fails_the_save_at_once() {
    struct Shy;

    impl Serialize for Shy {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(S::Error::custom("not today"))
        }
    }

    let (folder, step) = (tempdir().unwrap(), new_step(&flex()));
    let mut checkpoints = Checkpoints::open(&folder).unwrap();
    let snapshot = step.snapshot().value("shy", &Shy).value("fine", &1);
    let error = checkpoints
        .save_in_background(snapshot)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`shy`") && error.contains("not today"),
        "{error}"
    );
    assert!(checkpoints.newest().unwrap().is_none());
}
