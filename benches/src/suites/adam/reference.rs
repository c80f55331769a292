//! The optimizers for one number in f64, as their papers write them. Every answer is checked against these.

/// The update rule of a subject.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// With PyTorch's betas and epsilon.
    AdamW {
        weight_decay: f64,
    },
    Sgd,
}

pub const BETAS: (f64, f64) = (0.9, 0.999);
pub const EPSILON: f64 = 1e-8;

impl Method {
    /// The weight after `steps` steps from `start`, where `gradient` takes the step and the weight.
    pub fn run(
        self,
        lr: f64,
        steps: usize,
        start: f64,
        gradient: impl Fn(usize, f64) -> f64,
    ) -> f64 {
        let (beta1, beta2) = BETAS;
        let (mut weight, mut m, mut v) = (start, 0.0, 0.0);
        let (mut power1, mut power2) = (1.0, 1.0);
        for step in 0..steps {
            let g = gradient(step, weight);
            weight -= lr
                * match self {
                    Self::Sgd => g,
                    Self::AdamW { weight_decay } => {
                        m = beta1 * m + (1.0 - beta1) * g;
                        v = beta2 * v + (1.0 - beta2) * g * g;
                        (power1, power2) = (power1 * beta1, power2 * beta2);
                        m / (1.0 - power1) / ((v / (1.0 - power2)).sqrt() + EPSILON)
                            + weight_decay * weight
                    }
                };
        }
        weight
    }
}
