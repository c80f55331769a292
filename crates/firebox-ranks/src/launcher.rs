//! Finds a process's [`Place`] in the variables that its launcher has set.

use std::{env, sync::OnceLock};

use crate::error::Error;

static DECLARED: OnceLock<Place> = OnceLock::new();

/// Which of a job's processes this one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its number among all, from 0.
    pub rank: usize,
    /// The number of processes.
    pub size: usize,
    /// Its number on its own machine, if that is known.
    pub local_rank: Option<usize>,
}

struct Launcher {
    rank: &'static str,
    /// Here and below, the first that is set counts.
    world_size: &'static [&'static str],
    local_rank: &'static [&'static str],
}

const TORCHRUN: Launcher = Launcher {
    rank: "RANK",
    world_size: &["WORLD_SIZE"],
    local_rank: &["LOCAL_RANK"],
};

const OPEN_MPI: Launcher = Launcher {
    rank: "OMPI_COMM_WORLD_RANK",
    world_size: &["OMPI_COMM_WORLD_SIZE"],
    local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
};

const PMI: Launcher = Launcher {
    rank: "PMI_RANK",
    world_size: &["PMI_SIZE"],
    local_rank: &["MPI_LOCALRANKID", "PMI_LOCAL_RANK"],
};

const SLURM: Launcher = Launcher {
    rank: "SLURM_PROCID",
    world_size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    local_rank: &["SLURM_LOCALID"],
};

/// Ranks of launchers that may keep the number of processes behind their library.
const RANKS_WITHOUT_SIZE: [&str; 3] = ["PMI_RANK", "PMI_ID", "PMIX_RANK"];

/// Slurm's `SLURM_MAX_NORMAL_STEP_ID`. The ids above it are a batch script's and `salloc`'s shell's.
const LAST_LAUNCHED_STEP: usize = 0xffff_fff0;

const WAY_OUT: &str = "set RANK and WORLD_SIZE, or use `Shard::new`";

impl Place {
    /// The only process.
    pub const ALONE: Self = Self {
        rank: 0,
        size: 1,
        local_rank: Some(0),
    };

    /// For a transport, which knows best. From now on this is what [`from_env`](Self::from_env) gives:
    /// starting MPI without a launcher sets some of a launcher's variables.
    pub fn declare(self) {
        let _ = DECLARED.set(self);
    }

    /// Whether this process may train without a word about other ranks.
    ///
    /// # Errors
    ///
    /// [`Error::NotJoined`], if a launcher has started several processes or may have.
    pub fn check_alone() -> Result<(), Error> {
        match DECLARED.get() {
            Some(place) => place.check_size(),
            None => Self::check_variables(|name| env::var(name).ok()),
        }
    }

    /// As [`check_alone`](Self::check_alone), with the variables that `lookup` gives.
    pub fn check_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<(), Error> {
        // torchrun's names are plain words, which a script may use for something else.
        let is_plain = |name: &str| ["RANK", "WORLD_SIZE", "LOCAL_RANK"].contains(&name);
        let place = match Self::from_variables(&lookup) {
            Err(Error::Launcher { variable, .. }) if is_plain(variable) => {
                Self::from_variables(|name| lookup(name).filter(|_| !is_plain(name)))
            }
            other => other,
        };
        place
            .map_err(|doubt| Error::NotJoined(doubt.to_string()))?
            .check_size()
    }

    fn check_size(&self) -> Result<(), Error> {
        match *self {
            Self { size: 1, .. } => Ok(()),
            Self { rank, size, .. } => {
                Err(Error::NotJoined(format!("this is rank {rank} of {size}")))
            }
        }
    }

    /// Reads the variables of torchrun, Open MPI, a PMI launcher such as MPICH's and Intel MPI's, or
    /// Slurm, in that order of preference.
    ///
    /// Gives [`Place::ALONE`] without a launcher, in a Slurm batch script outside `srun`, and in a
    /// shell from `salloc` or `srun --pty`, so one program runs either way. Variables that show a
    /// launcher but not this process's place are an error.
    pub fn from_env() -> Result<Self, Error> {
        let lookup = |name: &str| Some(env::var_os(name)?.to_string_lossy().into_owned());
        DECLARED
            .get()
            .map_or_else(|| Self::from_variables(lookup), |&place| Ok(place))
    }

    /// As [`from_env`](Self::from_env), with the variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let variables = Variables(&lookup);
        // Innermost first: torchrun and mpirun often run inside a Slurm job, and inherit its variables.
        if let Some(place) = variables.place(&TORCHRUN)? {
            return Ok(variables.with_outer_local_rank(place));
        }
        let place = match variables.place(&OPEN_MPI)? {
            Some(place) => variables.with_outer_local_rank(place),
            None => variables.under_pmi_or_slurm()?,
        };
        variables.check_local_rank(place)?;
        Ok(place)
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn is_set(&self, name: &str) -> bool {
        self.0(name).is_some()
    }

    /// The value of the first of `names` that is set.
    fn number(&self, names: &[&'static str]) -> Result<Option<usize>, Error> {
        let Some((name, text)) = names.iter().find_map(|&name| Some((name, self.0(name)?))) else {
            return Ok(None);
        };
        match text.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(Error::launcher(
                name,
                format!("expected a whole number, found {text:?}"),
            )),
        }
    }

