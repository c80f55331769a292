//! Fused Adam and AdamW for Burn.
