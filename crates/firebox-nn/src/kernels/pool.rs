//! Max and average pooling on images that lie as `[image, y, x, channel]`.

use firebox_backend::{Buffer, Isa, Vectors, share, threads_for, vectorize};

use super::lanes::{Floats, Lanes, for_lanes};
use super::matrix::or_none;

/// Along one axis, the inputs of each output.
pub struct Axis {
    pub inputs: usize,
    pub windows: Vec<Vec<usize>>,
    /// What an average divides by, if not by the number of inputs.
    pub divisor: Option<usize>,
}

/// What a pool takes of a window.
#[derive(Clone, Copy)]
pub enum Take<'a> {
    Average,
    Largest,
    /// The value that is largest once it is multiplied by its channel's factor.
    LargestTimes(&'a [f32]),
}

/// No size but the number of images is zero, and no window is empty.
pub struct Pool {
    pub vectors: Vectors,
    pub channels: usize,
    /// Down, and across.
    pub axes: [Axis; 2],
}

/// Runs the body with the offset in its image of each pixel of a window.
macro_rules! for_pixels {
    ($pool:expr, $window:expr, |$offset:ident| $body:expr) => {
        for y in $window[0] {
            for x in $window[1] {
                let $offset = (y * $pool.axes[1].inputs + x) * $pool.channels;
                $body;
            }
        }
    };
}

impl Pool {
    pub fn output_shape(&self, images: usize) -> [usize; 4] {
        let [down, across] = &self.axes;
        [
            images,
            self.channels,
            down.windows.len(),
            across.windows.len(),
        ]
    }

    /// The output, and if `trains` and it is no average, each value's place in its window.
    pub fn forward(&self, x: &[f32], take: Take, trains: bool) -> (Buffer, Option<Buffer>) {
        let (channels, [down, across]) = (self.channels, &self.axes);
        let (image_len, line_len) = (self.image_len(), across.windows.len() * channels);
        let mut out = Buffer::new(x.len() / image_len * down.windows.len() * line_len);
        let mut places = (trains && !matches!(take, Take::Average)).then(|| Buffer::new(out.len()));
        let lines_each = (4096 / line_len).max(1);
        let parts = places
            .as_mut()
            .map(|all| all.chunks_mut(lines_each * line_len));
        let tasks = out.chunks_mut(lines_each * line_len).zip(or_none(parts));
        let work = |(task, (out, mut places)): (usize, (&mut [f32], Option<&mut [f32]>))| {
            vectorize!(self.vectors, |isa| {
                let lines = task * lines_each..task * lines_each + out.len() / line_len;
                let mut first = 0;
                for line in lines {
                    let image = &x[line / down.windows.len() * image_len..];
                    let ys = &down.windows[line % down.windows.len()][..];
                    for xs in &across.windows {
                        for_lanes!(isa, channels, |at| {
                            let [value, place] = self.take(isa, take, at, image, [ys, xs]);
                            at.store(&mut out[first..], value);
                            if let Some(places) = &mut places {
                                at.store(&mut places[first..], place);
                            }
                        });
                        first += channels;
                    }
                }
            });
        };
        share(threads_for(x.len() / 2), tasks.enumerate(), work);
        (out, places)
    }

    /// The value, and its place. The first of equals wins, and NaN wins over all.
    #[inline(always)]
    fn take<S: Isa>(
        &self,
        isa: S,
        take: Take,
        at: Lanes<S>,
        image: &[f32],
        window: [&[usize]; 2],
    ) -> [Floats<S>; 2] {
        let zero = Floats::of(isa, 0.0);
        let factors = match take {
            Take::Largest => zero.splat(1.0),
            Take::LargestTimes(factors) => at.load(factors),
            Take::Average => {
                let mut sum = zero;
                for_pixels!(self, window, |offset| sum = sum + at.load(&image[offset..]));
                return [sum * self.share(window), zero];
            }
        };
        let (mut place, mut counter) = (zero, zero);
        let mut best =
            at.load(&image[(window[0][0] * self.axes[1].inputs + window[1][0]) * self.channels..]);
        for_pixels!(self, window, |offset| {
            let value = at.load(&image[offset..]);
            let is_larger = (best * factors).is_below(value * factors);
            place = counter.select(is_larger, place);
            best = value
                .select(is_larger, best)
                .select(value.equals(value), value);
            counter = counter + 1.0;
        });
        [best, place]
    }

    /// Without `places`, of an average. `start` fills each image's gradient with what this adds to,
    /// and is told where that image starts.
    pub fn backward(
        &self,
        gradient: &[f32],
        places: Option<&[f32]>,
        start: &(dyn Fn(usize, &mut [f32]) + Sync),
    ) -> Buffer {
        let (channels, [down, across]) = (self.channels, &self.axes);
        let outputs = down.windows.len() * across.windows.len() * channels;
        let mut out = Buffer::new(gradient.len() / outputs * self.image_len());
        let work = |(index, image): (usize, &mut [f32])| {
            start(index * self.image_len(), image);
            vectorize!(self.vectors, |isa| {
                let (mut first, zero) = (index * outputs, Floats::of(isa, 0.0));
                for ys in &down.windows {
                    for xs in &across.windows {
                        let window = [&ys[..], xs];
                        for_lanes!(isa, channels, |at| {
                            let gradient = at.load(&gradient[first..]);
                            if let Some(places) = places {
                                let mut place = at.load(&places[first..]);
                                for_pixels!(self, window, |offset| {
                                    let part = gradient.select(place.equals(zero), zero);
                                    at.add_to(&mut image[offset..], part);
                                    place = place - 1.0;
                                });
                            } else {
                                let part = gradient * self.share(window);
                                for_pixels!(self, window, |offset| at
                                    .add_to(&mut image[offset..], part));
                            }
                        });
                        first += channels;
                    }
                }
            });
        };
        let threads = threads_for(out.len() / 2);
        share(threads, out.chunks_mut(self.image_len()).enumerate(), work);
        out
    }

    fn image_len(&self) -> usize {
        self.axes[0].inputs * self.axes[1].inputs * self.channels
    }

    /// Each input's share in an average.
    #[inline(always)]
    fn share(&self, [ys, xs]: [&[usize]; 2]) -> f32 {
        let [down, across] = &self.axes;
        ((down.divisor.unwrap_or(ys.len()) * across.divisor.unwrap_or(xs.len())) as f32).recip()
    }
}
