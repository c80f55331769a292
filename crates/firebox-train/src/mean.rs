//! The running mean of the loss.

use burn::tensor::{DType, Device, Tensor};
use firebox_adam::Error;
use serde::{Deserialize, Serialize};

use crate::finite::{Loss, finite_mask, read};

/// `T` is a tensor in a run, and a number in a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mean<T = Tensor<1>> {
    sum: f64,
    weight: f64,
    /// What would cost a wait to read at each step: more of the sum, and the part of the weight
    /// whose losses were left out.
    on_device: Option<[T; 2]>,
}

impl<T> Default for Mean<T> {
    fn default() -> Self {
        Self {
            sum: 0.0,
            weight: 0.0,
            on_device: None,
        }
    }
}

impl Mean {
    /// With `only_finite`, a loss that is not finite is left out, as its step is.
    pub fn add(&mut self, loss: Loss, weight: f64, only_finite: bool) {
        let loss = match loss {
            _ if weight == 0.0 => return,
            Loss::Read(loss) if only_finite && !loss.is_finite() => return,
            Loss::Read(loss) => {
                (self.sum, self.weight) = (self.sum + loss * weight, self.weight + weight);
                return;
            }
            Loss::OnDevice(loss) => loss,
        };
        let device = loss.device();
        let [sum, left_out] = match self.on_device.take() {
            Some(sums) => sums.map(|sum| sum.to_device(&device)),
            None => [0.0; 2].map(|zero| scalar(zero, &device)),
        };
        self.weight += weight;
        self.on_device = Some(if only_finite {
            let is_finite = finite_mask(loss.clone());
            [
                sum.clone()
                    .mask_where(is_finite.clone(), sum + loss * weight),
                (left_out.clone() + weight).mask_where(is_finite, left_out),
            ]
        } else {
            [sum + loss * weight, left_out]
        });
    }

    /// Waits for the device.
    pub fn read(&self) -> Result<Mean<f64>, Error> {
        let read_both = |[sum, left_out]: [_; 2]| Ok::<_, Error>([read(sum)?, read(left_out)?]);
        Ok(Mean {
            sum: self.sum,
            weight: self.weight,
            on_device: self.on_device.clone().map(read_both).transpose()?,
        })
    }
}

impl Mean<f64> {
    pub fn value(&self) -> Option<f64> {
        let (sum, weight) = self.parts();
        (weight > 0.0).then(|| sum / weight)
    }

    /// The weighted sum, and the weight.
    pub fn parts(&self) -> (f64, f64) {
        let [sum, left_out] = self.on_device.unwrap_or_default();
        let weight = self.weight - left_out;
        // A device adds up what it leaves out in f32.
        if weight > 1e-4 * left_out {
            (self.sum + sum, weight)
        } else {
            (0.0, 0.0)
        }
    }

    pub fn is_finite(&self) -> bool {
        let on_device = self.on_device.unwrap_or_default();
        (on_device.iter().chain([&self.sum, &self.weight])).all(|value| value.is_finite())
    }

    pub fn upload(&self, device: &Device) -> Mean {
        Mean {
            sum: self.sum,
            weight: self.weight,
            on_device: (self.on_device).map(|sums| sums.map(|sum| scalar(sum, device))),
        }
    }
}

fn scalar(value: f64, device: &Device) -> Tensor<1> {
    Tensor::full([1], value, (&device.clone().without_autodiff(), DType::F32))
}
