mod setters;
mod settings;

use std::sync::Arc;

use crate::documents::{Documents, PackedRow};
use crate::error::{BoxError, Error};
use crate::items::Items;
use crate::loader::Loader;
use crate::pipeline::{BuildFn, Built, Pipeline, Placement};
use crate::plan::{Plan, Slice};
use crate::random::ItemRng;
use crate::schedule::Grouping;
use crate::source::Source;
use settings::{PackingSetting, Settings};

type CollateFn<I, B> = dyn Fn(Vec<I>, &Placement) -> Result<B, BoxError> + Send + Sync;
type SizeFn<B> = dyn Fn(&B) -> usize + Send + Sync;

/// Sets up a [`Loader`] over items of type `I`.
///
/// The stages come in the order in which they run: any number of [`map`](Self::map)s, then at most
/// one [`collate`](Self::collate) or `batcher`, then at most one `upload`. The other setters go
/// anywhere, and of the orders the last one set counts.
#[must_use]
pub struct Builder<I, C = Uncollated> {
    items: Items<I>,
    collate: C,
    settings: Settings,
}

/// Marks a [`Builder`] whose batches are plain vectors of items.
pub struct Uncollated;

/// Marks a [`Builder`] that collates items of type `I` into batches of type `B`.
pub struct Collated<I, B> {
    collate: Box<CollateFn<I, B>>,
    placement: Placement,
    size_of: Option<Box<SizeFn<B>>>,
}

/// Marks a [`Builder`] whose batches of type `B` are finished on the consumer's thread.
pub struct TwoStage<I, B> {
    build: Box<BuildFn<I, B>>,
    placement: Placement,
}

impl Loader<()> {
    /// Starts a loader over any indexed source.
    pub fn builder<S: Source>(source: S) -> Builder<S::Item> {
        let source = Arc::new(source);
        let reader = source.clone();
        Builder {
            items: Items::new(move |indices, _| reader.read(indices)),
            collate: Uncollated,
            settings: Settings::new(Box::new(move || source.len())),
        }
    }

    /// Starts a loader whose items are rows of `row_len` tokens: the documents end to end, cut
    /// wherever a row is full. [`shuffle`](Builder::shuffle) mixes the documents and then the rows,
    /// anew each epoch.
    pub fn packed<D: Documents>(documents: D, row_len: usize) -> Builder<PackedRow<D::Token>> {
        let documents = Arc::new(documents);
        let (counted, measured) = (documents.clone(), documents.clone());
        let mut settings = Settings::new(Box::new(move || counted.count()));
        settings.packing = Some(PackingSetting {
            row_len,
            length: Box::new(move |document| measured.length(document)),
        });
        let read = move |rows: &[usize], plan: &Plan| {
            let packing = (plan.schedule.packing.as_ref()).expect("it is set above");
            let row = |&row| PackedRow::read(&documents, packing, plan.segments(packing, row));
            rows.iter().map(row).collect()
        };
        Builder {
            items: Items::new(read),
            collate: Uncollated,
            settings,
        }
    }
}

