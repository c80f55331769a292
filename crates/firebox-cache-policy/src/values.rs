//! Judges the values of an output: whether they are finite, and whether two agree but for rounding.

use firebox_store::{DType, Field};
use half::{bf16, f16};

/// What to tell a user whose module gave a row that [`is_non_finite`].
pub const NON_FINITE_ADVICE: &str = "holds NaN or +inf, so it is not stored; mend its input or \
    the module or, if such values are right, set `keep_non_finite`";

/// How far a checked float may be off, as a share of its row's largest: another batch sums in
/// another order. `is_reduced` says that the module may compute in 16 bits or in TF32.
pub fn default_tolerance(is_reduced: bool) -> f64 {
    if is_reduced { 2e-2 } else { 1e-3 }
}

/// Whether `values` hold a NaN or +∞. Masks are written with −∞, so that is no fault.
#[inline]
pub fn is_non_finite(dtype: DType, values: &[u8]) -> bool {
    macro_rules! scan {
        ($bits:ty, $infinity:expr) => {{
            let (sign, infinity): ($bits, $bits) = (!(<$bits>::MAX >> 1), $infinity);
            // Without an early exit, the loop is vectorised.
            values.as_chunks().0.iter().fold(false, |found, bytes| {
                let bits = <$bits>::from_le_bytes(*bytes);
                found | ((bits & infinity == infinity) & (bits != sign | infinity))
            })
        }};
    }
    match dtype {
        DType::F64 | DType::C128 => scan!(u64, f64::INFINITY.to_bits()),
        DType::F32 | DType::Flex32 | DType::C64 => scan!(u32, f32::INFINITY.to_bits()),
        DType::F16 => scan!(u16, f16::INFINITY.to_bits()),
        DType::BF16 => scan!(u16, bf16::INFINITY.to_bits()),
        DType::F8E5M2 => scan!(u8, 0x7C),
        DType::F8E4M3 => values.iter().any(|&bits| f8e4m3(bits).is_nan()),
        _ => false,
    }
}

/// Describes the first difference between a stored field and the same computed again, if neither
/// `tolerance` nor the stored type's rounding explains it. Integers and booleans must be equal.
pub fn difference(stored: &Field<'_>, fresh: &Field<'_>, tolerance: f64) -> Option<String> {
    let described = |what| format!("in field {:?}, {what}", stored.name());
    // The default integer is `i32` on some backends and `i64` on others.
    let widened = |field: &Field<'_>| match field.dtype() {
        DType::I32 => DType::I64,
        dtype => dtype,
    };
    if widened(stored) != widened(fresh) || stored.shape() != fresh.shape() {
        let [was, is] = [stored, fresh].map(|it| format!("{} {:?}", it.dtype(), it.shape()));
        return Some(described(format!("it was {was} and is {is}")));
    }
    if stored.data() == fresh.data() {
        return None;
    }
    let Some((was, is)) = floats(stored).zip(floats(fresh)) else {
        return first_difference(integers(stored), integers(fresh), |a, b| a == b).map(described);
    };
    let rounding = match stored.dtype() {
        DType::F8E5M2 => 2f64.powi(-2),
        DType::F8E4M3 => 2f64.powi(-3),
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        _ => 0.0,
    };
    let finite = was.iter().filter(|value| value.is_finite());
    let allowed = (tolerance + rounding) * finite.fold(0.0, |max, value| value.abs().max(max));
    let agree = |a: f64, b: f64| a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan());
    first_difference(was, is, agree).map(described)
}

fn first_difference<T: Copy + std::fmt::Display>(
    was: Vec<T>,
    is: Vec<T>,
    agree: impl Fn(T, T) -> bool,
) -> Option<String> {
    let mut pairs = was.into_iter().zip(is).enumerate();
    let (index, (was, is)) = pairs.find(|&(_, (was, is))| !agree(was, is))?;
    Some(format!("value {index} was {was} and is {is}"))
}

/// `None` for integers and booleans. A complex number counts as two floats.
fn floats(field: &Field<'_>) -> Option<Vec<f64>> {
    fn each<const N: usize>(bytes: &[u8], read: fn([u8; N]) -> f64) -> Option<Vec<f64>> {
        Some(bytes.as_chunks().0.iter().copied().map(read).collect())
    }
    let bytes = field.data();
    match field.dtype() {
        DType::F64 | DType::C128 => each(bytes, f64::from_le_bytes),
        DType::F32 | DType::Flex32 | DType::C64 => each(bytes, |it| f32::from_le_bytes(it).into()),
        DType::F16 => each(bytes, |it| f16::from_le_bytes(it).into()),
        DType::BF16 => each(bytes, |it| bf16::from_le_bytes(it).into()),
        DType::F8E5M2 => each(bytes, |[high]| f16::from_le_bytes([0, high]).into()),
        DType::F8E4M3 => each(bytes, |[bits]| f8e4m3(bits)),
        _ => None,
    }
}

/// Its bits are those of an `f16` with one exponent bit less, whose bias is 8 less.
fn f8e4m3(bits: u8) -> f64 {
    let (sign, magnitude) = (u16::from(bits & 0x80), u16::from(bits & 0x7F));
    match magnitude {
        0x7F => f64::NAN,
        _ => f16::from_bits(sign << 8 | magnitude << 7).to_f64() * 256.0,
    }
}

fn integers(field: &Field<'_>) -> Vec<i128> {
    use DType::{I8, I16, I32, I64};
    let (size, is_signed) = (
        field.dtype().size(),
        matches!(field.dtype(), I8 | I16 | I32 | I64),
    );
    let read = |value: &[u8]| {
        let is_negative = is_signed && value[size - 1] >= 0x80;
        let mut wide = [if is_negative { 0xFF } else { 0 }; 16];
        wide[..size].copy_from_slice(value);
        i128::from_le_bytes(wide)
    };
    field.data().chunks_exact(size).map(read).collect()
}
