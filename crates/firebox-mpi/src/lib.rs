#![doc = include_str!("../README.md")]
#![cfg(feature = "mpi")]

mod cores;
mod exit;
mod link;
mod watch;

use std::sync::OnceLock;

use firebox_ranks::{Collectives, Place};
pub use firebox_ranks::{Error, Ranks};
pub use watch::Limits;

use crate::link::Link;

/// The ranks of this job, or the only one if no launcher has started the program.
///
/// The first call starts MPI, which is shut down when the process exits. Later calls return the same
/// ranks. Call it on the thread that trains, and best before other work: it gives rayon this rank's
/// share of the machine's cores, unless `RAYON_NUM_THREADS` is set.
///
/// # Errors
///
/// The program has started MPI itself, or its launcher has started several ranks that MPI does not connect.
pub fn world() -> Result<Ranks, Error> {
    world_with(Limits::default())
}

/// Like [`world`], with other limits if it is the first call.
///
/// # Errors
///
/// Those of `world`.
pub fn world_with(limits: Limits) -> Result<Ranks, Error> {
    static WORLD: OnceLock<Result<Ranks, Error>> = OnceLock::new();
    WORLD.get_or_init(|| start(limits)).clone()
}

fn start(limits: Limits) -> Result<Ranks, Error> {
    let launch = Place::check_alone();
    let link = Link::start(limits)?;
    let ranks = Ranks::new(link.clone());
    exit::leave_at_exit({
        let (link, ranks) = (link.clone(), ranks.clone());
        move |status| {
            link.watch.note_exit(status);
            ranks.leave();
            link.shut_down();
        }
    });
    if ranks.size() > 1 {
        link.watch()?;
        cores::divide(&ranks, link.machine)?;
    } else if let Err(Error::NotJoined(launch)) = launch {
        return Err(Error::Start(format!(
            "a launcher has started several ({launch}), but MPI finds this one alone; \
             use the `mpirun` of the MPI that the program was built with, or `srun --mpi=pmix`"
        )));
    }
    link.place().declare();
    Ok(ranks)
}
