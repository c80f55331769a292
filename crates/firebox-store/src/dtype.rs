use std::fmt;

/// The type of a tensor's elements. Elements are stored little-endian.
// The numbers are the codes on disk, and the positions in `ALL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// A truth value in one byte.
    Bool = 0,
    /// An 8-bit unsigned integer.
    U8 = 1,
    /// A 16-bit unsigned integer.
    U16 = 2,
    /// A 32-bit unsigned integer.
    U32 = 3,
    /// A 64-bit unsigned integer.
    U64 = 4,
    /// An 8-bit signed integer.
    I8 = 5,
    /// A 16-bit signed integer.
    I16 = 6,
    /// A 32-bit signed integer.
    I32 = 7,
    /// A 64-bit signed integer.
    I64 = 8,
    /// An IEEE 754 half-precision float.
    F16 = 9,
    /// A brain float: the upper half of an `f32`.
    BF16 = 10,
    /// An IEEE 754 single-precision float.
    F32 = 11,
    /// An IEEE 754 double-precision float.
    F64 = 12,
    /// Burn's relaxed-precision float, laid out like an `f32`.
    Flex32 = 13,
    /// A truth value in four bytes, as some GPU backends keep it.
    Bool32 = 14,
    /// A complex number of two `f32`, the real part first.
    C64 = 15,
    /// A complex number of two `f64`, the real part first.
    C128 = 16,
    /// An 8-bit float with four exponent bits and no infinities.
    F8E4M3 = 17,
    /// An 8-bit float with five exponent bits.
    F8E5M2 = 18,
}

impl DType {
    /// Every dtype.
    pub const ALL: &'static [Self] = &[
        Self::Bool,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::Flex32,
        Self::Bool32,
        Self::C64,
        Self::C128,
        Self::F8E4M3,
        Self::F8E5M2,
    ];

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Flex32 | Self::Bool32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// The bytes in a tensor of this dtype, or `None` if they overflow a `usize`.
    pub fn tensor_size(self, shape: &[usize]) -> Option<usize> {
        if shape.contains(&0) {
            return Some(0);
        }
        shape
            .iter()
            .try_fold(self.size(), |bytes, &dim| bytes.checked_mul(dim))
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
