use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::{Device, Tensor};
use firebox_cache::store::Store;
use firebox_cache::{Batch, Cache, Digests, Error, Input, RowBatcher};
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::support::*;

/// Ids that note when they are read, and of which one can fail.
struct Source {
    ids: Vec<usize>,
    unreadable: Option<usize>,
    read: Mutex<Vec<usize>>,
}

impl Source {
    fn new(ids: impl IntoIterator<Item = usize>) -> Self {
        Self {
            ids: ids.into_iter().collect(),
            unreadable: None,
            read: Mutex::default(),
        }
    }

    fn take_read(&self) -> Vec<usize> {
        std::mem::take(&mut self.read.lock())
    }
}

impl Dataset<usize> for Source {
    fn get(&self, index: usize) -> Result<usize, DatasetError> {
        let id = self.ids[index];
        if self.unreadable == Some(id) {
            return Err(DatasetError::new(std::io::Error::other("truncated image")));
        }
        self.read.lock().push(id);
        Ok(id)
    }

    fn len(&self) -> usize {
        self.ids.len()
    }
}

#[test]
fn it_computes_what_is_missing_and_returns_features_and_labels_in_the_sources_order() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(trusting(&folder), &device);
        ask(&cached, &[4, 9], &device);

        let source = Source::new([9, 2, 7, 4, 2, 5]);
        let mut reports = Vec::new();
        let data = (cached
            .precompute(&source, &Inputs, &source.ids)
            .batch_size(2))
        .progress(|done, total| reports.push((done, total)))
        .build_labeled(|&id| id as i64 * 10)
        .unwrap();
        assert_eq!(reports, [(3, 6), (5, 6), (6, 6)]);
        assert_eq!(source.take_read(), [2, 7, 5, 9, 4, 2]);
        assert_eq!(
            (cached.counters().misses, cached.counters().module_calls),
            (5, 3)
        );

        let Batch { features, labels } =
            RowBatcher.batch(data.get_many((0..6).collect()).unwrap(), &device);
        assert_eq!(values(features), expected(&source.ids));
        assert_eq!(values(labels), [90.0, 20.0, 70.0, 40.0, 20.0, 50.0]);

        cached
            .precompute(&source, &Inputs, &source.ids)
            .build()
            .unwrap();
        assert!(source.take_read().is_empty());
    }
}

#[test]
fn after_an_error_it_goes_on_where_it_stopped() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(trusting(&folder), &device);
    let source = Source {
        unreadable: Some(5),
        ..Source::new(0..8)
    };
    let error = cached
        .precompute(&source, &Inputs, 0..8)
        .batch_size(2)
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("truncated image"));
    assert_eq!(
        Cache::open(&folder, "scale")
            .unwrap()
            .store()
            .len()
            .unwrap(),
        4
    );

    let source = Source::new(0..8);
    let resumed = open(trusting(&folder), &device);
    resumed.precompute(&source, &Inputs, 0..8).build().unwrap();
    assert_eq!(source.take_read(), [4, 5, 6, 7]);
}

#[test]
fn it_mends_a_damaged_record_that_a_data_set_can_only_name() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder), &device);
    ask(&cached, &[0, 1, 2], &device);
    let path = path_of(&cached);
    drop(cached);
    damage(&path, 1);

    let features = Cache::open_path(path)
        .unwrap()
        .features::<Tensor<2>>(0..3)
        .unwrap();
    let error = features.get_many(vec![0, 1]).unwrap_err().to_string();
    assert!(error.contains(r#""1" is damaged"#), "{error}");

    let cached = open(builder(&folder), &device);
    let features = cached
        .precompute(&Source::new(0..3), &Inputs, 0..3)
        .build()
        .unwrap();
    assert_eq!(
        (cached.counters().damaged, cached.counters().misses),
        (1, 1)
    );
    assert_eq!(
        values(RowBatcher.batch(features.get_many(vec![0, 1]).unwrap(), &device)),
        expected(&[0, 1])
    );
}

#[test]
fn it_checks_an_earlier_record_before_it_stores_anything() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    ask(&open(builder(&folder), &device), &[7], &device);
    let changed = builder(&folder)
        .open(Scale::new(&device), |_, x: Tensor<2>| x)
        .unwrap();
    let filled = changed
        .precompute(&Source::new(0..8), &Inputs, 0..8)
        .batch_size(2)
        .build();
    assert!(matches!(filled, Err(Error::Mismatch { key, .. }) if key == "7"));
    assert_eq!(changed.counters().bytes_written, 0);
}

#[test]
fn it_catches_randomness_after_one_batch() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let random = |_: &Scale, x: Tensor<2>| x.random_like(burn::tensor::Distribution::Default);
    let cached = builder(&folder).open(Scale::new(&device), random).unwrap();
    let filled = cached
        .precompute(&Source::new(0..8), &Inputs, 0..8)
        .batch_size(2)
        .build();
    assert!(matches!(filled, Err(Error::Mismatch { .. })));
    assert_eq!((cached.counters().misses, cached.counters().checks), (2, 1));
}

#[test]
fn it_refuses_what_it_cannot_do_and_accepts_an_empty_source() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let source = Source::new(0..2);
    let cached = open(builder(&folder), &device);
    let fewer_keys = cached.precompute(&source, &Inputs, 0..1).build();
    assert!(matches!(
        fewer_keys,
        Err(Error::RowCount {
            expected: 2,
            found: 1,
            ..
        })
    ));
    let no_batch = cached
        .precompute(&source, &Inputs, 0..2)
        .batch_size(0)
        .build_labeled(|_| 0);
    assert!(matches!(
        no_batch,
        Err(Error::Invalid {
            name: "batch size",
            ..
        })
    ));
    assert!(
        cached
            .precompute(&Source::new([]), &Inputs, 0..0)
            .build()
            .unwrap()
            .is_empty()
    );

    let off = open(builder(&folder).enabled(false), &device);
    assert!(matches!(
        off.precompute(&source, &Inputs, 0..2).build(),
        Err(Error::Disabled)
    ));
    let full = open(
        builder(&folder).store_options(Store::builder().disk_cap(1)),
        &device,
    );
    assert!(matches!(
        full.precompute(&source, &Inputs, 0..2).build(),
        Err(Error::Store(_))
    ));
}

