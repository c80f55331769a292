use burn::{backend::DispatchTensor, tensor::DType};
use firebox_adam::params::Key;

/// Stands for `earlier + source × factor`, in `dtype`.
pub(crate) struct Term {
    #[cfg_attr(not(feature = "cubecl"), expect(dead_code))]
    pub key: Key,
    pub source: DispatchTensor,
    pub earlier: Option<DispatchTensor>,
    pub dtype: DType,
}

/// Without a CubeCL backend, every term is left to Burn's operations.
#[cfg(not(feature = "cubecl"))]
#[derive(Clone, Default)]
pub(crate) struct Summer;

#[cfg(not(feature = "cubecl"))]
impl Summer {
    pub fn run(
        &mut self,
        terms: Vec<Term>,
        _: f64,
        _: bool,
    ) -> Result<Vec<DispatchTensor>, Vec<Term>> {
        Err(terms)
    }

    pub fn reuse(&mut self, _: impl Iterator<Item = (Key, DispatchTensor)>) {}
}
