//! What gets measured.

use std::fmt;
use std::hint::black_box;

use crate::device::Syncable;
use crate::error::{BoxError, Error};
use crate::span::Span;

type Call<'a> = dyn FnMut(&mut Span<'_>) -> Result<(), BoxError> + 'a;

/// A named closure to measure, and the device that it runs on.
#[must_use]
pub struct Subject<'a> {
    pub(crate) name: String,
    pub(crate) device: Box<dyn Syncable + 'a>,
    pub(crate) call: Box<Call<'a>>,
    pub(crate) parameters: Option<ModelSize>,
}

impl<'a> Subject<'a> {
    /// Times all of `work`, which should return what it computed.
    ///
    /// The output is not looked at, not even if it is an `Err`: work that can fail belongs in
    /// [`Subject::staged`], and a model on a GPU in `Subject::forward`.
    pub fn new<O>(
        name: impl Into<String>,
        device: impl Syncable + 'a,
        mut work: impl FnMut() -> O + 'a,
    ) -> Self {
        Self::with_input(name, device, || (), move |()| work())
    }

    /// As [`Subject::new`], with an input that is made afresh before each span.
    pub fn with_input<I, O>(
        name: impl Into<String>,
        device: impl Syncable + 'a,
        mut input: impl FnMut() -> I + 'a,
        mut work: impl FnMut(I) -> O + 'a,
    ) -> Self {
        Self::staged(name, device, move |span| -> Result<(), Error> {
            let input = black_box(input());
            span.time(|| work(input)).map(drop)
        })
    }

    /// Times only what `call` passes to its [`Span`]. What comes before is set-up; what comes after
    /// can check the output. An error fails the subject.
    ///
    /// ```
    /// use firebox_measure::{Bench, BoxError, Host, Subject};
    ///
    /// let parse = Subject::staged("parse", Host, |span| -> Result<(), BoxError> {
    ///     let text = span.call().to_string();
    ///     let number: usize = span.time(|| text.parse())??;
    ///     if number == span.call() { Ok(()) } else { Err("wrong number".into()) }
    /// });
    /// assert_eq!(Bench::default().run(parse)?.samples.len(), 100);
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn staged<E: Into<BoxError>>(
        name: impl Into<String>,
        device: impl Syncable + 'a,
        mut call: impl FnMut(&mut Span<'_>) -> Result<(), E> + 'a,
    ) -> Self {
        Self {
            name: name.into(),
            device: Box::new(device),
            call: Box::new(move |span| call(span).map_err(Into::into)),
            parameters: None,
        }
    }

    /// Attaches the size of the model that the subject runs, for the report.
    pub fn parameters(mut self, parameters: ModelSize) -> Self {
        self.parameters = Some(parameters);
        self
    }
}

impl fmt::Debug for Subject<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Subject")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// The size of a model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ModelSize {
    /// The number of values.
    pub count: u64,
    /// Their size, each at its own dtype.
    pub bytes: u64,
}
