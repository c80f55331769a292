//! Max and average pooling on images that lie as `[image, y, x, channel]`.

use firebox_backend::{Buffer, Vectors, share, threads_for, vectorize};

use super::lanes::{Floats, for_lanes};
use super::matrix::or_none;

/// Along one axis, the inputs of each output.
pub struct Axis {
    pub inputs: usize,
    pub windows: Vec<Vec<usize>>,
    /// What an average divides by, if not by the number of inputs.
    pub divisor: Option<usize>,
}

/// No size but the number of images is zero, and no window is empty.
pub struct Pool {
    pub vectors: Vectors,
    pub channels: usize,
    /// Down, and across.
    pub axes: [Axis; 2],
    /// The largest value, and not the average.
    pub picks: bool,
}

impl Pool {
    /// The output, and if `trains` and the pool picks, each pick's place in its window.
    pub fn forward(&self, x: &[f32], trains: bool) -> (Buffer, Option<Buffer>) {
        let (channels, [down, across]) = (self.channels, &self.axes);
        let (image_len, line_len) = (self.image_len(), across.windows.len() * channels);
        let mut out = Buffer::new(x.len() / image_len * down.windows.len() * line_len);
        let mut places = (trains && self.picks).then(|| Buffer::new(out.len()));
        let lines_each = (4096 / line_len).max(1);
        let parts = places
            .as_mut()
            .map(|all| all.chunks_mut(lines_each * line_len));
        let tasks = out.chunks_mut(lines_each * line_len).zip(or_none(parts));
        share(
            threads_for(x.len() / 2),
            tasks.enumerate(),
            |(task, (out, mut places))| {
                vectorize!(self.vectors, |isa| {
                    let mut pixels = out.chunks_exact_mut(channels).enumerate();
                    for line in task * lines_each..(task + 1) * lines_each {
                        let Some(image) = x.get(line / down.windows.len() * image_len..) else {
                            break;
                        };
                        let ys = &down.windows[line % down.windows.len()][..];
                        for (xs, (pixel, out)) in across.windows.iter().zip(pixels.by_ref()) {
                            for_lanes!(isa, channels, |at| {
                                let zero = Floats::of(isa, 0.0);
                                let (mut place, mut counter) = (zero, zero);
                                let mut result =
                                    zero.splat(if self.picks { f32::NEG_INFINITY } else { 0.0 });
                                for y in ys {
                                    for x in xs {
                                        let value =
                                            at.load(&image[(y * across.inputs + x) * channels..]);
                                        if self.picks {
                                            // The first of equals wins, and NaN wins over all.
                                            let is_larger = result.is_below(value);
                                            place = counter.select(is_larger, place);
                                            result = value
                                                .select(is_larger, result)
                                                .select(value.equals(value), value);
                                            counter = counter + 1.0;
                                        } else {
                                            result = result + value;
                                        }
                                    }
                                }
                                at.store(
                                    out,
                                    if self.picks {
                                        result
                                    } else {
                                        result * self.share(ys, xs)
                                    },
                                );
                                if let Some(places) = &mut places {
                                    at.store(&mut places[pixel * channels..], place);
                                }
                            });
                        }
                    }
                });
            },
        );
        (out, places)
    }

    pub fn backward(&self, gradient: &[f32], places: Option<&[f32]>) -> Buffer {
        let (channels, [down, across]) = (self.channels, &self.axes);
        let outputs = down.windows.len() * across.windows.len() * channels;
        let mut out = Buffer::new(gradient.len() / outputs * self.image_len());
        let threads = threads_for(out.len() / 2);
        share(
            threads,
            out.chunks_mut(self.image_len()).enumerate(),
            |(index, image)| {
                image.fill(0.0);
                vectorize!(self.vectors, |isa| {
                    let mut first = index * outputs;
                    for ys in &down.windows {
                        for xs in &across.windows {
                            for_lanes!(isa, channels, |at| {
                                let (gradient, zero) =
                                    (at.load(&gradient[first..]), Floats::of(isa, 0.0));
                                let (mut place, each) = match places {
                                    Some(places) => (at.load(&places[first..]), 0.0),
                                    None => (zero, self.share(ys, xs)),
                                };
                                for y in ys {
                                    for x in xs {
                                        let part = match places {
                                            Some(_) => gradient.select(place.equals(zero), zero),
                                            None => gradient * each,
                                        };
                                        at.add_to(
                                            &mut image[(y * across.inputs + x) * channels..],
                                            part,
                                        );
                                        place = place - 1.0;
                                    }
                                }
                            });
                            first += channels;
                        }
                    }
                });
            },
        );
        out
    }

    fn image_len(&self) -> usize {
        self.axes[0].inputs * self.axes[1].inputs * self.channels
    }

    /// Each input's share in an average.
    #[inline(always)]
    fn share(&self, ys: &[usize], xs: &[usize]) -> f32 {
        let [down, across] = &self.axes;
        ((down.divisor.unwrap_or(ys.len()) * across.divisor.unwrap_or(xs.len())) as f32).recip()
    }
}