impl<I: 'static> Builder<I> {
    /// Transforms each item as it is loaded. `map` gets the item, its index in the data set, and a
    /// generator made from seed, epoch and that index.
    pub fn map<J: 'static>(
        self,
        map: impl Fn(I, usize, &mut ItemRng) -> J + Send + Sync + 'static,
    ) -> Builder<J> {
        self.try_map(move |item, index, rng| Ok(map(item, index, rng)))
    }

    /// As [`map`](Self::map), for a transformation that can fail.
    pub fn try_map<J: 'static>(
        self,
        map: impl Fn(I, usize, &mut ItemRng) -> Result<J, BoxError> + Send + Sync + 'static,
    ) -> Builder<J> {
        self.map_in_plan(move |item, index, rng, _| map(item, index, rng))
    }

    fn map_in_plan<J: 'static>(
        self,
        map: impl Fn(I, usize, &mut ItemRng, &Plan) -> Result<J, BoxError> + Send + Sync + 'static,
    ) -> Builder<J> {
        Builder {
            items: self.items.map(map),
            collate: Uncollated,
            settings: self.settings,
        }
    }

    /// Turns each batch's items into one value, on the thread that read them.
    pub fn collate<B>(
        self,
        collate: impl Fn(Vec<I>) -> B + Send + Sync + 'static,
    ) -> Builder<I, Collated<I, B>> {
        self.try_collate(move |items| Ok(collate(items)))
    }

    /// As [`collate`](Self::collate), for a function that can fail.
    pub fn try_collate<B>(
        self,
        collate: impl Fn(Vec<I>) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Builder<I, Collated<I, B>> {
        self.collate_at(
            Placement::default(),
            Box::new(move |items, _| collate(items)),
        )
    }

    /// As [`collate`](Self::collate) under [`shuffle_by_length`](Self::shuffle_by_length), and
    /// `collate` also gets the length to pad to: that of the batch's longest item, rounded up to one
    /// of the [`padded_lengths`](Self::padded_lengths).
    pub fn collate_padded<B>(
        mut self,
        collate: impl Fn(Vec<I>, usize) -> B + Send + Sync + 'static,
    ) -> Builder<(I, usize), Collated<(I, usize), B>> {
        self.settings.collates_padded = true;
        self.map_in_plan(|item, index, _, plan| match &plan.schedule.grouping {
            Grouping::ByLength(buckets) => Ok((item, buckets.padded_length(index))),
            _ => unreachable!("`build` refuses any other order"),
        })
        .collate(move |items| {
            let length = items.iter().map(|&(_, length)| length).fold(0, usize::max);
            collate(items.into_iter().map(|(item, _)| item).collect(), length)
        })
    }

    pub(crate) fn collate_at<B>(
        self,
        placement: Placement,
        collate: Box<CollateFn<I, B>>,
    ) -> Builder<I, Collated<I, B>> {
        Builder {
            items: self.items,
            collate: Collated {
                collate,
                placement,
                size_of: None,
            },
            settings: self.settings,
        }
    }

    /// Checks the settings and starts the workers. Each batch is a vector of items.
    pub fn build(self) -> Result<Loader<Vec<I>>, Error>
    where
        I: Send,
    {
        self.collate(|items| items).build()
    }
}

impl<I: 'static, B: Send + 'static> Builder<I, Collated<I, B>> {
    /// Also bounds the prefetched batches to `limit` bytes, as `size_of` counts them.
    ///
    /// A batch's size is known only once it is built, so each is expected to be as large as the
    /// latest. The limit can be passed by larger ones that were already started, at most one for
    /// each thread. One batch is always allowed.
    pub fn prefetch_bytes(
        mut self,
        limit: usize,
        size_of: impl Fn(&B) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.prefetch_bytes = Some(limit);
        self.collate.size_of = Some(Box::new(size_of));
        self
    }

    /// Checks the settings and starts the workers.
    pub fn build(self) -> Result<Loader<B>, Error> {
        self.handing_over(Built::Whole).build()
    }

    /// Adds a second stage, which runs on the consumer's thread.
    #[cfg(feature = "burn")]
    pub(crate) fn upload_at<D>(
        mut self,
        placement: Placement,
        upload: impl Fn(B, &Placement) -> Result<D, BoxError> + Send + Sync + 'static,
    ) -> Builder<I, TwoStage<I, D>> {
        self.collate.placement = placement;
        let upload = Arc::new(upload);
        self.handing_over(move |host| {
            let upload = upload.clone();
            Built::OnHost(Box::new(move |placement| upload(host, placement)))
        })
    }

    fn handing_over<D>(
        self,
        hand_over: impl Fn(B) -> Built<D> + Send + Sync + 'static,
    ) -> Builder<I, TwoStage<I, D>> {
        let Collated {
            collate,
            placement,
            size_of,
        } = self.collate;
        let build = Box::new(move |items, placement: &Placement| {
            let batch = collate(items, placement)?;
            let bytes = size_of.as_ref().map_or(0, |size_of| size_of(&batch));
            Ok((hand_over(batch), bytes))
        });
        Builder {
            items: self.items,
            collate: TwoStage { build, placement },
            settings: self.settings,
        }
    }
}

impl<I: 'static, B: Send + 'static> Builder<I, TwoStage<I, B>> {
    /// Checks the settings and starts the workers.
    pub fn build(self) -> Result<Loader<B>, Error> {
        let TwoStage { build, placement } = self.collate;
        let start_epoch = self.settings.start_epoch;
        let pipeline = Pipeline {
            items: self.items,
            build,
            skips: self.settings.skip_limit > 0,
        };
        let engine = Arc::new(self.settings.start(Arc::new(pipeline))?);
        Ok(Loader::new(engine, Slice::WHOLE, placement, start_epoch))
    }
}
