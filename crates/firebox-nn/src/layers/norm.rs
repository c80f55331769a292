use burn::module::{Content, DisplaySettings, ModuleDisplay, Param};
use burn::nn::{Dropout, LayerNorm, RmsNorm};
use burn::tensor::Tensor;
use firebox_backend::Buffer;

use super::dropout::{FusedDropout, draw};
use crate::cpu::{LEAST_CHANNELS, Layout::RowMajor};
use crate::fused::Fused;
use crate::kernels::norm::Norm;
use crate::operation::{Operation, input};

/// In evaluation, Burn has a kernel for layer norm, which is done with fewer before ours has started.
const LEAST_ELEMENTS: usize = 1 << 15;

/// A norm together with the dropout and the residual before it.
pub trait FusedNorm {
    /// `self.forward(residual + dropout.forward(x))`.
    fn fused_add<const D: usize>(
        &self,
        x: Tensor<D>,
        dropout: Option<&Dropout>,
        residual: Tensor<D>,
    ) -> Tensor<D>;
}

/// What differs between the two norms.
trait Parts {
    const CENTERS: bool;

    fn parameters(&self) -> (Tensor<1>, Option<Tensor<1>>);

    fn epsilon(&self) -> Option<f64>;
}

impl Parts for LayerNorm {
    const CENTERS: bool = true;

    fn parameters(&self) -> (Tensor<1>, Option<Tensor<1>>) {
        (self.gamma.val(), self.beta.as_ref().map(Param::val))
    }

    /// The field is private, but the module's description has all its digits.
    fn epsilon(&self) -> Option<f64> {
        let description = self.custom_content(Content::new(DisplaySettings::new()))?;
        let mut attributes = description.attributes.into_iter();
        attributes
            .find(|it| it.name == "epsilon")?
            .value
            .parse()
            .ok()
    }
}

impl Parts for RmsNorm {
    const CENTERS: bool = false;

    fn parameters(&self) -> (Tensor<1>, Option<Tensor<1>>) {
        (self.gamma.val(), None)
    }

    fn epsilon(&self) -> Option<f64> {
        Some(self.epsilon)
    }
}

macro_rules! impl_norm {
    ($($norm:ty),*) => {$(
        impl<const D: usize> Fused<Tensor<D>> for $norm {
            type Output = Tensor<D>;

            fn fused(&self, x: Tensor<D>) -> Tensor<D> {
                let is_small = Self::CENTERS && x.shape().num_elements() < LEAST_ELEMENTS;
                if !x.is_autodiff() && (is_small || x.dims()[D - 1] < LEAST_CHANNELS) {
                    return self.forward(x);
                }
                on_cpu(self, &x, None, None).unwrap_or_else(|| self.forward(x))
            }
        }

        impl FusedNorm for $norm {
            fn fused_add<const D: usize>(
                &self,
                x: Tensor<D>,
                dropout: Option<&Dropout>,
                residual: Tensor<D>,
            ) -> Tensor<D> {
                on_cpu(self, &x, dropout, Some(&residual)).unwrap_or_else(|| match dropout {
                    Some(dropout) => self.fused(dropout.fused_add(x, residual)),
                    None => self.fused(residual + x),
                })
            }
        }
    )*};
}

impl_norm!(LayerNorm, RmsNorm);

/// None also for shapes that do not fit, so that Burn broadcasts them or words the complaint.
fn on_cpu<N: Parts, const D: usize>(
    module: &N,
    x: &Tensor<D>,
    dropout: Option<&Dropout>,
    residual: Option<&Tensor<D>>,
) -> Option<Tensor<D>> {
    let (shape, (gain, bias)) = (x.dims(), module.parameters());
    let [d_model] = gain.dims();
    let fits = shape[D - 1] == d_model
        && bias.as_ref().is_none_or(|bias| bias.dims() == [d_model])
        && residual.is_none_or(|residual| residual.dims() == shape);
    if !fits {
        return None;
    }
    let inputs = [
        input(x),
        input(residual),
        input(&gain),
        input(bias.as_ref()),
    ];
    let (operation, inputs) = Operation::start(inputs)?;
    let cpu = operation.cpu;
    let norm = Norm {
        vectors: cpu.vectors,
        centers: N::CENTERS,
        epsilon: module.epsilon()? as f32,
        dropout: draw(dropout, &x.device()),
    };
    let [x, residual, gain, bias] = inputs.map(|it| it.map(|it| cpu.row_major(it)));
    let (x, gain, trains) = (x?, gain?, operation.trains());
    let (out, saved) = norm.forward(&x, residual.as_deref(), &gain, bias.as_deref(), trains);
    Some(
        operation.finish(cpu.tensor(out, &shape, RowMajor), move |gradient| {
            let saved = saved.expect("it trains");
            let gradients = norm.backward(saved, &gain, &cpu.row_major(gradient));
            let sum = cpu.tensor(gradients.sum, &shape, RowMajor);
            let dropped = gradients.dropped.map(|it| cpu.tensor(it, &shape, RowMajor));
            let [gain, bias] = <[_; 2]>::from(gradients.parameters.split_at(d_model))
                .map(|part| cpu.tensor(Buffer::copy_of(part), &[d_model], RowMajor));
            [dropped.unwrap_or_else(|| sum.clone()), sum, gain, bias].map(Some)
        }),
    )
}
