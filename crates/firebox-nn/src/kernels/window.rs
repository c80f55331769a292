//! How a kernel slides along one axis of an image, for convolutions and pools.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub inputs: usize,
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the first input.
    pub padding: usize,
}

impl Window {
    /// None if the kernel does not fit once, or a setting is zero.
    pub fn new(
        inputs: usize,
        [kernel, stride, dilation]: [usize; 3],
        [before, after]: [usize; 2],
    ) -> Option<Self> {
        let span = kernel.checked_sub(1)? * dilation + 1;
        let outputs = (inputs + before + after)
            .checked_sub(span)?
            .checked_div(stride)?
            + 1;
        (dilation > 0 && inputs > 0).then_some(Self {
            inputs,
            outputs,
            kernel,
            stride,
            dilation,
            padding: before,
        })
    }

    /// Whether the kernel's places cover each input once.
    pub fn is_tiling(&self) -> bool {
        (self.stride, self.dilation, self.padding) == (self.kernel, 1, 0)
            && self.inputs == self.outputs * self.kernel
    }

    /// The input under a tap of the kernel; none over padding.
    pub fn input(&self, output: usize, tap: usize) -> Option<usize> {
        let input = (output * self.stride + tap * self.dilation).checked_sub(self.padding)?;
        (input < self.inputs).then_some(input)
    }

    /// The output whose tap lies over an input, if there is one.
    pub fn output(&self, input: usize, tap: usize) -> Option<usize> {
        let offset = (input + self.padding).checked_sub(tap * self.dilation)?;
        let output = offset / self.stride;
        (offset % self.stride == 0 && output < self.outputs).then_some(output)
    }

    /// The outputs whose tap is not over padding.
    pub fn outputs_of(&self, tap: usize) -> Range<usize> {
        let before = |input: usize| {
            let offset = (input + self.padding).saturating_sub(tap * self.dilation);
            offset.div_ceil(self.stride).min(self.outputs)
        };
        before(0)..before(self.inputs)
    }
}
