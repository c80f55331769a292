//! A read-through cache around a frozen Burn module.
