use burn::data::dataset::Dataset;
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use firebox_cache::{Cached, Error, FeatureRow, Output, Padded, Storage, impl_input, impl_output};
use tempfile::tempdir;

use crate::support::*;

/// Checks every way that an output can come: computed, from the store, from the tier, from a mix of
/// them, and from a data set. `make` gives the output for a list of ids.
fn check_all_paths<O: Output, S: PartialEq + std::fmt::Debug>(
    make: fn(&[usize], &Device) -> O,
    show: fn(O) -> S,
) {
    for device in devices() {
        for tier in [0, 1 << 20] {
            let folder = tempdir().unwrap();
            let on = device.clone();
            let module = move |_: &Scale, ids: Vec<usize>| make(&ids, &on);
            let cached = builder(&folder)
                .checked_hits(2)
                .memory_tier(tier)
                .open(Scale::new(&device), module)
                .unwrap();
            for ids in [&[2, 0][..], &[0, 2], &[1, 2, 3, 1], &[3, 0, 1], &[0]] {
                let output = cached.forward_batch(ids, ids.to_vec()).unwrap();
                assert_eq!(output.device().as_ref(), Some(&device));
                assert_eq!(
                    show(output),
                    show(make(ids, &device)),
                    "{ids:?} on {device:?}"
                );
            }
            assert_eq!(
                (cached.counters().misses, cached.counters().tier_hits > 0),
                (4, tier > 0)
            );

            let features = cached.cache().unwrap().features::<O>(0..4).unwrap();
            let gathered = features.get_many(vec![3, 0, 2]).unwrap();
            let one_by_one = [3, 0, 2].map(|index| features.get(index).unwrap()).to_vec();
            for rows in [gathered, one_by_one] {
                assert_eq!(
                    show(FeatureRow::stack(rows, &device).unwrap()),
                    show(make(&[3, 0, 2], &device))
                );
            }
        }
    }
}

fn counting(id: usize, count: usize) -> impl Iterator<Item = f32> {
    (1..=count).map(move |step| (10 * id + step) as f32)
}

#[test]
fn tuples_of_float_int_and_bool_tensors_come_back_alike_on_every_path() {
    check_all_paths(
        |ids, device| {
            let odd: Vec<_> = ids.iter().flat_map(|id| [id % 2 == 1, true]).collect();
            (
                inputs(ids, device),
                Tensor::<1, Int>::from_data(ids, device),
                Tensor::<2, Bool>::from_data(TensorData::new(odd, [ids.len(), 2]), device),
            )
        },
        |(floats, ints, bools)| (ints.dtype(), values(floats), values(ints), values(bools)),
    );
}

struct Text {
    pooled: Tensor<2>,
    states: Padded<3>,
}
impl_output!(Text { pooled, states });

#[test]
fn named_and_padded_outputs_come_back_alike_on_every_path() {
    check_all_paths(
        |ids, device| {
            let longest = *ids.iter().max().unwrap();
            let row = |&id| {
                counting(id, 2 * id)
                    .chain(std::iter::repeat(0.0))
                    .take(2 * longest)
            };
            let data = TensorData::new(ids.iter().flat_map(row).collect(), [ids.len(), longest, 2]);
            let states = Padded::new(Tensor::from_data(data, device), ids.to_vec());
            Text {
                pooled: inputs(ids, device),
                states,
            }
        },
        |Text { pooled, states }| {
            (
                values(pooled),
                states.values.dims(),
                values(states.values),
                states.lengths,
            )
        },
    );
}

#[test]
fn rows_of_any_shape_come_back_alike_on_every_path() {
    check_all_paths(
        |ids, device| {
            let data = |id| TensorData::new(counting(id, id * (id + 1)).collect(), [id + 1, id]);
            ids.iter()
                .map(|&id| Tensor::<2>::from_data(data(id), device))
                .collect::<Vec<_>>()
        },
        |rows| {
            rows.into_iter()
                .map(|row| (row.dims(), values(row)))
                .collect::<Vec<_>>()
        },
    );
}

#[test]
fn padding_is_not_stored_and_comes_back_as_zeros() {
    let device = Device::flex();
    for storage in [Storage::Exact, Storage::F16] {
        let folder = tempdir().unwrap();
        let cached = builder(&folder)
            .storage(storage)
            .open(Scale::new(&device), |_, x: Padded<2>| x)
            .unwrap();
        let padded = Tensor::from_data([[1.0, 1e30, 1e30], [2.0, 3.0, 1e30]], &device);
        let output = cached
            .forward_batch(&[0, 1], Padded::new(padded.clone(), vec![1, 2]))
            .unwrap();
        assert_eq!(values(output.values), [1.0, 0.0, 2.0, 3.0]);
        let record = cached.cache().unwrap().store().get("0").unwrap().unwrap();
        assert_eq!(record.fields().next().unwrap().shape(), [1]);

        let too_long = cached.forward_batch(&[2, 3], Padded::new(padded, vec![1, 4]));
        assert!(matches!(too_long, Err(Error::Invalid { .. })));
    }
}

