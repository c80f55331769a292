use std::iter::FusedIterator;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::error::{BoxError, Error, at_least_one, guarded};

/// Runs an iterator of unknown length on its own thread, a few items ahead.
///
/// A panic arrives as an error in its item's place, and ends the iteration. Dropping this never
/// blocks: the thread ends when the item that it is making is done.
#[derive(Debug)]
pub struct Prefetch<T> {
    items: Receiver<Result<T, BoxError>>,
    delivered: usize,
    timeout: Option<Duration>,
}

impl<T: Send + 'static> Prefetch<T> {
    /// Starts on `items`, with at most `depth` of them ready or being made.
    pub fn new<S>(items: S, depth: usize) -> Result<Self, Error>
    where
        S: IntoIterator<Item = T> + Send + 'static,
    {
        at_least_one("depth", depth)?;
        // The channel allocates all its slots at once.
        const MAX_DEPTH: usize = 1 << 20;
        if depth > MAX_DEPTH {
            return Err(Error::invalid(
                "depth",
                format!("expected at most {MAX_DEPTH}, found {depth}"),
            ));
        }
        // The thread holds one more while it waits for a slot.
        let (sender, receiver) = crossbeam_channel::bounded(depth - 1);
        let produce = move || {
            let sent_all =
                guarded(|| Ok(items.into_iter().all(|item| sender.send(Ok(item)).is_ok())));
            if let Err(panic) = sent_all {
                let _ = sender.send(Err(panic));
            }
        };
        thread::Builder::new()
            .name("firebox-prefetch".into())
            .spawn(produce)
            .map_err(Error::Spawn)?;
        Ok(Self {
            items: receiver,
            delivered: 0,
            timeout: None,
        })
    }

    /// Gives an error after waiting this long for an item. The next call waits for it again.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = match self.timeout {
            None => self.items.recv().ok()?,
            Some(timeout) => match self.items.recv_timeout(timeout) {
                Ok(item) => item,
                Err(RecvTimeoutError::Timeout) => {
                    Err(format!("it did not arrive within {timeout:?}").into())
                }
                Err(RecvTimeoutError::Disconnected) => return None,
            },
        };
        let index = self.delivered;
        self.delivered += usize::from(item.is_ok());
        Some(item.map_err(|source| Error::Iterator { index, source }))
    }
}

impl<T> FusedIterator for Prefetch<T> {}