#[test]
fn under_trusted_keys_each_call_checks_some_of_its_own_hits() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    // In the run that filled the cache, and in a later one that has passed its checks.
    for _ in 0..2 {
        let cached = open(builder(&folder).trust_keys(true), &device);
        let fill = |source: Source| cached.precompute(&source, &Inputs, 0..source.len()).build();
        fill(Source::new(0..40)).unwrap();
        let validation = fill(Source::new(500..510));
        assert!(matches!(validation, Err(Error::Mismatch { .. })));
    }
}

#[test]
fn a_batch_is_computed_while_the_next_is_loaded() {
    /// Returns a batch only once the module has begun on the one before.
    struct Waiting(Mutex<Receiver<()>>);
    impl Batcher<usize, (Tensor<2>, Vec<usize>)> for Waiting {
        fn batch(&self, ids: Vec<usize>, device: &Device) -> (Tensor<2>, Vec<usize>) {
            if ids[0] > 0 {
                self.0.lock().recv_timeout(PATIENCE).unwrap();
                LOADED.fetch_add(1, Ordering::SeqCst);
            }
            (inputs(&ids, device), ids)
        }
    }
    static LOADED: AtomicUsize = AtomicUsize::new(0);
    const PATIENCE: Duration = Duration::from_secs(300);

    let device = Device::flex();
    let folder = tempdir().unwrap();
    let (begun, receiver) = channel();
    // And the module ends only once the next batch is loaded, so taking turns would never end.
    let module = move |scale: &Scale, (x, ids): (Tensor<2>, Vec<usize>)| {
        begun.send(()).unwrap();
        let start = Instant::now();
        while LOADED.load(Ordering::SeqCst) < (ids[0] + 1).min(3) {
            assert!(start.elapsed() < PATIENCE);
            std::thread::yield_now();
        }
        scale.forward(x)
    };
    let cached = builder(&folder)
        .checked_hits(0)
        .open(Scale::new(&device), module)
        .unwrap();
    let (source, batcher) = (Source::new(0..4), Waiting(receiver.into()));
    let features = cached
        .precompute(&source, &batcher, 0..4)
        .batch_size(1)
        .build()
        .unwrap();
    let batch = RowBatcher.batch(features.get_many(vec![0, 1, 2, 3]).unwrap(), &device);
    assert_eq!(values(batch), expected(&[0, 1, 2, 3]));
}

#[test]
fn items_and_labels_need_not_be_send_and_an_input_can_be_written_by_hand() {
    struct Local(Vec<usize>);
    impl Input for Local {
        fn device(&self) -> Option<Device> {
            None
        }
        fn check_rows(&self, expected: usize) -> firebox_cache::Result<()> {
            self.0.check_rows(expected)
        }
        fn select_rows(self, rows: &[usize]) -> Self {
            Self(self.0.select_rows(rows))
        }
        fn place(self, _: &Device) -> Self {
            self
        }
        fn digest(&mut self, digests: &mut Digests) -> firebox_cache::Result<()> {
            self.0.digest(digests)
        }
    }
    struct Items;
    impl Dataset<Rc<usize>> for Items {
        fn get(&self, index: usize) -> Result<Rc<usize>, DatasetError> {
            Ok(index.into())
        }
        fn len(&self) -> usize {
            3
        }
    }
    impl Batcher<Rc<usize>, Local> for Items {
        fn batch(&self, ids: Vec<Rc<usize>>, _: &Device) -> Local {
            Local(ids.iter().map(|id| **id).collect())
        }
    }

    let device = Device::flex();
    let folder = tempdir().unwrap();
    let module = |scale: &Scale, ids: Local| scale.forward(inputs(&ids.0, &Device::flex()));
    let cached = builder(&folder).open(Scale::new(&device), module).unwrap();
    let data = cached
        .precompute(&Items, &Items, 0..3)
        .batch_size(1)
        .build_labeled(Rc::clone)
        .unwrap();
    assert_eq!(data.labels(), [0, 1, 2].map(Rc::new));
    let batch = RowBatcher.batch(data.features().get_many(vec![0, 1, 2]).unwrap(), &device);
    assert_eq!(values(batch), expected(&[0, 1, 2]));
}

#[test]
fn a_modules_panic_or_error_ends_it_and_keeps_the_batches_before() {
    let device = Device::flex();
    for panics in [true, false] {
        let folder = tempdir().unwrap();
        let module = move |scale: &Scale, x: Tensor<2>| match values(x.clone())[0] < 1004.0 {
            true => scale.forward(x),
            false if panics => panic!("a kernel is missing"),
            false => x.sum_dim(0),
        };
        let cached = builder(&folder).open(Scale::new(&device), module).unwrap();
        let source = Source::new(0..100);
        let fill = || {
            cached
                .precompute(&source, &Inputs, 0..100)
                .batch_size(2)
                .build()
        };
        match catch_unwind(AssertUnwindSafe(fill)) {
            Ok(result) => assert!(!panics && matches!(result, Err(Error::RowCount { .. }))),
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&"a kernel is missing")),
        }
        assert_eq!(cached.cache().unwrap().store().len().unwrap(), 4);
        assert!(source.take_read().len() < 20);
    }
}
