//! Turns tensors into the slices that kernels take, and their buffers into tensors.

use std::iter;
use std::ops::Deref;

use firebox_backend::{Buffer, Host, HostTensor, Vectors};

use crate::kernels::copy::gather;
use crate::kernels::matrix::Matrix;

/// Kernels for images and norms put channels in a vector's lanes. With fewer than this, Burn's own are faster.
pub const LEAST_CHANNELS: usize = 8;

/// Where one operation runs, forward and backward.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub host: Host,
    pub vectors: Vectors,
}

/// How a kernel wants the axes to lie in memory.
#[derive(Clone, Copy)]
pub enum Layout {
    RowMajor,
    /// The second axis is the innermost.
    ChannelsLast,
    /// `[batch, head, position, depth]`, with a position's heads together, as a linear layer left them.
    HeadsTogether,
}

impl Layout {
    fn order(self, rank: usize) -> Vec<usize> {
        match self {
            Self::RowMajor => (0..rank).collect(),
            Self::ChannelsLast => iter::once(0).chain(2..rank).chain([1]).collect(),
            Self::HeadsTogether => vec![0, 2, 1, 3],
        }
    }
}

impl Cpu {
    pub fn tensor(self, buffer: Buffer, shape: &[usize], layout: Layout) -> HostTensor {
        self.host.tensor(buffer, shape, &layout.order(shape.len()))
    }

    /// Copies only a tensor that lies otherwise.
    pub fn dense(self, mut tensor: HostTensor, layout: Layout) -> Dense {
        let shape = tensor.shape();
        let order = layout.order(shape.len());
        if tensor.dense(&order).is_none() {
            let (memory, strides) = tensor.memory();
            let axes: Vec<_> = (order.iter().map(|&axis| (shape[axis], strides[axis]))).collect();
            tensor = self.tensor(gather(self.vectors, memory, &axes), &shape, layout);
        }
        Dense { tensor, order }
    }

    pub fn row_major(self, tensor: HostTensor) -> Dense {
        self.dense(tensor, Layout::RowMajor)
    }

    /// A matrix may lie in any way. Of another tensor, the last axis gives the columns.
    pub fn operand(self, tensor: HostTensor) -> Operand {
        Operand(match tensor.shape().len() {
            2 => tensor,
            _ => self.row_major(tensor).tensor,
        })
    }
}

/// A tensor whose elements lie without gaps.
#[derive(Clone)]
pub struct Dense {
    tensor: HostTensor,
    order: Vec<usize>,
}

impl Dense {
    /// The innermost axis gives the columns.
    pub fn matrix(&self) -> Matrix<'_> {
        let (shape, (last, others)) = (self.tensor.shape(), self.order.split_last().expect(RANK));
        let rows = others.iter().map(|&axis| shape[axis]).product();
        Matrix::new(self, rows, shape[*last])
    }
}

const RANK: &str = "a tensor has an axis";

impl Deref for Dense {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.tensor.dense(&self.order).expect("it was made dense")
    }
}

/// One side of a matrix product.
pub struct Operand(HostTensor);

impl Operand {
    pub fn matrix(&self) -> Matrix<'_> {
        let (shape, (data, strides)) = (self.0.shape(), self.0.memory());
        let (&columns, others) = shape.split_last().expect(RANK);
        match strides[..] {
            [row_stride, column_stride] if !data.is_empty() => Matrix {
                data,
                rows: shape[0],
                columns,
                row_stride,
                column_stride,
            },
            _ => Matrix::new(data, others.iter().product(), columns),
        }
    }
}
