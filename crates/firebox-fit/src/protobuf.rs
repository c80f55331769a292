//! Writes the four wire types of Protocol Buffers, for fields numbered below 16.

#[derive(Default)]
pub(crate) struct Message(Vec<u8>);

#[derive(Clone, Copy)]
enum Wire {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

impl Message {
    pub fn integer(self, field: u8, value: u64) -> Self {
        self.key(field, Wire::Varint).varint(value)
    }

    pub fn double(self, field: u8, value: f64) -> Self {
        self.key(field, Wire::Fixed64).raw(&value.to_le_bytes())
    }

    pub fn float(self, field: u8, value: f32) -> Self {
        self.key(field, Wire::Fixed32).raw(&value.to_le_bytes())
    }

    /// A string, or another message.
    pub fn bytes(self, field: u8, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        (self.key(field, Wire::Delimited).varint(value.len() as u64)).raw(value)
    }

    fn key(self, field: u8, wire: Wire) -> Self {
        self.raw(&[field << 3 | wire as u8])
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
