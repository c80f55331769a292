//! The drop-in's state in Burn's checkpoints, under the names that Burn's own Adam and AdamW use.

use burn::{
    optim::{RecordState, StateSink, StateSource, join_path},
    tensor::{DType, Device, Shape, TensorData},
};

use crate::{
    cpu::Planes,
    state::{State, Storage, host_zeros, reshaped},
};

const GROUP: &str = "momentum";
const TIME: &str = "time";
const FIRST: &str = "moment_1";
const SECOND: &str = "moment_2";
const MAX_SECOND: &str = "max_moment_2";
/// Ours alone. Burn's optimizers ignore it.
const MASTER: &str = "master";

const READABLE: &str = "the optimizer's state can be read from its device";

/// What [`FusedAdam`](crate::FusedAdam) keeps for one parameter.
#[derive(Clone, Debug)]
pub struct FusedState {
    shape: Shape,
    state: State,
}

impl FusedState {
    pub(super) fn new(shape: Shape, state: State) -> Self {
        Self { shape, state }
    }

    /// The state with exactly the planes in `dtypes`. A checkpoint of Burn's may have others: it has
    /// no master weights, and keeps moments in the parameter's dtype.
    pub(super) fn into_state(self, shape: &Shape, dtypes: Planes<DType>, on_host: bool) -> State {
        assert_eq!(
            self.shape, *shape,
            "the optimizer's state must have its parameter's shape"
        );
        let mut state = self.state;
        let held = match &state.storage {
            Storage::Host(planes) => Planes::as_ref(planes).map(|plane| plane.dtype()),
            Storage::Device(planes) => Planes::as_ref(planes).map(|plane| plane.dtype()),
        };
        if held != dtypes {
            let planes = state.storage.read().expect(READABLE);
            let fit = |plane: Option<TensorData>, dtype: DType| match plane {
                Some(plane) => plane.convert_dtype(dtype),
                None => host_zeros(shape.num_elements(), dtype),
            };
            state.storage = Storage::Host(Box::new(Planes {
                first: fit(Some(planes.first), dtypes.first),
                second: dtypes.second.map(|dtype| fit(planes.second, dtype)),
                max_second: dtypes.max_second.map(|dtype| fit(planes.max_second, dtype)),
                master: dtypes.master.map(|dtype| fit(planes.master, dtype)),
            }));
        }
        if on_host {
            state.storage.on_host().expect(READABLE);
        }
        state
    }
}

impl RecordState for FusedState {
    fn state_flatten(&self, prefix: &str, out: &mut StateSink) {
        let prefix = join_path(prefix, GROUP);
        out.push_scalar(&prefix, TIME, self.state.steps.into());
        let Planes {
            first,
            second,
            max_second,
            master,
        } = self.state.storage.read().expect(READABLE);
        for (name, plane) in [
            (FIRST, Some(first)),
            (SECOND, second),
            (MAX_SECOND, max_second),
            (MASTER, master),
        ] {
            if let Some(plane) = plane {
                out.push_tensor(&prefix, name, reshaped(plane, &self.shape));
            }
        }
    }

    /// Loads into host memory: the device that Burn offers is its default one, not the model's.
    fn state_unflatten(prefix: &str, source: &mut StateSource, _: &Device) -> Option<Self> {
        let prefix = join_path(prefix, GROUP);
        let steps = source.take_scalar(&prefix, TIME)?.try_into().ok()?;
        let planes = Planes {
            first: source.take_tensor(&prefix, FIRST)?,
            second: Some(source.take_tensor(&prefix, SECOND)?),
            max_second: source.take_tensor(&prefix, MAX_SECOND),
            master: source.take_tensor(&prefix, MASTER),
        };
        let shape = planes.first.shape().clone();
        let planes = planes.map(|plane| {
            assert_eq!(
                *plane.shape(),
                shape,
                "the tensors of `{prefix}` must have one shape"
            );
            // Copied, because a record's bytes may be unaligned or still in its file.
            TensorData::from_bytes_vec(
                plane.as_bytes().to_vec(),
                [shape.num_elements()],
                plane.dtype(),
            )
        });
        Some(Self::new(
            shape,
            State {
                steps,
                storage: Storage::Host(Box::new(planes)),
            },
        ))
    }
}
