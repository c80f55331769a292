use std::ops::Range;

use firebox_ranks::Place;

use crate::error::{Error, at_least_one};

/// Which of several processes this one is.
///
/// A shard decides which data a process gets, and nothing else. Ranks that train one model
/// [split](crate::Loader::split) a loader instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    rank: usize,
    world_size: usize,
    local_rank: Option<usize>,
}

/// What to do when an epoch's last step has fewer items than there are ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharding {
    /// Every rank takes the same number of steps: one that would go without repeats an item from
    /// the start of the epoch.
    #[default]
    EqualSteps,
    /// Each item is seen exactly once, so some ranks may take one step less. For filling a cache
    /// and for evaluating.
    ExactlyOnce,
}

impl Shard {
    /// The only process: it gets all the data.
    pub const ALONE: Self = Self {
        rank: 0,
        world_size: 1,
        local_rank: Some(0),
    };

    /// Process `rank`, counted from 0, of `world_size`.
    pub fn new(rank: usize, world_size: usize) -> Result<Self, Error> {
        at_least_one("world_size", world_size)?;
        if rank >= world_size {
            return Err(Error::invalid(
                "rank",
                format!("expected less than the world size {world_size}, found {rank}"),
            ));
        }
        Ok(Self {
            rank,
            world_size,
            local_rank: None,
        })
    }

    /// Reads the variables of torchrun, Open MPI, a PMI launcher such as MPICH's and Intel MPI's, or
    /// Slurm, in that order of preference.
    ///
    /// Gives [`Shard::ALONE`] without a launcher, in a Slurm batch script outside `srun`, and in a
    /// shell from `salloc` or `srun --pty`, so one program runs either way. Variables that show a
    /// launcher but not this process's place are an error.
    pub fn from_env() -> Result<Self, Error> {
        Self::at(Place::from_env())
    }

    /// As [`from_env`](Self::from_env), with the variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        Self::at(Place::from_variables(lookup))
    }

    fn at(place: Result<Place, firebox_ranks::Error>) -> Result<Self, Error> {
        match place {
            Ok(place) => Ok(Self {
                rank: place.rank,
                world_size: place.size,
                local_rank: place.local_rank,
            }),
            Err(firebox_ranks::Error::Launcher { variable, reason }) => {
                Err(Error::invalid(variable, reason))
            }
            Err(other) => Err(Error::invalid("shard", other.to_string())),
        }
    }

    /// This rank's run of `len` things. The first ranks get one more where they do not divide.
    pub(crate) fn part_of(&self, len: usize) -> Range<usize> {
        let start = |rank: usize| rank * (len / self.world_size) + rank.min(len % self.world_size);
        start(self.rank)..start(self.rank + 1)
    }

    /// This process's number among all, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// This process's number on its own machine, if the launcher gave one. Use it to pick a device.
    pub fn local_rank(&self) -> Option<usize> {
        self.local_rank
    }
}
