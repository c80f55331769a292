//! Launches traced operations on the device's own thread, joined into the kernels that Burn's fusion
//! would make of them.
//!
//! Burn's fusion launches from a thread of its own, so other threads' work can come between two of its
//! launches. Here a private instance of it only plans, and hands each kernel to the device's thread.
#![allow(unsafe_code)]

use std::{
    cell::RefCell,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU16, Ordering},
        mpsc::{Sender, channel},
    },
    thread,
};

use burn::{
    backend::{self, DeviceHandle, DeviceId, DeviceOps, DeviceSettings},
    tensor::{BoolDType, DType, FloatDType, IntDType},
};
use burn_cubecl::{CubeDevice, tensor::CubeTensor};
use burn_cubecl_fusion::{
    CubeFusionHandle, FallbackOperation,
    optim::{CubeOptimization, CubeOptimizationState},
};
use burn_fusion::{
    Client, ExecutionError, FusionBackend, FusionRuntime, NumOperations, OperationFuser,
    Optimization,
    custom::{CustomOpIr, Operation, StreamId},
    stream::{Context, FallbackOp, OrderedExecution},
};
use burn_ir::{
    BaseOperationIr, FloatOperationIr, HandleContainer, HandleKind, OperationIr, TensorId,
    TensorIr, TensorStatus,
};
use burn_router::TensorInterpreter;
use firebox_backend::cube::Key;

use super::program::{as_draw, as_mask};

pub(super) type Handles = HandleContainer<CubeFusionHandle>;
pub(super) type Visitor = Box<dyn FnOnce(&mut Handles) + Send>;
type Fusers = Vec<Box<dyn OperationFuser<CubeOptimization>>>;

/// The name of [`visit`]'s operation.
pub(super) const VISIT: &str = "firebox_train_visit";

/// The name among a recording's handles of the buffer with the pass's seed. Fusion counts its own from 0.
pub(super) fn seed_buffer() -> TensorIr {
    TensorIr {
        status: TensorStatus::ReadOnly,
        ..TensorIr::uninit(TensorId::new(u64::MAX), [2].into(), DType::U32)
    }
}

/// The backend inside Burn's fusion.
pub(super) trait Bare:
    FusionBackend<
        FusionRuntime: FusionRuntime<
            Optimization = CubeOptimization,
            FusionHandle = CubeFusionHandle,
            FusionDevice = CubeDevice,
        >,
        FloatTensorPrimitive = CubeTensor,
        Handle = CubeFusionHandle,
        Device = CubeDevice,
    >
{
}