struct Pair {
    image: Tensor<2>,
    extra: (Tensor<2>, Vec<String>),
}
impl_input!(Pair { image, extra });

#[test]
fn several_inputs_are_cut_to_the_same_misses() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let module = |scale: &Scale,
                      Pair {
                          image,
                          extra: (other, names),
                      }| {
            assert!(
                names.len() == 1 && ["1", "2"].contains(&&*names[0]),
                "{names:?}"
            );
            (scale.forward(image), other)
        };
        let cached = builder(&folder)
            .checked_hits(0)
            .open(Scale::new(&device), module)
            .unwrap();
        for ids in [&[1][..], &[1, 2, 1]] {
            let names = ids.iter().map(usize::to_string).collect();
            let pair = Pair {
                image: inputs(ids, &device),
                extra: (inputs(ids, &device), names),
            };
            let (scaled, other) = cached.forward_batch(ids, pair).unwrap();
            assert_eq!(
                (values(scaled), values(other)),
                (expected(ids), values(inputs(ids, &device)))
            );
        }
    }
}

#[test]
fn every_type_that_a_backend_has_is_kept_bit_for_bit() {
    fn check<K: burn::tensor::kind::Autodiff + 'static>(dtype: DType, device: &Device) {
        let folder = tempdir().unwrap();
        let cached = builder(&folder)
            .open(Scale::new(device), |_, x: Tensor<2, K>| x)
            .unwrap();
        // All ones is a NaN with a payload, or the largest unsigned value.
        let bytes: Vec<u8> = [0xFF, 0x80, 0x01, 0x7F]
            .iter()
            .flat_map(|&byte| vec![byte; dtype.size()])
            .collect();
        for _ in 0..2 {
            let data = TensorData::from_bytes_vec(bytes.clone(), [1, 4], dtype);
            let output = cached
                .forward_batch(&["a"], Tensor::from_data(data, (device, dtype)))
                .unwrap();
            assert_eq!(
                (output.dtype(), output.into_data().as_bytes()),
                (dtype, &bytes[..])
            );
        }
    }
    use DType::*;
    for device in devices() {
        for dtype in [F64, F32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8] {
            match (device.supports_dtype(dtype), dtype.is_float()) {
                (true, true) => check::<burn::tensor::Float>(dtype, &device),
                (true, false) => check::<Int>(dtype, &device),
                (false, _) => {}
            }
        }
    }
}

#[test]
fn records_that_do_not_fit_the_output_type_are_an_error_that_names_the_key() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let scale = || Scale::new(&device);
    let same = trusting(&folder)
        .open(scale(), |_, x: Tensor<2>| x)
        .unwrap();
    same.forward_batch(&["narrow"], Tensor::ones([1, 2], &device))
        .unwrap();
    let mixed = same.forward_batch(&["wide", "narrow"], Tensor::ones([2, 3], &device));
    assert!(
        matches!(mixed, Err(Error::Layout { key, reason }) if key == "narrow" && reason.contains("Padded"))
    );
    drop(same);

    let pair: Cached<Tensor<2>, _> = builder(&folder)
        .open(scale(), |_, x: Tensor<2>| (x.clone(), x))
        .unwrap();
    let renamed = pair.forward_batch(&["narrow"], Tensor::ones([1, 2], &device));
    assert!(matches!(renamed, Err(Error::Layout { key, .. }) if key == "narrow"));
}

#[test]
fn integers_from_backends_with_different_default_widths_share_a_cache() {
    for tier in [0, 100] {
        let folder = tempdir().unwrap();
        let mut ids = Vec::new();
        for device in cpu_devices().into_iter().chain(devices()) {
            let identity = |_: &Scale, x: Tensor<1, Int>| x;
            let cached = builder(&folder)
                .memory_tier(tier)
                .open(Scale::new(&device), identity)
                .unwrap();
            ids.push(ids.len());
            let all: Vec<_> = ids.iter().map(|&id| id as f32).collect();
            for _ in 0..3 {
                let output = cached.forward_batch(&ids, Tensor::from_data(&*ids, &device));
                assert_eq!(values(output.unwrap()), all);
            }
            assert_eq!(cached.counters().misses, 1);

            let features = cached
                .cache()
                .unwrap()
                .features::<Tensor<1, Int>>(&ids)
                .unwrap();
            let rows = features.get_many(ids.clone()).unwrap();
            assert_eq!(values(FeatureRow::stack(rows, &device).unwrap()), all);
        }
    }
}