    /// `None` if `launcher` has not set a rank.
    fn place(&self, launcher: &Launcher) -> Result<Option<Place>, Error> {
        let Some(rank) = self.number(&[launcher.rank])? else {
            return Ok(None);
        };
        let Some(world_size) = self.number(launcher.world_size)? else {
            let missing = launcher.world_size.join(" or ");
            return Err(Error::launcher(
                launcher.rank,
                format!("it is set without {missing}"),
            ));
        };
        if rank >= world_size {
            let reason =
                format!("rank: expected less than the world size {world_size}, found {rank}");
            return Err(Error::launcher(launcher.rank, reason));
        }
        Ok(Some(Place {
            rank,
            size: world_size,
            local_rank: self.number(launcher.local_rank)?,
        }))
    }

    /// A launcher may leave the local rank to the one that started it, as PMI does to `srun`.
    fn with_outer_local_rank(&self, place: Place) -> Place {
        let outer = [OPEN_MPI, PMI, SLURM].iter().find_map(|launcher| {
            let outer = self.place(launcher).ok()??;
            outer.local_rank.filter(|_| is_same_place(outer, place))
        });
        Place {
            local_rank: place.local_rank.or(outer),
            ..place
        }
    }

    fn under_pmi_or_slurm(&self) -> Result<Place, Error> {
        let task = if self.is_outside_slurm_step()? {
            None
        } else {
            self.place(&SLURM)?
        };
        if self.is_set("PMI_SIZE")
            && let Some(place) = self.place(&PMI)?
        {
            // `srun --mpi=pmi2` repeats its task's place there, and sets no local rank of PMI's.
            let is_sruns =
                place.local_rank.is_none() && task.is_some_and(|task| is_same_place(task, place));
            if !is_sruns {
                return Ok(self.with_outer_local_rank(place));
            }
        }
        for name in RANKS_WITHOUT_SIZE {
            if let Some(rank) = self.number(&[name])?
                && task.is_none_or(|task| task.rank != rank)
            {
                let reason = format!(
                    "it is {rank}, but no variable says how many processes there are; {WAY_OUT}"
                );
                return Err(Error::launcher(name, reason));
            }
        }
        match task {
            Some(task) if !self.is_typed_at_shell(task)? => Ok(task),
            _ => Ok(Place::ALONE),
        }
    }

    /// A batch script or `salloc`'s shell runs once, as rank 0, however many tasks its job has asked
    /// for. Only `srun` starts the others, and it tells each about their step.
    fn is_outside_slurm_step(&self) -> Result<bool, Error> {
        if self.number(&[SLURM.rank])? != Some(0) {
            return Ok(false);
        }
        let step = self.number(&["SLURM_STEP_ID"])?;
        let is_script =
            self.is_set("SLURM_JOB_ID") && !self.is_set("SLURM_STEP_NUM_TASKS") && step.is_none();
        Ok(is_script
            || step.is_some_and(|step| step > LAST_LAUNCHED_STEP)
            || self.number(SLURM.world_size)?.is_none())
    }

    /// Of the tasks of `srun --pty bash`, only the first has a terminal and runs what is typed.
    ///
    /// `SLURM_PTY_PORT` does not prove that case: `srun --pty program` sets it too, and every step
    /// started from such a shell inherits it. But a first task leads a process group, which a script's
    /// children stay in and an interactive shell's commands leave.
    fn is_typed_at_shell(&self, task: Place) -> Result<bool, Error> {
        if task.rank > 0 || task.size == 1 || !self.is_set("SLURM_PTY_PORT") {
            return Ok(false);
        }
        let Some(task_id) = self.number(&["SLURM_TASK_PID"])? else {
            return Ok(true);
        };
        match Process::current() {
            Some(process) if process.group == task_id => Ok(false),
            Some(process) if process.has_terminal => Ok(true),
            _ => Err(Error::launcher(
                "SLURM_PTY_PORT",
                format!(
                    "cannot tell whether this process runs alone in a shell from `srun --pty`, or is \
                     the first of {} tasks; {WAY_OUT}",
                    task.size
                ),
            )),
        }
    }

    /// `LOCAL_RANK` without `RANK` is from a launcher of one machine's processes, unless a script has
    /// copied it from the launcher that gave `place`.
    fn check_local_rank(&self, place: Place) -> Result<(), Error> {
        let Some(local_rank) = self.number(TORCHRUN.local_rank)? else {
            return Ok(());
        };
        let world_size = self.number(TORCHRUN.world_size)?;
        if world_size.is_none_or(|size| size == place.size)
            && place.local_rank.is_none_or(|rank| rank == local_rank)
        {
            return Ok(());
        }
        let reason = format!(
            "it is {local_rank}, but no variable gives this process's rank among all; {WAY_OUT}"
        );
        Err(Error::launcher("LOCAL_RANK", reason))
    }
}

fn is_same_place(one: Place, other: Place) -> bool {
    (one.rank, one.size) == (other.rank, other.size)
}

struct Process {
    group: usize,
    has_terminal: bool,
}

impl Process {
    /// Slurm's tasks run on Linux. The fields behind the name are state, parent, group, session and
    /// terminal.
    fn current() -> Option<Self> {
        let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        Some(Self {
            group: fields.nth(2)?.parse().ok()?,
            has_terminal: fields.nth(1)? != "0",
        })
    }
}
