//! What the optimizer remembers about one parameter.

use burn::tensor::{Bytes, DType, Device, Tensor, TensorData};

use crate::{
    Error,
    cpu::{Planes, Precision},
};

/// The settings that decide which planes a state has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variant {
    pub amsgrad: bool,
    pub bf16_moments: bool,
}

impl Variant {
    /// The dtype of each plane. Packed bf16 moments travel as the bits of an f32, which every
    /// backend can hold; no float operation ever touches them.
    pub fn planes(self, precision: Precision) -> Planes<DType> {
        let wide = computed_in(precision);
        Planes {
            first: if self.bf16_moments { DType::F32 } else { wide },
            second: (!self.bf16_moments).then_some(wide),
            max_second: self.amsgrad.then_some(wide),
            master: matches!(precision, Precision::F16 | Precision::Bf16).then_some(DType::F32),
        }
    }
}

pub(crate) fn precision_of(dtype: DType) -> Option<Precision> {
    match dtype {
        DType::F64 => Some(Precision::F64),
        DType::F32 | DType::Flex32 => Some(Precision::F32),
        DType::F16 => Some(Precision::F16),
        DType::BF16 => Some(Precision::Bf16),
        _ => None,
    }
}

pub(crate) fn computed_in(precision: Precision) -> DType {
    if precision == Precision::F64 {
        DType::F64
    } else {
        DType::F32
    }
}

#[derive(Clone, Debug)]
pub(crate) struct State {
    /// How many updates this parameter has had.
    pub steps: u64,
    pub storage: Storage,
}

/// Flat planes. CPU kernels and loaded files keep them in plain memory, which ties them to no backend.
#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Host(Box<Planes<TensorData>>),
    Device(Box<Planes<Tensor<1>>>),
}

impl State {
    /// The state before the first update, on `device` or else on the host.
    pub fn zeros(len: usize, dtypes: Planes<DType>, device: Option<&Device>) -> Self {
        let storage = match device {
            Some(device) => Storage::Device(Box::new(
                dtypes.map(|dtype| Tensor::zeros([len], (device, dtype))),
            )),
            None => Storage::Host(Box::new(dtypes.map(|dtype| host_zeros(len, dtype)))),
        };
        Self { steps: 0, storage }
    }

    pub fn bytes(&self) -> usize {
        match &self.storage {
            Storage::Host(planes) => Planes::as_ref(planes)
                .present()
                .map(|plane| plane.as_bytes().len())
                .sum(),
            Storage::Device(planes) => Planes::as_ref(planes)
                .present()
                .map(|plane| plane.dims()[0] * plane.dtype().size())
                .sum(),
        }
    }
}

impl Storage {
    /// A copy in host memory.
    pub fn read(&self) -> Result<Planes<TensorData>, Error> {
        match self {
            Self::Host(planes) => Ok(Planes::clone(planes)),
            Self::Device(planes) => Planes::as_ref(planes).try_map(|plane| read(plane.clone())),
        }
    }

    /// Moves the planes to the host, unless they are there.
    pub fn on_host(&mut self) -> Result<&mut Planes<TensorData>, Error> {
        if let Self::Device(_) = self {
            *self = Self::Host(Box::new(self.read()?));
        }
        match self {
            Self::Host(planes) => Ok(planes),
            Self::Device(_) => unreachable!("just moved to the host"),
        }
    }

    pub fn into_device(self, device: &Device) -> Planes<Tensor<1>> {
        match self {
            Self::Host(planes) => planes.map(|data| upload(data, device)),
            Self::Device(planes) if planes.first.device() == *device => *planes,
            Self::Device(planes) => planes.map(|plane| plane.to_device(device)),
        }
    }
}

/// Reads a tensor now: Burn would put that off until the bytes are touched, and panic there.
pub(crate) fn read(tensor: Tensor<1>) -> Result<TensorData, Error> {
    let data = tensor.try_into_data().map_err(Error::device)?;
    let bytes = data
        .bytes()
        .read(Default::default())
        .map_err(Error::device)?;
    Ok(TensorData::from_bytes_vec(
        bytes.to_vec(),
        data.shape().clone(),
        data.dtype(),
    ))
}

/// Keeps the data's dtype, where Burn would convert it to the device's default.
pub(crate) fn upload(data: TensorData, device: &Device) -> Tensor<1> {
    let dtype = data.dtype();
    Tensor::from_data(data, (device, dtype))
}

/// Typed, because Burn copies untyped bytes to align them.
pub(crate) fn host_zeros(len: usize, dtype: DType) -> TensorData {
    let bytes = match dtype.size() {
        8 => Bytes::from_elems(vec![0_u64; len]),
        4 => Bytes::from_elems(vec![0_u32; len]),
        _ => Bytes::from_elems(vec![0_u16; len]),
    };
    TensorData::from_bytes(bytes, [len], dtype)
}

pub(crate) fn reshaped(data: TensorData, shape: &[usize]) -> TensorData {
    let (bytes, _, dtype) = data.into_parts();
    TensorData::from_bytes(bytes, shape.to_vec(), dtype)
}

/// The bytes of a plane on the host.
pub(crate) fn plane_bytes(plane: &mut TensorData) -> &mut [u8] {
    let bytes = match plane.dtype() {
        DType::F64 => plane.as_mut_slice::<f64>().map(bytemuck::cast_slice_mut),
        _ => plane.as_mut_slice::<f32>().map(bytemuck::cast_slice_mut),
    };
    bytes.expect("planes are f32 or f64, in memory of their own")
}
