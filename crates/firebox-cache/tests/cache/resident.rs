use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use firebox_cache::store::Store;
use firebox_cache::{Batch, Error, Features, Labeled, Padded, Resident, ResidentRow, RowBatcher};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn joined_and_labeled_data_gives_a_loader_the_same_batches_without_its_stores() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let texts = Store::open(folder.path().join("texts")).unwrap();
        put(&texts, "a cat", &[2, 1], &[1.0, 2.0]);
        put(&texts, "dog", &[1, 1], &[3.0]);
        let images = latents(&folder.path().join("images"));
        let images = Features::<Tensor<2>>::new(images, [3, 0, 1, 2, 0]).unwrap();
        let captions = ["dog", "a cat", "dog", "dog", "a cat"];
        let captions = Features::<Padded<3>>::new(texts.clone(), captions).unwrap();
        let data = images.join(captions.pad_to(&[1, 4])).unwrap();
        let data = Labeled::new(data, vec![5i64, 6, 7, 8, 9]).unwrap();
        let resident = data.resident(&device).unwrap();
        assert_eq!(resident.lengths().unwrap(), [1, 2, 1, 1, 2]);

        let show = |batch: Result<Batch<(Tensor<2>, Padded<3>), Tensor<1, Int>>, _>| {
            let ((images, texts), labels) =
                Result::<_, burn::data::dataset::DatasetError>::unwrap(batch).into_tuple();
            let tensors = [
                images.into_data(),
                texts.values.into_data(),
                labels.into_data(),
            ];
            (tensors, texts.lengths)
        };
        let from_disk = DataLoaderBuilder::new(RowBatcher).batch_size(2).shuffle(3);
        let from_disk = from_disk.set_device(device.clone()).build(data);
        let from_disk: Vec<_> = from_disk.iter().map(show).collect();
        texts.delete("dog").unwrap();
        let kept = DataLoaderBuilder::new(RowBatcher).batch_size(2).shuffle(3);
        let kept = kept.set_device(device.clone()).build(resident);
        assert_eq!(Vec::from_iter(kept.iter().map(show)), from_disk);
        assert_eq!(from_disk.len(), 3);
    }
}

#[test]
fn own_tensors_become_resident_on_any_device_and_serve_any_other() {
    let ids = [4, 5, 6];
    for home in devices() {
        let labels = Tensor::<1, Int>::from_data(ids, &Device::flex());
        let resident = Resident::new((inputs(&ids, &Device::flex()), labels), &home).unwrap();
        for device in devices() {
            let (features, labels) =
                RowBatcher.batch(resident.get_many(vec![2, 0, 2]).unwrap(), &device);
            assert_eq!(
                (features.device(), labels.device()),
                (device.clone(), device.clone())
            );
            assert_eq!(values(features), values(inputs(&[6, 4, 6], &device)));
            assert_eq!(values(labels), [6.0, 4.0, 6.0]);
        }
    }
}

#[test]
fn batches_are_untracked_and_usable_in_the_callers_autodiff_context() {
    for plain in devices() {
        let resident = Resident::new(inputs(&[1, 2], &plain), &plain.clone().autodiff()).unwrap();
        for device in [
            plain.clone().autodiff(),
            plain.clone().autodiff().gradient_checkpointing(),
        ] {
            let batch = resident.batch(&[1], &device).unwrap();
            assert!(batch.is_autodiff() && !batch.is_tracked());
            let weight = Tensor::<2>::ones([1, 3], &device).require_grad();
            let grads = (batch * weight.clone()).sum().backward();
            assert_eq!(values(weight.grad(&grads).unwrap()), input_row(2));
        }
        assert!(!resident.batch(&[1], &plain).unwrap().is_autodiff());
    }
}

