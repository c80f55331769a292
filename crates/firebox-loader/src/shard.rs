use crate::error::{Error, at_least_one};

/// Which of several processes this one is.
///
/// Ranks share out the data and nothing else: no gradients are averaged between them.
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

struct Launcher {
    rank: &'static str,
    /// The first that is set counts.
    world_size: &'static [&'static str],
    local_rank: &'static str,
}

/// Innermost first: torchrun and mpirun often run inside a Slurm job, and inherit its variables.
const LAUNCHERS: [Launcher; 3] = [
    Launcher {
        rank: "RANK",
        world_size: &["WORLD_SIZE"],
        local_rank: "LOCAL_RANK",
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        world_size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    },
    Launcher {
        rank: "SLURM_PROCID",
        world_size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: "SLURM_LOCALID",
    },
];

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

    /// Reads the variables of torchrun, Open MPI or Slurm, in that order of preference.
    ///
    /// Gives [`Shard::ALONE`] when no launcher's rank is set, so one program runs either way.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(|name| {
            std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    /// As [`from_env`](Self::from_env), with the variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let number = |name: &'static str| {
            lookup(name)
                .map(|text| {
                    text.trim().parse::<usize>().map_err(|_| {
                        Error::invalid(name, format!("expected a whole number, found {text:?}"))
                    })
                })
                .transpose()
        };
        for launcher in LAUNCHERS {
            let Some(rank) = number(launcher.rank)? else {
                continue;
            };
            let Some(world_size) = launcher
                .world_size
                .iter()
                .find_map(|name| number(name).transpose())
            else {
                let missing = launcher.world_size.join(" or ");
                return Err(Error::invalid(
                    launcher.rank,
                    format!("it is set without {missing}"),
                ));
            };
            let shard = Self::new(rank, world_size?).map_err(|error| match error {
                Error::InvalidSetting { setting, reason } => {
                    Error::invalid(launcher.rank, format!("{setting}: {reason}"))
                }
                other => other,
            })?;
            return Ok(Self {
                local_rank: number(launcher.local_rank)?,
                ..shard
            });
        }
        Ok(Self::ALONE)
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
