//! Ranks that are threads of one process.

use std::{
    iter::Sum,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Barrier},
    thread,
};

use parking_lot::Mutex;

use crate::{
    collectives::{Collectives, Floats},
    launcher::Place,
    ranks::Ranks,
};

impl Ranks {
    /// Runs `work` as `size` ranks on threads of this process, to test a program without a launcher.
    /// Threads share Burn's random generator, so their draws are not those of real ranks.
    ///
    /// # Panics
    ///
    /// If `work` does.
    pub fn simulate<T: Send>(size: usize, work: impl Fn(&Self) -> T + Sync) -> Vec<T> {
        let board = Arc::new(Board {
            barrier: Barrier::new(size),
            slots: Mutex::new(vec![Vec::new(); size]),
        });
        let run = |rank| {
            let place = Place {
                rank,
                size,
                local_rank: Some(rank),
            };
            let ranks = Self::new(Seat(place, board.clone()));
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&ranks)));
            ranks.leave();
            outcome
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..size).map(|rank| scope.spawn(move || run(rank))));
            let outcomes = threads.into_iter().map(|thread| thread.join().flatten());
            let outcomes = Vec::from_iter(outcomes).into_iter();
            outcomes
                .map(|it| it.unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    }
}

struct Board {
    barrier: Barrier,
    slots: Mutex<Vec<Vec<u8>>>,
}

struct Seat(Place, Arc<Board>);

impl Seat {
    fn exchange(&self, own: Vec<u8>) -> Vec<Vec<u8>> {
        let Self(place, board) = self;
        board.slots.lock()[place.rank] = own;
        board.barrier.wait();
        let all = board.slots.lock().clone();
        board.barrier.wait();
        all
    }

    fn add<T: Copy + Sum, const N: usize>(
        &self,
        (own, sums): (&[T], &mut [T]),
        encode: fn(T) -> [u8; N],
        decode: fn([u8; N]) -> T,
    ) {
        let all = self.exchange(own.iter().copied().flat_map(encode).collect());
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = all.iter().map(|it| decode(it.as_chunks().0[at])).sum();
        }
    }
}

impl Collectives for Seat {
    fn place(&self) -> Place {
        self.0
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        all.copy_from_slice(&self.exchange(own.to_vec()).concat());
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.exchange(bytes.to_vec())[root]);
    }

    fn sum(&self, floats: Floats<'_>) {
        match floats {
            Floats::F32(own, sums) => self.add((own, sums), f32::to_ne_bytes, f32::from_ne_bytes),
            Floats::F64(own, sums) => self.add((own, sums), f64::to_ne_bytes, f64::from_ne_bytes),
        }
    }
}
