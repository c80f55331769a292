//! All the index lists of a batch, in one upload.

use std::ops::Range;

use burn::tensor::{DType, Device, Int, Tensor, TensorData};

#[derive(Default)]
pub(super) struct Indices {
    values: Vec<i32>,
    lists: Vec<Range<usize>>,
}

impl Indices {
    /// Returns the list's number. Fields of fixed shapes ask for the same list, and share it.
    pub fn add(&mut self, list: &[i32]) -> usize {
        let is_same = |known: &Range<usize>| self.values[known.clone()] == *list;
        self.lists.iter().position(is_same).unwrap_or_else(|| {
            let start = self.values.len();
            self.values.extend_from_slice(list);
            self.lists.push(start..self.values.len());
            self.lists.len() - 1
        })
    }

    /// The lists, by their numbers.
    pub fn upload(self, device: &Device) -> Vec<Tensor<1, Int>> {
        if self.lists.is_empty() {
            return Vec::new();
        }
        let shape = [self.values.len()];
        let all = Tensor::from_data(TensorData::new(self.values, shape), (device, DType::I32));
        if self.lists.len() == 1 {
            return vec![all];
        }
        let lists = self.lists.into_iter();
        lists.map(|list| all.clone().slice(list)).collect()
    }
}
