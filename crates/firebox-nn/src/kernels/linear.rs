//! A linear layer with a low-rank adapter beside its weight.

use firebox_backend::{Buffer, Vectors};

use super::activation::{Epilogue, chain};
use super::matrix::Matrix;
use super::product::{Finish, Product};
use super::rows::{column_sums, scale};
use super::tile::Start;

/// Adds `scale × down × up` to a weight.
#[derive(Clone, Copy)]
pub struct Adapter<'a> {
    pub down: Matrix<'a>,
    pub up: Matrix<'a>,
    pub scale: f32,
}

#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub vectors: Vectors,
    /// Inputs by outputs.
    pub weight: Matrix<'a>,
    pub bias: Option<&'a [f32]>,
    pub adapter: Option<Adapter<'a>>,
}

/// What the backward pass needs besides the input.
pub struct Saved {
    /// The input times the adapter's first factor and its scale.
    low: Option<Buffer>,
    slopes: Option<Buffer>,
}

/// One value for each of the input, the weight, the bias, and the adapter's two factors.
pub type Parts<T> = [T; 5];

impl Linear<'_> {
    pub fn forward(self, x: Matrix, epilogue: Option<Epilogue>, trains: bool) -> (Buffer, Saved) {
        let len = x.rows * self.weight.columns;
        let low = (self.adapter).map(|adapter| self.narrow(x, adapter.down, adapter.scale));
        let beside = (low.as_ref().zip(self.adapter))
            .map(|(low, adapter)| (Matrix::new(low, x.rows, adapter.up.rows), adapter.up));
        let mut slopes = (trains && epilogue.is_some()).then(|| Buffer::new(len));
        let finish = epilogue.map(|epilogue| Finish {
            epilogue,
            slopes: slopes.as_deref_mut(),
        });
        let mut out = Buffer::new(len);
        Product::new(x, self.weight)
            .plus(beside)
            .onto(Start::from_bias(self.bias))
            .write(self.vectors, &mut out, finish);
        (out, Saved { low, slopes })
    }

    /// The `wanted` gradients, given the output's. `x` is needed only for those of matrices.
    pub fn backward(
        self,
        x: Option<Matrix>,
        mut saved: Saved,
        gradient: Matrix,
        wanted: Parts<bool>,
    ) -> Parts<Option<Buffer>> {
        let [of_input, of_weight, of_bias, of_down, of_up] = wanted;
        let (vectors, Matrix { rows, columns, .. }) = (self.vectors, gradient);
        let (gradient, bias) = match &mut saved.slopes {
            Some(slopes) => {
                let sums = chain(vectors, slopes, gradient.data, columns);
                (Matrix::new(slopes, rows, columns), of_bias.then_some(sums))
            }
            None => {
                let sums = of_bias.then(|| column_sums(vectors, gradient.data, columns));
                (gradient, sums)
            }
        };
        let rank = self.adapter.map_or(0, |adapter| adapter.up.rows);
        let of_low = (self.adapter.filter(|_| of_input || of_down))
            .map(|adapter| self.narrow(gradient, adapter.up.transposed(), adapter.scale));
        let [low, of_low] =
            [&saved.low, &of_low].map(|it| it.as_ref().map(|it| Matrix::new(it, rows, rank)));

        let factor = |is_wanted: bool, input: Option<Matrix>, gradient: Option<Matrix>| {
            let (input, gradient) = input.zip(gradient).filter(|_| is_wanted)?;
            Some(Product::new(input.transposed(), gradient).compute(vectors))
        };
        let weight = factor(of_weight, x, Some(gradient));
        let (up, down) = (
            factor(of_up, low, Some(gradient)),
            factor(of_down, x, of_low),
        );
        let input = of_input.then(|| {
            let beside = of_low.zip(self.adapter.map(|adapter| adapter.down.transposed()));
            let product = Product::new(gradient, self.weight.transposed());
            product.plus(beside).compute(vectors)
        });
        [input, weight, bias, down, up]
    }

    fn narrow(self, x: Matrix, factor: Matrix, by: f32) -> Buffer {
        let mut low = Product::new(x, factor).compute(self.vectors);
        scale(self.vectors, &mut low, by);
        low
    }
}