#[test]
fn data_that_does_not_fit_is_an_error_with_both_sizes() {
    let folder = tempdir().unwrap();
    let features = Features::<Tensor<2>>::new(latents(folder.path()), 0..4).unwrap();
    let data = features.with_labels(vec![0f32; 4]).unwrap();
    for device in devices() {
        assert!(Resident::within(&data, &device, 64).is_ok());
        let message = Resident::within(&data, &device, 63)
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("needs 64 bytes") && message.contains("63 are"),
            "{message}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn more_than_the_hosts_free_memory_is_refused_before_any_is_read() {
    const ROW: usize = 16 << 20;
    const ROWS: usize = 1 << 20;
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    let row = vec![0; ROW];
    store
        .put("a", &[firebox_cache::store::Field::bytes(&row)])
        .unwrap();
    let features = Features::<Tensor<2, Int>>::new(store, std::iter::repeat_n("a", ROWS)).unwrap();
    let error = features.resident(&Device::flex()).unwrap_err();
    assert!(
        matches!(error, Error::DoesNotFit { needed, available } if needed == (ROW * ROWS) as u64 && available > 0),
        "{error}"
    );
}

/// A software adapter's buffers end at 128 MiB.
#[test]
fn a_field_larger_than_a_buffer_is_kept_in_parts() {
    const ROWS: usize = 140;
    const WIDTH: usize = 1 << 17;
    for device in devices().into_iter().skip(cpu_devices().len()) {
        let rows = (0..ROWS)
            .map(|row| vec![row as u8; 8 * WIDTH])
            .collect::<Vec<_>>()
            .concat();
        let data = TensorData::from_bytes_vec(rows, [ROWS, 2 * WIDTH], DType::I32);
        let tensor = Tensor::<2, Int>::from_data(data, (&Device::flex(), DType::I32));
        let resident = Resident::new(tensor, &device).unwrap();
        let ids = [ROWS - 1, 0, ROWS / 2, 1];
        let batch = resident.batch(&ids, &device).unwrap().into_data();
        assert!(batch.as_bytes() == ids.map(|row| vec![row as u8; 8 * WIDTH]).concat());
        device.sync().unwrap();
    }
}

#[test]
fn wrong_calls_are_errors() {
    let device = Device::flex();
    let rows = |count| inputs(&Vec::from_iter(0..count), &device);
    let unequal = Resident::new((rows(2), rows(3)), &device);
    assert!(matches!(
        unequal,
        Err(Error::RowCount {
            expected: 2,
            found: 3,
            ..
        })
    ));

    let one = Resident::new(rows(2), &device).unwrap();
    assert!(one.get(2).is_err() && one.batch(&[2], &device).is_err());
    assert!(one.batch(&[], &device).is_err() && one.lengths().is_err());
    for gpu in devices().into_iter().skip(cpu_devices().len()) {
        let [first, second] = [2, 2].map(|count| Resident::new(rows(count), &gpu).unwrap());
        for pair in [[&first, &second], [&one, &first]] {
            let mixed = pair.map(|data| data.get(0).unwrap()).to_vec();
            assert!(ResidentRow::stack(mixed, &gpu).is_err());
        }
    }

    let folder = tempdir().unwrap();
    let nothing = Features::<Tensor<2>>::new(latents(folder.path()), 0..0).unwrap();
    let nothing = nothing.with_labels(Vec::<i64>::new()).unwrap();
    assert!(nothing.resident(&device).unwrap().is_empty());
}

#[test]
fn labels_beyond_the_default_integer_keep_their_values_or_are_an_error() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let features = Features::<Tensor<2>>::new(latents(folder.path()), 0..2).unwrap();
        let show = |labels: Tensor<1, Int>| Vec::from_iter(labels.into_data().iter::<i64>());

        let data = features.clone().with_labels(vec![-7, 1i64 << 40]).unwrap();
        match data.resident(&device) {
            Ok(resident) => {
                let kept = resident.batch(&[1, 0], &device).unwrap();
                let read = RowBatcher.batch(data.get_many(vec![1, 0]).unwrap(), &device);
                assert_eq!([show(kept.labels), show(read.labels)], [[1 << 40, -7]; 2]);
            }
            Err(error) => {
                assert!(!device.supports_dtype(DType::I64));
                assert!(error.to_string().contains("1099511627776"), "{error}");
            }
        }
    }
    for device in cpu_devices() {
        let folder = tempdir().unwrap();
        let features = Features::<Tensor<2>>::new(latents(folder.path()), 0..1).unwrap();
        let data = features.with_labels(vec![(u32::MAX, usize::MAX)]).unwrap();
        let (small, large) = data
            .resident(&device)
            .unwrap()
            .batch(&[0], &device)
            .unwrap()
            .labels;
        let value = |labels: Tensor<1, Int>| labels.into_data().iter::<u64>().next();
        assert_eq!(
            (value(small), value(large)),
            (Some(u32::MAX.into()), Some(usize::MAX as u64))
        );
    }
}
