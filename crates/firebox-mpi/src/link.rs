//! The calls of MPI. It is asked for no more than `MPI_THREAD_SERIALIZED`, so each is made under one lock.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use firebox_ranks::{Collectives, Error, Floats, Place};
use mpi::{
    Threading, collective::SystemOperation, environment::Universe, point_to_point::send_receive,
    topology::SimpleCommunicator, traits::*,
};
use parking_lot::{FairMutex, FairMutexGuard};

use crate::{
    exit,
    watch::{Limits, TICK, Watch},
};

/// Ranks come to a step's collectives nearly together. After this long, a wait stops taking a core.
const SPIN: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(200);

/// A heartbeat's one byte.
const ALIVE: u8 = 0;
const LAST: u8 = 1;

#[derive(Clone)]
pub(crate) struct Link {
    place: Place,
    /// The lowest rank of this machine.
    pub machine: usize,
    pub watch: Arc<Watch>,
    session: Arc<FairMutex<Session>>,
}

struct Session {
    /// None after the shutdown.
    universe: Option<Universe>,
    has_heard_last: bool,
}

impl Link {
    pub fn start(limits: Limits) -> Result<Self, Error> {
        let _started = end_unless_dropped_within(limits.wait)?;
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| Error::Start("the program has started MPI itself".to_owned()))?;
        if threading < Threading::Serialized {
            return Err(Error::Start(
                "this MPI was built without threads".to_owned(),
            ));
        }
        let world = universe.world();
        let (rank, neighbours) = (world.rank(), world.split_shared(world.rank()));
        let mut machine = rank;
        neighbours.process_at_rank(0).broadcast_into(&mut machine);
        Ok(Self {
            place: Place {
                rank: rank as usize,
                size: world.size() as usize,
                local_rank: Some(neighbours.rank() as usize),
            },
            machine: machine as usize,
            watch: Arc::new(Watch::new(limits)),
            session: Arc::new(FairMutex::new(Session {
                universe: Some(universe),
                has_heard_last: false,
            })),
        })
    }

    /// Starts one thread for the heartbeats, and one that calls no MPI and so cannot hang in it.
    pub fn watch(&self) -> Result<(), Error> {
        // The first message makes the connection, for which both ends must be in MPI.
        self.call(|world| {
            let [next, previous] = self.neighbours().map(|rank| world.process_at_rank(rank));
            send_receive::<u8, _, _, _>(&ALIVE, &next, &previous);
        });
        let every_tick = |name: &str, work: fn(&Self)| {
            let link = self.clone();
            let ticks = move || {
                loop {
                    thread::sleep(TICK);
                    work(&link);
                }
            };
            let spawned = thread::Builder::new().name(name.to_owned()).spawn(ticks);
            spawned
                .map(drop)
                .map_err(|cause| Error::Start(cause.to_string()))
        };
        every_tick("firebox-heartbeat", Self::beat)?;
        every_tick("firebox-watch", Self::look)
    }

    /// All ranks must have left.
    pub fn shut_down(&self) {
        let mut session = self.session.lock();
        let Some(universe) = session.universe.take() else {
            return;
        };
        // MPI wants every message received.
        if self.place.size > 1 {
            let world = universe.world();
            let [next, previous] = self.neighbours().map(|rank| world.process_at_rank(rank));
            next.send(&LAST);
            while !session.has_heard_last && previous.receive::<u8>().0 != LAST {}
        }
        self.watch.note_heartbeat();
    }

    fn beat(&self) {
        let mut session = self.session.lock();
        let Some(world) = session.universe.as_ref().map(Universe::world) else {
            return;
        };
        let [next, previous] = self.neighbours().map(|rank| world.process_at_rank(rank));
        next.send(&ALIVE);
        // A probe that finds nothing may fetch what the next one finds.
        for _ in 0..4 {
            while let Some(message) = previous.immediate_matched_probe() {
                session.has_heard_last |= message.0.matched_receive::<u8>().0 == LAST;
                self.watch.note_heartbeat();
            }
        }
    }

    fn look(&self) {
        let Some((status, cause)) = self.watch.tick(self.neighbours()[1] as usize) else {
            return;
        };
        let line = format!("rank {} ends the job: {cause}\n", self.place.rank);
        let _ = io::stderr().write_all(line.as_bytes());
        // An abort has the launcher end the other ranks. If it hangs, their watches do.
        let link = self.clone();
        let _ = thread::Builder::new().spawn(move || link.call(|world| world.abort(status)));
        thread::sleep(4 * TICK);
        exit::at_once(status);
    }

    /// The next rank and the one before, in a ring.
    fn neighbours(&self) -> [i32; 2] {
        let Place { rank, size, .. } = self.place;
        [rank + 1, rank + size - 1].map(|rank| (rank % size) as i32)
    }

    fn call(&self, work: impl FnOnce(&SimpleCommunicator)) {
        work(&self.open().1);
    }

    fn open(&self) -> (FairMutexGuard<'_, Session>, SimpleCommunicator) {
        loop {
            let session = self.session.lock();
            if let Some(world) = session.universe.as_ref().map(Universe::world) {
                return (session, world);
            }
            // Another thread is ending the process.
            drop(session);
            thread::park();
        }
    }
}

/// MPI's start waits for all ranks without a limit, and there are no heartbeats yet.
fn end_unless_dropped_within(wait: Duration) -> Result<Sender<()>, Error> {
    let (started, start) = mpsc::channel();
    let timer = move || {
        if start.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let line =
                format!("a rank ends the job: it has waited {wait:?} for another to start\n");
            let _ = io::stderr().write_all(line.as_bytes());
            exit::at_once(1);
        }
    };
    let spawned = thread::Builder::new().spawn(timer);
    spawned.map_err(|cause| Error::Start(cause.to_string()))?;
    Ok(started)
}

impl Collectives for Link {
    fn place(&self) -> Place {
        self.place
    }

    /// It lets go of the lock while it waits, so that heartbeats go on.
    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        let ((mut session, world), start) = (self.open(), Instant::now());
        self.watch.note_waiting(true);
        mpi::request::scope(|scope| {
            let mut request = world.immediate_all_gather_into(scope, own, all);
            while let Err(pending) = request.test() {
                request = pending;
                FairMutexGuard::unlocked(&mut session, || match start.elapsed() < SPIN {
                    true => thread::yield_now(),
                    false => thread::sleep(NAP),
                });
            }
        });
        self.watch.note_waiting(false);
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        self.call(|world| world.process_at_rank(root as i32).broadcast_into(bytes));
    }

    /// MPI's standard demands that all ranks get identical sums.
    fn sum(&self, floats: Floats<'_>) {
        self.call(|world| match floats {
            Floats::F32(own, sums) => world.all_reduce_into(own, sums, SystemOperation::sum()),
            Floats::F64(own, sums) => world.all_reduce_into(own, sums, SystemOperation::sum()),
        });
    }
}