impl<B> Bare for B where
    B: FusionBackend<
            FusionRuntime: FusionRuntime<
                Optimization = CubeOptimization,
                FusionHandle = CubeFusionHandle,
                FusionDevice = CubeDevice,
            >,
            FloatTensorPrimitive = CubeTensor,
            Handle = CubeFusionHandle,
            Device = CubeDevice,
        >
{
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Interpreter {
    fusers: fn(CubeDevice) -> Fusers,
    unfused: fn(&OperationIr, &CubeDevice, &mut Handles),
}

impl Interpreter {
    pub fn of<B: Bare>() -> Self {
        Self {
            fusers: B::FusionRuntime::fusers,
            unfused: unfused::<B>,
        }
    }

    /// Launches `operations` on `handles`, from the calling thread. Each call plans afresh, so two
    /// calls launch and allocate the same.
    pub fn run(self, device: &CubeDevice, operations: &[OperationIr], handles: Handles) -> Handles {
        /// Ends the loop below, also when the planner panics.
        struct Done(Sender<Option<Job>>);

        impl Drop for Done {
            fn drop(&mut self) {
                let _ = self.0.send(None);
            }
        }

        let (stream, (jobs, queue)) = (StreamId::current(), channel());
        thread::scope(|scope| {
            let planner = scope.spawn(move || {
                let done = Done(jobs);
                let host = Host {
                    fusers: self.fusers,
                    device: device.clone(),
                    jobs: done.0.clone(),
                };
                stream.executes(|| self.plan(host, operations, handles))
            });
            queue.into_iter().map_while(|job| job).for_each(|job| job());
            planner.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn plan(self, host: Host, operations: &[OperationIr], handles: Handles) -> Handles {
        let (planner, device) = (Planner::unused(), host.device.clone());
        let client = Client::<Planner>::new(planner.clone());
        client.sync(|| HOST.set(Some(host)));
        visit(&client, Box::new(|own| *own = handles));
        for operation in operations {
            let unfused = Unfused {
                interpreter: self,
                device: device.clone(),
                operation: Box::new(operation.clone()),
            };
            let outputs = client.register(StreamId::current(), operation.clone(), unfused);
            // The trace has its own drops.
            outputs
                .into_iter()
                .for_each(|output| drop(output.into_ir()));
        }
        let (sender, receiver) = channel();
        visit(
            &client,
            Box::new(move |own| drop(sender.send(std::mem::take(own)))),
        );
        drop(client);
        DeviceHandle::<()>::shutdown(planner.0);
        receiver.recv().unwrap_or_default()
    }
}

/// Calls `visitor` on the thread of this instance of fusion, once all that the caller has queued is launched.
pub(super) fn visit<R>(client: &Client<R>, visitor: Visitor)
where
    R: FusionRuntime<FusionHandle = CubeFusionHandle>,
{
    struct Visit(Mutex<Option<Visitor>>);

    impl fmt::Debug for Visit {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Visit")
        }
    }

    impl<R: FusionRuntime<FusionHandle = CubeFusionHandle>> Operation<R> for Visit {
        fn execute(&self, handles: &mut Handles) -> Result<(), ExecutionError> {
            let visitor = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
            visitor.into_iter().for_each(|visitor| visitor(handles));
            Ok(())
        }
    }

    // Fusion may leave out an operation that has no output. This one is never read.
    let output = TensorIr::uninit(client.create_empty_handle(), [1].into(), DType::F32);
    let operation = OperationIr::Custom(CustomOpIr::new(VISIT, &[], &[output]));
    client.sync(|| ());
    let outputs = client.register(StreamId::current(), operation, Visit(Some(visitor).into()));
    outputs
        .into_iter()
        .for_each(|output| drop(output.into_ir()));
    client.sync(|| ());
}

/// Burn's interpreter, and what that lacks.
fn unfused<B: Bare>(operation: &OperationIr, device: &CubeDevice, handles: &mut Handles) {
    if let Some((mask, out)) = as_mask(operation).zip(operation.outputs().next()) {
        let seed = handles.get_float_tensor::<B>(&seed_buffer());
        return handles
            .register_float_tensor::<B>(&out.id, mask.launch(Key::Buffer(&seed), device));
    }
    match operation {
        // A replay draws these before it starts. They stay in the list because they part kernels.
        _ if as_draw(operation).is_some() => {}
        OperationIr::Drop(tensor) => drop(handles.remove_handle(tensor.id)),
        OperationIr::BaseInt(BaseOperationIr::Cast(cast)) => {
            let out = B::int_cast(
                handles.get_int_tensor::<B>(&cast.input),
                cast.out.dtype.into(),
            );
            handles.register_int_tensor::<B>(&cast.out.id, out);
        }
        OperationIr::Float(_, FloatOperationIr::Dequantize(dequantize)) => {
            let input = handles.get_quantized_tensor::<B>(&dequantize.input);
            let out = B::dequantize(input, dequantize.out.dtype.into());
            handles.register_float_tensor::<B>(&dequantize.out.id, out);
        }
        _ => {
            let with = |status, tensor: &TensorIr| TensorIr {
                status,
                ..tensor.clone()
            };
            let mut interpreter = TensorInterpreter::<B>::new(device.clone());
            for input in operation.inputs() {
                let tensor = handles.get_float_tensor::<B>(&with(TensorStatus::ReadOnly, input));
                interpreter.register_tensor_to_device(input.id, HandleKind::Float(tensor));
            }
            // A buffer that is held nowhere else may be written in place.
            operation.inputs().for_each(|input| handles.free(input));
            interpreter.register_op(operation.clone());
            for output in operation.outputs() {
                let handle = interpreter.get_tensor_handle(&with(TensorStatus::ReadWrite, output));
                handles.register_handle(output.id, handle);
            }
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// What a planner's thread knows of the caller.
struct Host {
    fusers: fn(CubeDevice) -> Fusers,
    device: CubeDevice,
    jobs: Sender<Option<Job>>,
}

thread_local! {
    static HOST: RefCell<Option<Host>> = const { RefCell::new(None) };
}

/// Runs `work` on the thread that called the interpreter, and waits for it.
fn on_host<'a>(work: impl FnOnce() + Send + 'a) {
    let Some(jobs) = HOST.with_borrow(|host| host.as_ref().map(|host| host.jobs.clone())) else {
        // A fused kernel falls back on one of its operations, and is on that thread already.
        return work();
    };
    let (sender, receiver) = channel();
    let work: Box<dyn FnOnce() + Send + 'a> = Box::new(work);
    // SAFETY: this waits until `work` has run or has been dropped, so all that it borrows outlives it.
    let work: Job = unsafe { std::mem::transmute(work) };
    let job = (work, sender);
    let _ = jobs.send(Some(Box::new(move || {
        // Taken whole, the tuple drops `work` first.
        let whole = job;
        let _ = whole.1.send(catch_unwind(AssertUnwindSafe(whole.0)));
    })));
    match receiver.recv() {
        Ok(Ok(())) => {}
        Ok(Err(panic)) => resume_unwind(panic),
        Err(cause) => resume_unwind(Box::new(cause)),
    }
}

/// The private instance of fusion, and its device: Burn gives each device a thread.
#[derive(Clone, Debug, PartialEq)]
struct Planner(DeviceId);

impl Planner {
    fn unused() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        // No backend numbers its kinds of device this high.
        Self(DeviceId::new(0xf1b0, NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Default for Planner {
    fn default() -> Self {
        Self::unused()
    }
}

impl backend::Device for Planner {
    fn from_id(id: DeviceId) -> Self {
        Self(id)
    }

    fn to_id(&self) -> DeviceId {
        self.0
    }
}

impl DeviceOps for Planner {
    /// Traced operations name their dtypes, so none of these is used.
    fn defaults(&self) -> DeviceSettings {
        DeviceSettings::with_dtypes(FloatDType::F32, IntDType::I32, BoolDType::Native)
    }
}

impl FusionRuntime for Planner {
    type OptimizationState = CubeOptimizationState;
    type Optimization = CubeOptimization;
    type FusionHandle = CubeFusionHandle;
    type FusionDevice = Self;

    fn fusers(_: Self) -> Fusers {
        HOST.with_borrow(|host| {
            host.iter()
                .flat_map(|it| (it.fusers)(it.device.clone()))
                .collect()
        })
    }
}

impl Optimization<Planner> for CubeOptimization {
    fn execute(
        &mut self,
        context: &mut Context<CubeFusionHandle>,
        order: &OrderedExecution<Planner>,
    ) {
        let operations = (0..self.len()).map(|index| order.operation_within_optimization(index));
        let operations: Vec<_> = operations.collect();
        on_host(|| {
            self.run(context, &|index| {
                Box::new(Fallback(operations[index].clone()))
            })
        });
    }

    fn to_state(&self) -> CubeOptimizationState {
        Self::to_state(self)
    }

    fn from_state(_: &Planner, _: CubeOptimizationState) -> Self {
        unreachable!("a planner's plans are never stored")
    }
}

struct Fallback(FallbackOp<Planner>);

impl FallbackOperation for Fallback {
    fn run(&self, context: &mut Context<CubeFusionHandle>) {
        self.0.execute(&mut context.handles);
    }
}

#[derive(Debug)]
struct Unfused {
    interpreter: Interpreter,
    device: CubeDevice,
    operation: Box<OperationIr>,
}

impl Operation<Planner> for Unfused {
    fn execute(&self, handles: &mut Handles) -> Result<(), ExecutionError> {
        on_host(|| (self.interpreter.unfused)(&self.operation, &self.device, handles));
        Ok(())
    }
}
